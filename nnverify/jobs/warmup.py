"""Fills the cache ahead of time."""

import os
from collections.abc import Callable

from nnverify.bounds import dual, phases
from nnverify.engines import input_bab
from nnverify.frontend.vnnlib import parser
from nnverify.ir.result import Result, Verdict
from nnverify.solvers import tableau


def warmup(deadline: float, tell: Callable[[str], None]) -> Result:
    """As a worker's job, so that an interruption ends the compilers too."""
    if not (path := warm_up()):
        return Result(Verdict.ERROR, "there is no writable cache, or its disk is full; set NNVERIFY_CACHE to a folder")
    tell(f"The kernels are compiled, in {os.path.dirname(path)}")
    return Result(Verdict.UNKNOWN)


def warm_up() -> str | None:
    """Returns the path of the default engine's kernel, or None if there is no cache to keep it in."""
    parser(1)
    parser(2)
    kernels = input_bab.KERNEL, dual.KERNEL, phases.KERNEL, tableau.KERNEL
    for kernel in kernels:
        kernel.prepare()
    for kernel in kernels:
        kernel.wait()
    return input_bab.KERNEL.cache if all(os.path.exists(kernel.cache or "") for kernel in kernels) else None
