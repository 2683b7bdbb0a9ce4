"""How a command reaches its worker, and what it exits with."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnverify.ir.errors import InputError
from nnverify.ir.result import Verdict
from nnverify.jobs.supervisor import Worker

STATUS = {Verdict.UNSAT: 0, Verdict.SAT: 1, Verdict.ERROR: 2, Verdict.TIMEOUT: 3, Verdict.UNKNOWN: 3}


class Launch(NamedTuple):
    """What the entry point has set going before the command line is read."""

    started: float
    worker: Callable[[], Worker]  # the same one on every call

    def ask(self, job: str, arguments: tuple[Any, ...], receive: Callable[[Any], None]) -> None:
        """Runs a job that decides nothing, and has no time limit."""
        result = self.worker().call(job, arguments, None, self.started, receive)
        if result.verdict == Verdict.ERROR:
            raise InputError("", result.reason)
