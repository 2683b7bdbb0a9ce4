"""Sixteen doubles that move as one value.

These definitions give the meaning, and run when a kernel is interpreted. Compiled, a `Lanes` value lives in
vector registers (see `lanes_llvm`). It supports `+`, `-`, `*` and `abs`, with another one or with a float.
"""

import numpy as np

from nnverify.native.arrays import Floats, Table

WIDTH = 16
_CACHE_LINE = 64

Lanes = Floats


def allocate(rows: int) -> Table:
    """A zeroed table of one `Lanes` a row, aligned so that no vector straddles two cache lines."""
    memory = np.zeros(rows * WIDTH + _CACHE_LINE // 8)
    skip = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


def filled(value: float) -> Lanes:
    return np.full(WIDTH, value)


def only(lane: int, value: float) -> Lanes:
    """Zero in the other lanes."""
    return np.where(np.arange(WIDTH) == lane, value, 0.0)


def load(table: Table, row: int) -> Lanes:
    return table[row].copy()


def store(table: Table, row: int, value: Lanes) -> None:
    table[row] = value


def positive_part(value: Lanes) -> Lanes:
    """max(value, 0), keeping NaN."""
    return np.maximum(value, 0.0)


def is_zero(value: Lanes) -> bool:
    return not value.any()
