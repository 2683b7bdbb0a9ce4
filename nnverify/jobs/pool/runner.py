"""Keeps one worker warm, and replaces it whenever it can no longer be trusted with another task."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from nnverify.ir.options import Options
from nnverify.ir.result import Event, Result, Verdict
from nnverify.jobs.pool.task import Answer, Task
from nnverify.jobs.supervisor import Worker

_START_SECONDS = 600  # a first compilation included
_TASKS_PER_WORKER = 2000  # a worker grows by about 2 kB a task, and a new one costs what 100 tiny tasks do


class Runner:
    # Only the first worker may find the cache empty. The others wait for it, and do not all compile the same.
    _first_start = threading.Lock()
    _has_started = False

    def __init__(self, threads: int) -> None:
        """`threads` is for tasks that do not name a number."""
        self._threads = threads
        self._worker: Worker | None = None
        self._is_closed = False
        self._tasks = 0
        self._at_work = threading.Lock()

    def answer(self, task: Task, observe: Callable[[Event], None] = lambda event: None) -> Answer:
        """A crash may be no fault of the task's, so it gets a second try, with its full time limit."""
        task = task._replace(options=replace(task.options, workers=task.options.workers or self._threads))
        with self._at_work:
            first = self._attempt(task, observe)
            return self._attempt(task, observe) if _has_crashed(task, first.result) and not self._is_closed else first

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
        worker = self._worker = self._worker or Worker()
        try:
            if is_new and (start := self._start(worker)).verdict != Verdict.UNKNOWN:
                return Answer(Result(Verdict.ERROR, f"a worker could not start: {start.reason}"))
            started = time.monotonic()
            result = worker.call("instance", (task,), task.options.timeout, started, observe)
            self._tasks = 1 if is_new else self._tasks + 1
            is_sound = not _has_crashed(task, result) and not may_still_be_busy(task.options, result)
            is_reusable = is_sound and self._tasks < _TASKS_PER_WORKER
            return Answer(result, time.monotonic() - started, started - began)
        finally:
            if not is_reusable:
                self._worker = None
                worker.stop()

    def _start(self, worker: Worker) -> Result:
        def get_ready() -> Result:
            return worker.call("ready", (), _START_SECONDS, time.monotonic(), lambda event: None)

        with Runner._first_start:
            if not Runner._has_started:
                Runner._has_started = True
                return get_ready()
        return get_ready()


def _has_crashed(task: Task, result: Result) -> bool:
    """An error that is the input's fault begins with the name of its file or option."""
    return result.verdict == Verdict.ERROR and not result.reason.startswith((*task.hashes(), "--"))


def may_still_be_busy(options: Options, result: Result) -> bool:
    """A search that ends early leaves its other threads running. Only those of input-bab are sure to stop soon."""
    has_stragglers = result.verdict == Verdict.SAT and options.threads > 1 and result.engine != "input-bab"
    return result.verdict == Verdict.TIMEOUT or has_stragglers
