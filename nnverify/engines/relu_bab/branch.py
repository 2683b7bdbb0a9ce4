"""Chooses the neuron to split, and splits it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual import Batch, Dual, Optimum, certify, maximise
from nnverify.bounds.dual.lines import Singles
from nnverify.bounds.layout import in_groups
from nnverify.engines.relu_bab.notes import Notes
from nnverify.ir.interval import Interval, is_unstable
from nnverify.native.arrays import Indices, Vector

_STEPS, _RATE = 10, 0.3  # for an inferred bound


class Splits(NamedTuple):
    """Bounded subproblems, each with the row at which it is to be split."""

    batch: Batch
    bound: Vector
    row: Indices  # -1 if there is none left
    lam: Singles  # of that row
    mu: Singles
    goals: Indices  # in the proof

    @staticmethod
    def at(dual: Dual, optimum: Optimum, bound: Vector, row: Indices, goals: Indices) -> "Splits":
        columns, lam = np.arange(len(row)), optimum.lam if len(optimum.lam) else optimum.mu  # no variable, no row
        return Splits(optimum.batch, bound, row, lam[dual.inputs + row, columns], optimum.mu[row, columns], goals)

    @staticmethod
    def joined(parts: Sequence["Splits"]) -> "Splits":
        batches, *rest = zip(*parts, strict=True)
        return parts[0] if len(parts) == 1 else Splits(Batch.joined(batches), *map(np.concatenate, rest))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.batch)

    def part(self, columns: Indices) -> "Splits":
        return Splits._make([self.batch.part(columns), *(array[columns] for array in self[1:])])


def halves(dual: Dual, splits: Splits) -> Batch:
    """The upper halves, then the lower ones. A ReLU is cut at 0, and any other neuron in the middle."""
    count = len(splits.row)
    columns, (row, lam, mu) = np.arange(2 * count), (np.tile(array, 2) for array in splits[2:5])
    batch = splits.batch.part(columns % count).unshared()
    is_relu, is_upper = dual.reduced.is_relu[row], columns < count
    lower, upper = batch.lower[row, columns], batch.upper[row, columns]
    cut = np.where(is_relu, 0.0, lower / 2 + upper / 2)
    batch.lower[row, columns], batch.upper[row, columns] = (
        np.where(is_upper, cut, lower),
        np.where(is_upper, upper, cut),
    )
    if len(batch.lower) > dual.reduced.cuts.start:  # the cuts of a split neuron are of no more use
        batch.parameters[-len(dual.reduced.owners) :] *= dual.reduced.owners[:, None] != row
    _fix_phases(dual, batch, row[is_relu], columns[is_relu], lam[is_relu], mu[is_relu])
    return batch


def _fix_phases(dual: Dual, batch: Batch, rows: Indices, columns: Indices, lam: Singles, mu: Singles) -> None:
    """For ReLUs that have just become stable: the β that keeps μ as it was, and with it the bound, if there is one."""
    is_active = batch.lower[rows, columns] >= 0
    batch.parameters[dual.parameter[rows], columns] = np.maximum(np.where(is_active, lam - mu, mu), 0)


def choose(dual: Dual, optimum: Optimum, trials: int = 1) -> Indices:
    """The row whose relaxation loses most; or, of several such, the one whose halves one pass bounds best.

    Reference: De Palma et al., 2021 (filtered smart branching).
    """
    loss, columns = np.nan_to_num(optimum.loss.T), np.arange(optimum.batch.width)
    if not loss.size:
        return np.full(len(columns), -1)
    best = loss.argmax(axis=1)
    if 1 < trials < loss.shape[1]:
        rows = np.argpartition(loss, -trials, axis=1)[:, -trials:].T
        rows = np.where(loss[columns, rows] > 0, rows, best)
        owners = np.tile(columns, trials)
        lam, mu = optimum.lam[dual.inputs + rows, columns].ravel(), optimum.mu[rows, columns].ravel()
        tried = halves(dual, Splits(optimum.batch.part(owners), optimum.bound[owners], rows.ravel(), lam, mu, owners))
        bounds = np.minimum(maximise(dual, tried, 0, 0.0).bound, 0).reshape(2, trials, -1)
        best = rows[np.nan_to_num(bounds.sum(axis=0), nan=-np.inf).argmax(axis=0), columns]
    lower, upper = (np.broadcast_to(end, optimum.mu.shape)[best, columns] for end in optimum.batch[:2])
    middle = np.where(dual.reduced.is_relu[best], 0.0, lower / 2 + upper / 2)
    return np.where((loss[columns, best] > 0) & (lower < middle) & (middle < upper), best, -1)


def with_inferred_ranges(dual: Dual, optimum: Optimum, count: int, notes: Notes, goals: Indices) -> Optimum:
    """Bounds the neurons that lose most, so many in each subproblem, under the splits of that subproblem.

    Each subproblem's goal is replaced by what is left of it.
    """
    batch, neurons = optimum.batch.unshared(), slice(dual.reduced.unstable)
    rows = np.argsort(-optimum.loss, axis=0)[:count].ravel()
    columns = np.arange(len(rows)) % batch.width
    rows, columns = (own[optimum.loss[rows, columns] > 0] for own in (rows, columns))
    for part in in_groups(np.arange(len(rows)), dual.width / 2):
        row, column = rows[part], columns[part]
        ranges = Interval(*(end[neurons].take(np.tile(column, 2), axis=1) for end in batch.ranges))
        ends = maximise(dual, dual.start(ranges, np.append(row + 1, -row - 1)), _STEPS, _RATE)
        least = certify(dual, ends)
        notes.inferred(goals, np.tile(column, 2), ends, least)
        found = batch.ranges.part((row, column)) & Interval(least[: len(row)], -least[len(row) :])
        batch.lower[row, column], batch.upper[row, column] = found
    is_stable = dual.reduced.is_relu[rows] & ~is_unstable(batch.ranges.part((rows, columns)))
    rows, columns = rows[is_stable], columns[is_stable]
    _fix_phases(dual, batch, rows, columns, optimum.lam[dual.inputs + rows, columns], optimum.mu[rows, columns])
    return maximise(dual, batch, 0, 0.0)
