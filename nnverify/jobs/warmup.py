"""Fills the cache ahead of time."""

from nnverify.engines.input_bab import KERNEL
from nnverify.frontend.vnnlib import parser


def warm_up() -> str | None:
    """Returns the path of the compiled kernel, or None if there is no cache to keep it in."""
    parser()
    KERNEL.wait()
    return KERNEL.cache
