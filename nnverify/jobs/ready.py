"""A worker's first job in a pool, so that no instance's time limit pays for starting up or compiling."""

from contextlib import suppress
from pathlib import Path

from nnverify.ir.result import Result, Verdict
from nnverify.jobs.decide import Tell
from nnverify.jobs.warmup import warm_up


def ready(deadline: float, tell: Tell) -> Result:
    with suppress(OSError):  # when memory runs out, Linux should kill a worker and spare the pool
        Path("/proc/self/oom_score_adj").write_text("1000")
    warm_up()
    return Result(Verdict.UNKNOWN)
