"""Tighter ranges for the hidden neurons, first stage to last: by optimised slopes, or by a short search for each end.

In a deep network each layer's looseness feeds the next, so a few dozen splits for each neuron can do what millions
cannot on the outputs.
"""

from functools import partial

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
    ranges, gains = dual.reduced.ranges, [0.0]
    for stage in dual.stages[1 : -1 : 1 + len(dual.stages) // _SAMPLES]:
        if len(rows := _loose_rows(dual, ranges, stage.rows)):
            rows = rows[:: 1 + len(rows) // _SAMPLES]
            earlier = ranges.part(np.s_[: stage.rows.stop, None])
            old, (new, _) = ranges.part(rows), _tightened(dual, earlier, rows, leaves, Notes(NO_PROOF, dual))
            gains += list(np.nan_to_num(1 - (new.upper - new.lower) / (old.upper - old.lower)))
    return sum(gains) / max(len(gains) - 1, 1)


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

    def split(columns: Indices) -> Splits:
        splits, owners = pool.part(columns), np.tile(owner[columns], 2)
        goals = notes.halves(splits.goals, splits.row)
        return bounded(halves(dual, splits), owners, goals, np.tile(splits.bound, 2), _STEPS, _RATE)

    owner = np.arange(roots.width)
    pool = bounded(roots, owner, notes.roots, np.full(roots.width, -np.inf), _FIRST_STEPS, _FIRST_RATE)
    least, count, is_relu = pool.bound.copy(), 1, dual.reduced.is_relu[np.abs(roots.goal) - 1]
    pool = pool._replace(batch=pool.batch.unshared()) if leaves > 1 else pool
    while count < leaves:
        quota, order = min(1 + count // 4, leaves - count), np.lexsort((pool.bound, owner))
        rank = np.empty(len(order), int)
        rank[order] = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
        is_known = is_relu & ((least >= 0) | np.roll(least >= 0, roots.width // 2))
        is_taken = (rank < quota) & (pool.row >= 0) & ~(is_known[owner] | is_relu[owner] & (pool.bound >= 0))
        taken, left = np.flatnonzero(is_taken), np.flatnonzero(~is_taken & ~is_known[owner])
        if not len(taken):
            break
        groups = in_groups(taken, dual.width / 2)
        pool, count = Splits.joined([pool.part(left), *map(split, groups)]), count + quota
        owner = np.concatenate([owner[left], *(np.tile(owner[group], 2) for group in groups)])
        least[owner] = np.inf
        np.minimum.at(least, owner, pool.bound)
    return least
