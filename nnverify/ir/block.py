"""A batch of vectors that are 0 outside a shared support.

Neighbouring neurons of a convolution see nearly the same window, so a block of them stays small as it is mapped
from layer to layer, in either direction.
"""

from typing import NamedTuple

import numpy as np

from nnverify.ir.convolution import Convolution
from nnverify.ir.matrix import Matrix, Sparse
from nnverify.native.arrays import Flags, Floats, Indices, Vector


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

    def mapped(self, matrix: Matrix, wanted: Flags | None = None) -> "Block":
        """Rows that are not wanted may be left out."""
        if len(self.support) == matrix.shape[1]:
            return Block(np.arange(matrix.shape[0]), matrix @ self.values)
        if isinstance(matrix, Convolution):
            return self._convolved(matrix, wanted)
        if isinstance(matrix, Sparse):
            owners, entries = matrix.T.entries_in(self.support)
            if len(owners) == len(self.support) and np.all(np.diff(rows := matrix.T.columns[entries]) > 0):
                return Block(rows, self.values[owners] * matrix.T.values[entries, None])  # as in a sum of branches
            support, rows = np.unique(matrix.T.columns[entries], return_inverse=True)
            part = Sparse((len(self.support), len(support)), owners, rows, matrix.T.values[entries])
            return Block(support, part.T @ self.values)
        return Block(np.arange(matrix.shape[0]), matrix[:, self.support] @ self.values)

    def _convolved(self, convolution: Convolution, wanted: Flags | None) -> "Block":
        inputs, outputs = convolution.input_positions, convolution.output_positions
        channels, own = np.divmod(self.support, inputs)
        is_used = np.bincount(own, minlength=inputs) > 0
        x = np.zeros((convolution.shape[1] // inputs, is_used.sum() + 1, self.values.shape[1]))
        x[channels, (np.cumsum(is_used) - 1)[own]] = self.values
        positions = np.ones(outputs, bool) if wanted is None else np.any(wanted.reshape(-1, outputs), axis=0)
        y, reached = convolution.on_part(x, np.flatnonzero(is_used), positions)
        return Block((np.arange(len(y))[:, None] * outputs + reached).ravel(), y.reshape(-1, x.shape[2]))
