"""Linear programs as plain arrays, and what any vector of multipliers proves about one.

Reference: Neumaier and Shcherbina, Mathematical Programming 99, 2004.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnverify.ir.interval import Interval
from nnverify.ir.matrix import Matrix, Sparse, absolute, compact, sparse
from nnverify.ir.rounding import TINY, above, below, own_gamma
from nnverify.native.arrays import Flags, Floats, Vector


class Certificate(NamedTuple):
    """Every solution within the bounds has cost·v ≥ bound + Σ |reduced_i|·(v_i's distance from its cheap end)."""

    bound: float  # NaN or −∞ where nothing follows
    reduced: Vector


@dataclass(frozen=True, eq=False)
class Program:
    """rows.lower ≤ matrix·v ≤ rows.upper, within finite bounds on v."""

    matrix: Matrix
    rows: Interval
    bounds: Interval
    is_binary: Flags

    @cached_property
    def entries(self) -> Sparse:
        return sparse(self.matrix)

    @cached_property
    def _sizes(self) -> Vector:
        ends = np.where(np.isfinite(self.rows), np.abs(self.rows), 0.0)
        return absolute(self.matrix) @ self.bounds.magnitude + ends.max(axis=0)

    def certify(self, cost: Vector, multipliers: Vector, bounds: Interval) -> Certificate:
        """cost·v = (cost − Aᵀy)·v + y·Av for any y, and each part is bounded. The bounds lie within the program's."""
        ends = np.where(multipliers > 0, self.rows.lower, self.rows.upper)
        y, ends = np.where(np.isfinite(ends), (multipliers, ends), 0.0)
        reduced, extent = cost - y @ self.matrix, self.bounds.magnitude
        total = y @ ends + reduced @ np.where(reduced > 0, bounds.lower, bounds.upper)
        size = np.abs(y) @ self._sizes + np.abs(cost) @ extent
        error = own_gamma(2 * sum(self.matrix.shape)) * size + TINY * extent.max(initial=1.0)
        return Certificate(float(below(total - error)), reduced)

    def refutes(self, multipliers: Vector, bounds: Interval) -> bool:
        """Whether the multipliers are a Farkas proof that no solution lies within the bounds."""
        return self.certify(np.zeros(len(bounds.lower)), multipliers, bounds).bound > 0

    def tightened(self, multipliers: Vector, bounds: Interval) -> Interval:
        """The bounds that one combination of the rows implies. They cross if there is no solution."""
        least, reduced = self.certify(np.zeros(len(bounds.lower)), multipliers, bounds)
        reach = above(-least / np.abs(reduced))
        lower = np.where(reduced < 0, below(bounds.upper - reach), np.nan)
        return bounds & Interval(lower, np.where(reduced > 0, above(bounds.lower + reach), np.nan))

    def largest_terms(self, sizes: Vector) -> Vector:
        """Of each row, if the variables have these sizes."""
        entries, largest = self.entries, np.zeros(self.matrix.shape[0])
        np.maximum.at(largest, entries.rows, np.abs(entries.values) * sizes[entries.columns])
        return largest

    def scaled(self) -> tuple["Program", Vector]:
        """For a solver: each variable runs over [0, 1], and each row's largest entry is near 1.

        Also returns the factors of the rows. The result is rounded, so nothing may rest on it.
        """
        entries, lower = self.entries, self.bounds.lower
        values = entries.values * (self.bounds.upper - lower)[entries.columns]
        largest = self.largest_terms(self.bounds.upper - lower)
        shifted = np.array(self.rows) - self.matrix @ lower
        # A row with no free variable takes its scale from its own ends.
        largest = np.where(largest > 0, largest, np.where(np.isfinite(shifted), np.abs(shifted), 0.0).max(axis=0))
        factors = 1 / np.maximum(largest, TINY)
        matrix = Sparse(entries.shape, entries.rows, entries.columns, values * factors[entries.rows])
        bounds = Interval(np.zeros(len(lower)), np.ones(len(lower)))
        return Program(matrix, Interval(*shifted * factors), bounds, self.is_binary), factors

    def to_unit(self, values: Floats) -> Floats:
        width = self.bounds.upper - self.bounds.lower
        return (values - self.bounds.lower) / np.where(width > 0, width, 1.0)

    def from_unit(self, shares: Vector) -> Vector:
        return np.clip(self.bounds.lower + shares * (self.bounds.upper - self.bounds.lower), *self.bounds)


class ProgramBuilder:
    def __init__(self) -> None:
        self._bounds: list[Floats] = []
        self._is_binary: list[bool] = []
        self._rows: list[Floats] = []
        self._blocks: list[tuple[int, int, Sparse]] = []
        self._row_count = 0

    def add_variables(self, lower: Vector, upper: Vector, is_binary: bool = False) -> slice:
        first = len(self._is_binary)
        self._bounds.append(np.array([lower, upper]))
        self._is_binary += [is_binary] * len(lower)
        return slice(first, len(self._is_binary))

    def add_rows(self, lower: Vector | float, upper: Vector | float, *blocks: tuple[slice, Floats]) -> None:
        """A block is the coefficients of some variables: a matrix, or a vector for its diagonal."""
        count = len(blocks[0][1])
        for variables, values in blocks:
            diagonal = np.arange(count)
            block = Sparse((count, count), diagonal, diagonal, values) if values.ndim == 1 else sparse(values)
            self._blocks.append((self._row_count, variables.start, block))
        self._rows.append(np.array([np.broadcast_to(lower, count), np.broadcast_to(upper, count)]))
        self._row_count += count

    def build(self) -> Program:
        rows = np.concatenate([block.rows + row for row, _, block in self._blocks])
        columns = np.concatenate([block.columns + column for _, column, block in self._blocks])
        values = np.concatenate([block.values for _, _, block in self._blocks])
        matrix = compact(Sparse.summing((self._row_count, len(self._is_binary)), rows, columns, values))
        ends, bounds = Interval(*np.hstack(self._rows)), Interval(*np.hstack(self._bounds))
        return Program(matrix, ends, bounds, np.array(self._is_binary, bool))
