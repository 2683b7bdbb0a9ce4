"""Fills the cache ahead of time."""

import os

from nnverify.bounds import phases
from nnverify.engines import input_bab
from nnverify.frontend.vnnlib import parser
from nnverify.solvers import tableau


def warm_up() -> str | None:
    """Returns the path of the default engine's kernel, or None if there is no cache to keep it in."""
    parser(1)
    parser(2)
    kernels = input_bab.KERNEL, phases.KERNEL, tableau.KERNEL
    for kernel in kernels:
        kernel.prepare()
    for kernel in kernels:
        kernel.wait()
    return input_bab.KERNEL.cache if all(os.path.exists(kernel.cache or "") for kernel in kernels) else None
