"""A batch of vectors that are 0 outside a shared support.

Neighbouring neurons of a convolution see nearly the same window, so a block of them stays small as it is mapped
from layer to layer, in either direction.
"""

from typing import NamedTuple

import numpy as np

from nnverify.ir.convolution import Convolution
from nnverify.ir.matrix import Matrix, Sparse
from nnverify.native.arrays import Flags, Floats, Indices, Vector

_NEARLY_ALL = 0.8  # of a convolution's positions; a map made for fewer would cost more than it saves


class Block(NamedTuple):
    support: Indices  # ascending
    values: Floats  # a row for each index of the support, and a column for each vector

    @staticmethod
    def units(indices: Indices, scales: Vector) -> "Block":
        """Vector k is scales[k] at indices[k]."""
        support, rows = np.unique(indices, return_inverse=True)
        values = np.zeros((len(support), len(indices)))
        values[rows, np.arange(len(indices))] = scales
        return Block(support, values)

    def plus(self, other: "Block | None") -> "Block":
        if other is None:
            return self
        if np.array_equal(self.support, other.support):
            return Block(self.support, self.values + other.values)
        support = np.union1d(self.support, other.support)
        values = self.spread(support)
        values[np.searchsorted(support, other.support)] += other.values
        return Block(support, values)

    def spread(self, support: Indices) -> Floats:
        """The values on a larger support."""
        values = np.zeros((len(support), self.values.shape[1]))
        values[np.searchsorted(support, self.support)] = self.values
        return values

    def within(self, mask: Flags) -> "Block":
        """With 0 wherever the mask, which covers all indices, is false."""
        kept = mask[self.support]
        return self if kept.all() else Block(self.support[kept], self.values[kept])

    def dot(self, vector: Vector) -> Vector:
        return vector[self.support] @ self.values

    def mapped(self, matrix: Matrix) -> "Block":
        if len(self.support) == matrix.shape[1]:
            return Block(np.arange(matrix.shape[0]), matrix @ self.values)
        if isinstance(matrix, Convolution):
            return self._convolved(matrix)
        if isinstance(matrix, Sparse):
            owners, entries = matrix.T.entries_in(self.support)
            support, rows = np.unique(matrix.T.columns[entries], return_inverse=True)
            part = Sparse((len(self.support), len(support)), owners, rows, matrix.T.values[entries])
            return Block(support, part.T @ self.values)
        return Block(np.arange(matrix.shape[0]), matrix[:, self.support] @ self.values)

    def _convolved(self, whole: Convolution) -> "Block":
        def in_every_channel(positions: Indices, size: int, stride: int) -> Indices:
            return (np.arange(0, size, stride)[:, None] + positions).ravel()

        positions = np.unique(self.support % whole.input_positions)
        if len(positions) > _NEARLY_ALL * whole.input_positions:
            return Block(np.arange(whole.shape[0]), whole @ self.spread(np.arange(whole.shape[1])))
        part, reached = whole.reading(positions)
        values = part @ self.spread(in_every_channel(positions, whole.shape[1], whole.input_positions))
        return Block(in_every_channel(reached, whole.shape[0], whole.output_positions), values)
