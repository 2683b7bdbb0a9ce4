"""Keeps one worker warm, and replaces it whenever it can no longer be trusted with another task."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from nnverify.ir.result import Event, Result, Verdict
from nnverify.jobs.pool.task import Answer, Task
from nnverify.jobs.supervisor import Worker

_START_SECONDS = 600  # a first compilation included


class StartError(RuntimeError):
    """No worker can be had, so no further task could be answered."""


class Runner:
    # Only the first worker may find the cache empty. The others wait for it, and do not all compile the same.
    _first_start = threading.Lock()
    _has_started = False

    def __init__(self, threads: int, memory_bytes: float) -> None:
        """Its share of the machine, for tasks that do not name their own."""
        self._threads, self._gigabytes = threads, memory_bytes / 2**30
        self._worker: Worker | None = None
        self._is_closed = False
        self._has_failed_to_start = False
        self._at_work = threading.Lock()

    def answer(self, task: Task, observe: Callable[[Event], None] = lambda event: None) -> Answer:
        """A crash may be no fault of the task's, so it gets a second try, with its full time limit."""
        own = task.options
        gigabytes = self._gigabytes if own.memory_limit is None else own.memory_limit
        task = task._replace(options=replace(own, workers=own.workers or self._threads, memory_limit=gigabytes))
        with self._at_work:
            first = self._attempt(task, observe)
            return self._attempt(task, observe) if first.result.is_fault and not self._is_closed else first

    def close(self) -> None:
        """From any thread."""
        self._is_closed = True
        if worker := self._worker:
            worker.interrupt()
            if not self._at_work.locked():  # otherwise the thread at work stops it
                worker.stop()

    def _attempt(self, task: Task, observe: Callable[[Event], None]) -> Answer:
        began, is_reusable = time.monotonic(), False
        is_new = self._worker is None
        try:
            worker = self._worker = self._worker or Worker()
        except OSError as error:
            return self._failed_start(str(error.strerror))
        try:
            if is_new and (start := self._start(worker)).verdict != Verdict.UNKNOWN:
                return self._failed_start(start.reason)
            self._has_failed_to_start, started = False, time.monotonic()
            result = worker.call("instance", (task,), task.options.timeout, started, observe)
            is_reusable = not result.is_fault and not may_still_be_busy(result)
            return Answer(result, time.monotonic() - started, started - began)
        finally:
            if not is_reusable:
                self._worker = None
                worker.stop()

    def _failed_start(self, cause: str) -> Answer:
        """Once may be bad luck. Twice in a row ends the pool."""
        reason = f"a worker could not start: {cause}"
        if self._has_failed_to_start:
            raise StartError(reason)
        self._has_failed_to_start = True
        return Answer(Result(Verdict.ERROR, reason, is_fault=True))

    def _start(self, worker: Worker) -> Result:
        def get_ready() -> Result:
            return worker.call("ready", (), _START_SECONDS, time.monotonic(), lambda event: None)

        with Runner._first_start:
            if not Runner._has_started:
                Runner._has_started = True
                return get_ready()
        return get_ready()


def may_still_be_busy(result: Result) -> bool:
    """A search that ends early leaves its other threads running. Only those of input-bab are sure to stop soon."""
    return result.verdict == Verdict.TIMEOUT or (result.has_stragglers and result.engine != "input-bab")
