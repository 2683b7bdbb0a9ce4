"""What all commands share."""

from collections.abc import Callable
from typing import NamedTuple

from nnverify.ir.result import Verdict
from nnverify.jobs.supervisor import Worker

STATUS = {Verdict.UNSAT: 0, Verdict.SAT: 1, Verdict.ERROR: 2, Verdict.TIMEOUT: 3, Verdict.UNKNOWN: 3}


class Launch(NamedTuple):
    """What the entry point has set going before the command line is read."""

    started: float
    worker: Callable[[], Worker]  # the same one on every call
