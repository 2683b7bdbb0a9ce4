"""A sparse float32 matrix in panels of eight rows, and its compiled products with sixteen vectors.

A panel's eight results, or its eight factors, stay in registers while its weights stream past once.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nnverify.native import lanes
from nnverify.native.arrays import Columns, Indices, SingleTable
from nnverify.native.marks import apart

HEIGHT = 8


class Panels(NamedTuple):
    """Panel p has the rows from rows[p] to rows[p + 1], and the entries from starts[p] to starts[p + 1]."""

    rows: Indices
    starts: Indices
    columns: Columns  # of each entry
    weights: SingleTable  # of each entry, in each row; 0 below a short panel

    @staticmethod
    def of(first: int, strips: Iterable[tuple[slice, Any, SingleTable]]) -> "Panels":
        """The strips follow one another from row `first`. Each has its rows, its columns and its weights."""
        rows, counts, columns, weights = [[first]], [[0]], [np.zeros(0, np.uint32)], [np.zeros((0, HEIGHT), np.float32)]
        for own, reads, values in strips:
            ends = np.arange(own.start, own.stop, HEIGHT) + HEIGHT
            padded = np.zeros((len(ends), HEIGHT, values.shape[1]), np.float32)
            padded.reshape(len(ends) * HEIGHT, values.shape[1])[: len(values)] = values
            is_used = (padded != 0).any(axis=1)
            rows.append(np.minimum(ends, own.stop))
            counts.append(is_used.sum(axis=1))
            columns.append(np.broadcast_to(np.r_[reads].astype(np.uint32), is_used.shape)[is_used])
            weights.append(padded.swapaxes(1, 2)[is_used])
        return Panels(
            np.concatenate(rows), np.concatenate(counts).cumsum(), np.concatenate(columns), np.vstack(weights)
        )


@apart
def multiply(panels: Panels, panel: int, x: SingleTable, y: SingleTable) -> None:
    """The first eight rows of y become the panel times x."""
    a = b = c = d = e = f = g = h = lanes.filled(np.float32(0))
    start, end = panels.starts[panel], panels.starts[panel + 1]
    columns, weights = panels.columns[start:end], panels.weights[start:end]
    for entry in range(len(columns)):
        value, w = lanes.load(x, columns[entry]), weights[entry]
        a, b, c, d = a + value * w[0], b + value * w[1], c + value * w[2], d + value * w[3]
        e, f, g, h = e + value * w[4], f + value * w[5], g + value * w[6], h + value * w[7]
    for row, total in enumerate((a, b, c, d, e, f, g, h)):
        lanes.store(y, row, total)


@apart
def add_transposed(panels: Panels, panel: int, y: SingleTable, x: SingleTable) -> None:
    """Add to x the transposed panel times the first eight rows of y."""
    a, b, c, d = lanes.load(y, 0), lanes.load(y, 1), lanes.load(y, 2), lanes.load(y, 3)
    e, f, g, h = lanes.load(y, 4), lanes.load(y, 5), lanes.load(y, 6), lanes.load(y, 7)
    if lanes.is_zero(abs(a) + abs(b) + abs(c) + abs(d) + abs(e) + abs(f) + abs(g) + abs(h)):
        return
    start, end = panels.starts[panel], panels.starts[panel + 1]
    columns, weights = panels.columns[start:end], panels.weights[start:end]
    for entry in range(len(columns)):
        total, w = lanes.load(x, columns[entry]), weights[entry]
        total = total + a * w[0] + b * w[1] + c * w[2] + d * w[3] + e * w[4] + f * w[5] + g * w[6] + h * w[7]
        lanes.store(x, columns[entry], total)
