"""Runs verifications in a process that can be killed, which is how a time limit holds inside native code.

This side imports nothing heavy, so that it costs no start-up time and is always free to keep the clock.
"""

import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nnverify.ir.result import Result, Statistics, Verdict

_WRAP_UP_SECONDS = 0.05  # kept back from the limit, to write the answer in
_LONGEST_WAIT = 1e6
_HISTORY_STEP = 1.01  # from one kept time to the next, so that a day takes about a thousand
# The search has threads of its own, and a BLAS pool would only slow the start.
_ONE_BLAS_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")
# Otherwise glibc returns each large array to the system, and faulting the next one in takes up to half of the time.
_KEPT_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}


class Worker:
    """A context manager. The worker starts to load at once, and serves any number of requests in turn."""

    def __init__(self) -> None:
        self._channel, other_end = socket.socketpair()
        with other_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nnverify.jobs.worker"],
                stdout=other_end.fileno(),
                stderr=subprocess.DEVNULL,
                env=_KEPT_PAGES | os.environ | _ONE_BLAS_THREAD,
                close_fds=False,  # a file may be given as /dev/fd/N
                start_new_session=True,
            )
        self._replies = self._channel.makefile("rb")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        if interruption:  # only then does a first compilation go too
            self.interrupt()
        self.stop()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def interrupt(self) -> None:
        """Kill it and all that it has started. Any thread may call this, also during a `call`."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._channel.close()

    def call(
        self,
        job: str,
        arguments: tuple[Any, ...],
        timeout: float | None,
        started: float,
        observe: Callable[[Any], None],
    ) -> Result:
        """Run `nnverify.jobs.JOB.JOB(*arguments, deadline, tell)`, whose `tell` reaches `observe`.

        `started` is when the time limit began, on the monotonic clock.
        """
        limit = math.inf if timeout is None else timeout
        deadline, progress = started + limit - min(_WRAP_UP_SECONDS, limit / 10), Statistics()
        history: list[Statistics] = []
        out_of_time = f"the time limit of {limit:g} s ran out"
        try:
            self._channel.settimeout(None)  # an earlier call may have left a short one
            self._channel.sendall(pickle.dumps((job, *arguments, deadline - _WRAP_UP_SECONDS / 2)))
            while (left := deadline - time.monotonic()) > 0:
                self._channel.settimeout(left if left < _LONGEST_WAIT else None)
                message = pickle.load(self._replies)
                if isinstance(message, Result):
                    reason = out_of_time if message.verdict == Verdict.TIMEOUT else message.reason
                    return message._replace(reason=reason, history=tuple(history))
                if isinstance(message, Statistics):
                    progress = message
                    if not history or message.solve_seconds > _HISTORY_STEP * history[-1].solve_seconds:
                        history.append(message)
                observe(message)
        except TimeoutError:
            pass
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            return Result(Verdict.ERROR, self._describe_death(), statistics=progress, is_fault=True)
        self._process.kill()
        return Result(Verdict.TIMEOUT, out_of_time, statistics=progress, history=tuple(history))

    def _describe_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.stop()
        status = self._process.returncode
        if status == -signal.SIGKILL:
            return "the worker process was killed, perhaps for lack of memory"
        return f"the worker process died ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
