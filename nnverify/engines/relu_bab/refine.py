"""Tighter ranges for the hidden neurons, first stage to last: by optimised slopes, or by a short search for each end.

In a deep network each layer's looseness feeds the next, so a few dozen splits for each neuron can do what millions
cannot on the outputs.
"""

from functools import partial
from typing import Any

import numpy as np

from nnverify.bounds.dual import Batch, Dual, certify, maximise
from nnverify.bounds.layout import Layout, in_groups
from nnverify.engines.relu_bab.branch import Splits, choose, halves
from nnverify.engines.relu_bab.notes import EndSearch, Notes
from nnverify.ir.interval import Interval, is_unstable
from nnverify.ir.proof import NO_PROOF
from nnverify.native.arrays import Indices, Vector

_FIRST_STEPS, _FIRST_RATE = 5, 0.5
_STEPS, _RATE = 4, 0.3
_SAMPLES = 4  # stages, and neurons in each
_POOL_ENTRIES = 2**21  # of the leaves that one thread keeps


def refinement_work(dual: Dual, leaves: int) -> int:
    """At most, since neurons become stable on the way."""
    steps = _FIRST_STEPS + 3 + 2 * (leaves - 1) * (_STEPS + 3)
    return sum(2 * len(_loose_rows(dual, dual.reduced.ranges, s.rows)) * steps * s.work for s in dual.stages[1:-1])


def sampled_gain(dual: Dual, leaves: int) -> float:
    """The share of their ranges that a few neurons lose to refinement."""
    ranges, stages = dual.reduced.ranges, dual.stages[1 : -1 : 1 + len(dual.stages) // _SAMPLES]
    loose = [_loose_rows(dual, ranges, stage.rows) for stage in stages]
    rows = np.concatenate([np.zeros(0, int), *(own[:: 1 + len(own) // _SAMPLES] for own in loose)])
    if not len(rows):
        return 0.0
    earlier = ranges.part(np.s_[: stages[-1].rows.stop, None])
    old, (new, _) = ranges.part(rows), _tightened(dual, earlier, rows, leaves, Notes(NO_PROOF, dual))
    return float(np.nan_to_num(1 - (new.upper - new.lower) / (old.upper - old.lower)).mean())


def refined(dual: Dual, leaves: int, layout: Layout, notes: Notes, goal: int) -> tuple[Interval, int]:
    """The range of each row, with each end the least bound of up to so many leaves; and what is left of the goal."""
    ends = np.array(dual.reduced.ranges)
    for stage in dual.stages[1:-1]:
        rows = _loose_rows(dual, Interval(*ends), stage.rows)
        most = np.clip(_POOL_ENTRIES // (2 * leaves * stage.rows.stop), 1, min(dual.width, len(rows) + 1) // 2 + 1)
        groups = in_groups(rows, most)
        tighten = partial(
            _tightened, dual, Interval(*ends[:, : stage.rows.stop, None].copy()), leaves=leaves, notes=notes
        )
        for group, (found, beyond) in zip(groups, layout.each(tighten, groups), strict=True):
            goal, ends[:, group] = notes.narrowed(goal, group, ends[:, group], np.array(found), beyond), found
    return Interval(*ends), goal


def _tightened(dual: Dual, ranges: Interval, rows: Indices, leaves: int, notes: Notes) -> tuple[Interval, Indices]:
    """Also the goal of what lies beyond each lower end, and then each upper end."""
    search = EndSearch(notes, 2 * len(rows))
    least = _search(dual, dual.start(ranges, np.append(rows + 1, -rows - 1)), leaves, search)
    search.conclude(least)
    return ranges.part((rows, 0)) & Interval(least[: len(rows)], -least[len(rows) :]), search.roots


def _loose_rows(dual: Dual, ranges: Interval, rows: slice) -> Indices:
    return rows.start + np.flatnonzero(is_unstable(ranges.part(rows)) | ~dual.reduced.is_relu[rows])


def _search(dual: Dual, roots: Batch, leaves: int, notes: EndSearch) -> Vector:
    """Each round splits the worst quarter of each end's leaves, and stops for a ReLU whose sign is known."""

    def bounded(batch: Batch, owners: Indices, goals: Indices, inherited: Vector, steps: int, rate: float) -> Splits:
        optimum = maximise(dual, batch, steps, rate)
        optimum.loss[dual.stages_of(batch)[-1].rows] = 0  # nothing depends on the end's own stage
        notes.bounded(goals, owners, optimum, bound := certify(dual, optimum), inherited)
        return Splits.at(dual, optimum, np.fmax(inherited, bound), choose(dual, optimum), goals)

    ends, is_relu = np.arange(roots.width), dual.reduced.is_relu[np.abs(roots.goal) - 1]
    first = bounded(roots, ends, notes.roots, np.full(roots.width, -np.inf), _FIRST_STEPS, _FIRST_RATE)
    if leaves == 1:
        return first.bound
    pool, count = _Pool(first, leaves), 1
    while count < leaves:
        other = np.roll(least := pool.bounds[:count].min(axis=0), roots.width // 2)
        # A ReLU's gap, −lu/(u − l), moves with l as (u/(u − l))² does: the end that is far from 0 gets fewer leaves.
        is_done = is_relu & ((least >= 0) | (other >= 0) | (count > leaves * (2 * other / (least + other)) ** 2))
        worst = np.argsort(pool.bounds[:count], axis=0)[: min(1 + count // 4, leaves - count)]
        is_taken = (pool.rows[worst, ends] >= 0) & ~(is_done | is_relu & (pool.bounds[worst, ends] >= 0))
        if not is_taken.any():
            break
        for group in in_groups(np.argwhere(is_taken), dual.width / 2):
            ranks, owners = group.T
            parents = pool.take(places := worst[ranks, owners], owners)
            goals, inherited = notes.halves(parents.goals, parents.row), np.tile(parents.bound, 2)
            children = bounded(halves(dual, parents), owners := np.tile(owners, 2), goals, inherited, _STEPS, _RATE)
            pool.put(np.append(places, count + ranks), owners, children)
        count += len(worst)
    return pool.bounds.min(axis=0)


class _Pool:
    """The leaves of each end, in tables by place and end. An empty place has an infinite bound and no row."""

    def __init__(self, roots: Splits, leaves: int) -> None:
        roots = roots._replace(batch=roots.batch.unshared())
        self._tables: list[Any] = [np.empty((leaves, *own.T.shape), own.dtype) for own in (*roots.batch, *roots[1:])]
        self.bounds, self.rows = self._tables[len(roots.batch) :][:2]
        self.bounds[:], self.rows[:] = np.inf, -1
        self.put(np.zeros(len(roots.row), int), np.arange(len(roots.row)), roots)

    def take(self, places: Indices, ends: Indices) -> Splits:
        lower, upper, parameters, goal, *rest = (table[places, ends].T for table in self._tables)
        return Splits(Batch(lower, upper, parameters, goal), *rest)

    def put(self, places: Indices, ends: Indices, splits: Splits) -> None:
        for table, array in zip(self._tables, (*splits.batch, *splits[1:]), strict=True):
            table[places, ends] = array.T
