"""Sixteen doubles, or sixteen singles, that move as one value.

These definitions give the meaning, and run when a kernel is interpreted. Compiled, a `Lanes` value lives in
vector registers (see `lanes_llvm`). It supports `abs`; `+`, `-` and `*` with another one or with a float; and `/`.
"""

from typing import Any

import numpy as np

from nnverify.native.arrays import Floats

WIDTH = 16
_CACHE_LINE = 64

Lanes = Floats


def allocate(rows: int, dtype: type = np.float64) -> Floats:
    """A zeroed table of one `Lanes` a row, aligned so that no vector straddles two cache lines."""
    memory: Floats = np.zeros((rows + 1) * WIDTH, dtype)
    skip = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


def filled(value: Any) -> Lanes:
    """In the precision of the value."""
    return np.full(WIDTH, value)


def only(lane: int, value: float) -> Lanes:
    """Zero in the other lanes."""
    return np.where(np.arange(WIDTH) == lane, value, 0.0)


def load(table: Floats, row: int) -> Lanes:
    return table[row].copy()


def store(table: Floats, row: int, value: Lanes) -> None:
    table[row] = value


def positive_part(value: Lanes) -> Lanes:
    """max(value, 0), keeping NaN."""
    return np.maximum(value, 0.0)


def if_negative(test: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return np.where(test < 0, chosen, otherwise)


def root(value: Lanes) -> Lanes:
    return np.sqrt(value)


def is_zero(value: Lanes) -> bool:
    return not value.any()
