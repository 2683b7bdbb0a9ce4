"""Linear maps: NumPy arrays, and sparse matrices and convolutions that mix with them.

Nearly every model has index maps, and importing `scipy.sparse` for them would add half to an easy run.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnverify.ir.convolution import Convolution
from nnverify.native.arrays import Floats, Indices, Vector

_ALWAYS_DENSE = 4096  # entries; below this, indexing costs more than the zeros do
_SPARSE_BELOW = 1 / 16  # density
_WORTH_SCIPY = 2**22  # multiplications in one product


class Sparse:
    """Entries in row-major order, each position at most once."""

    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __init__(self, shape: tuple[int, int], rows: Indices, columns: Indices, values: Vector) -> None:
        self.shape, self.rows, self.columns, self.values = shape, rows, columns, values

    @staticmethod
    def summing(shape: tuple[int, int], rows: Indices, columns: Indices, values: Vector) -> "Sparse":
        """From entries in any order; those at one position are added."""
        positions, slots = np.unique(rows * shape[1] + columns, return_inverse=True)
        sums = np.bincount(slots, values, len(positions)).astype(np.float64, copy=False)
        return Sparse(shape, *np.divmod(positions, max(shape[1], 1)), sums)

    @cached_property
    def starts(self) -> Indices:
        """Row i holds the entries from starts[i] to starts[i + 1]."""
        return np.concatenate([[0], np.bincount(self.rows, minlength=self.shape[0]).cumsum()])

    @cached_property
    def T(self) -> "Sparse":  # noqa: N802
        order = np.argsort(self.columns, kind="stable")
        return Sparse(self.shape[::-1], self.columns[order], self.rows[order], self.values[order])

    @cached_property
    def _in_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), self.shape)

    @cached_property
    def _by_length(self) -> list[tuple[Indices, Indices, Floats]]:
        """The rows of each length, with their columns and values as tables."""
        lengths, groups = np.diff(self.starts), []
        for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
            rows = np.flatnonzero(lengths == length)
            entries = self.starts[rows] + np.arange(length)[:, None]
            groups.append((rows, self.columns[entries], self.values[entries]))
        return groups

    def entries_in(self, rows: Indices) -> tuple[Indices, Indices]:
        """For each entry in these rows: which of them it is in, and its own number."""
        counts = self.starts[rows + 1] - self.starts[rows]
        owners = np.repeat(np.arange(len(rows)), counts)
        return owners, np.arange(len(owners)) + (self.starts[rows] - counts.cumsum() + counts)[owners]

    def __mul__(self, factor: float) -> "Sparse":
        return entrywise(lambda values: values * factor, self)

    def __add__(self, other: "Matrix") -> "Matrix":
        if not isinstance(other, Sparse):
            return dense(self) + dense(other)
        if np.array_equal(self.rows, other.rows) and np.array_equal(self.columns, other.columns):
            return entrywise(lambda values: values + other.values, self)
        rows, columns = np.append(self.rows, other.rows), np.append(self.columns, other.columns)
        return Sparse.summing(self.shape, rows, columns, np.append(self.values, other.values))

    __radd__ = __add__

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Sparse):
            left, right = other.entries_in(self.columns)  # entry (i, k) meets every entry in row k of the other
            products = self.values[left] * other.values[right]
            shape = self.shape[0], other.shape[1]
            return Sparse.summing(shape, self.rows[left], other.columns[right], products)
        if other.ndim == 1:
            return np.bincount(self.rows, self.values * other[self.columns], self.shape[0]).astype(
                np.float64, copy=False
            )
        if len(self.values) * other.shape[1] > _WORTH_SCIPY and other.dtype != object:  # SciPy has no rationals
            return self._in_scipy @ other
        result = np.zeros((self.shape[0], *other.shape[1:]), np.result_type(other, self.values))
        for rows, columns, values in self._by_length:
            result[rows] = np.einsum("kr,krb->rb", values, other.take(columns, axis=0))
        return result

    def __rmatmul__(self, other: Floats) -> Floats:
        return (self.T @ np.ascontiguousarray(other.T)).T


Matrix = Floats | Sparse | Convolution


def entrywise(function: Callable[[Floats], Any], matrix: Any) -> Any:
    """Apply a function that maps 0 to 0."""
    if isinstance(matrix, Sparse):
        return Sparse(matrix.shape, matrix.rows, matrix.columns, function(matrix.values))
    return matrix.with_kernel(function(matrix.kernel)) if isinstance(matrix, Convolution) else function(matrix)


def dense(matrix: Matrix) -> Floats:
    if isinstance(matrix, np.ndarray):
        return matrix.astype(np.float64, copy=False)
    entries, result = sparse(matrix), np.zeros(matrix.shape)
    result[entries.rows, entries.columns] = entries.values
    return result


def sparse(matrix: Matrix) -> Sparse:
    if isinstance(matrix, Sparse):
        return matrix
    if isinstance(matrix, Convolution):
        return Sparse.summing(matrix.shape, *matrix.entries())
    if not matrix.flags.c_contiguous and matrix.flags.f_contiguous:
        return sparse(matrix.T).T  # scan in memory order
    rows, columns = np.divmod(np.flatnonzero(matrix != 0), max(matrix.shape[1], 1))
    return Sparse((matrix.shape[0], matrix.shape[1]), rows, columns, matrix[rows, columns].astype(np.float64))


def entry_count(matrix: Matrix) -> int:
    if isinstance(matrix, Convolution):
        return matrix.kernel[..., 0].size * int(np.count_nonzero(matrix.reads >= 0))
    return len(matrix.values) if isinstance(matrix, Sparse) else matrix.size


def row_lengths(matrix: Matrix) -> Indices:
    """At least the number of nonzero entries in each row."""
    if isinstance(matrix, Convolution):
        return np.full(matrix.shape[0], matrix.kernel[0, 0].size)
    return np.diff(matrix.starts) if isinstance(matrix, Sparse) else np.count_nonzero(matrix, axis=1)


def compact(matrix: Matrix | NDArray[Any]) -> Matrix:
    """The same map in float64, in whichever form is faster."""
    if isinstance(matrix, Convolution):
        return matrix
    size = matrix.shape[0] * matrix.shape[1]
    filled = len(matrix.values) if isinstance(matrix, Sparse) else np.count_nonzero(matrix != 0)
    return sparse(matrix) if size > _ALWAYS_DENSE and filled < size * _SPARSE_BELOW else dense(matrix)


def selection(columns: Indices, width: int, scale: Vector | None = None) -> Matrix:
    """The map x ↦ scale * x[columns]."""
    values = np.ones(len(columns)) if scale is None else scale
    return compact(Sparse((len(columns), width), np.arange(len(columns)), columns, values))


def absolute(matrix: Matrix) -> Any:
    return entrywise(np.abs, matrix)


def magnitude(matrix: Any) -> Any:
    """At least |matrix|, with the same zeros, and so large elsewhere that a product of two cannot underflow."""
    return entrywise(lambda values: np.abs(values) + (values != 0) * 2.0**-480, matrix)
