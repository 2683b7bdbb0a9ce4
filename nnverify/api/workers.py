"""Each call has a worker process to itself, which can be killed at the time limit. A few stay warm between calls."""

import atexit
import os
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nnverify.ir.options import Options
from nnverify.ir.result import Result
from nnverify.jobs.pool.runner import may_still_be_busy
from nnverify.jobs.supervisor import Worker

_MOST_IDLE = 4

_Setting = tuple[str, dict[str, str]]
"""The folder and the environment that a worker was started in."""

# By process id, since a forked child must leave its parent's alone. It has no lock, which a fork could copy held.
_idle: defaultdict[int, deque[tuple[_Setting, Worker]]] = defaultdict(deque)


def call(
    job: str, arguments: tuple[Any, ...], options: Options, started: float, observe: Callable[[Any], None]
) -> Result:
    setting = os.getcwd(), dict(os.environ)
    worker, idle = _take(setting), _idle[os.getpid()]
    try:
        result = worker.call(job, arguments, options.timeout, started, observe)
    except BaseException:
        worker.interrupt()
        worker.stop()
        raise
    if worker.is_alive and not may_still_be_busy(result) and len(idle) < _MOST_IDLE:
        idle.append((setting, worker))
    else:
        worker.stop()
    return result


def _take(setting: _Setting) -> Worker:
    with suppress(IndexError):
        while True:
            its_setting, worker = _idle[os.getpid()].pop()
            if its_setting == setting and worker.is_alive:
                return worker
            worker.stop()
    return Worker()


@atexit.register
def _stop_idle() -> None:
    for _, worker in list(_idle[os.getpid()]):
        worker.stop()
