"""Tighter ranges for the hidden neurons, first stage to last: by optimised slopes, or by a short search for each end.

In a deep network each layer's looseness feeds the next, so a few dozen splits for each neuron can do what millions
cannot on the outputs.
"""

from functools import partial

import numpy as np

from nnverify.bounds.dual import Batch, Dual, certify, maximise
from nnverify.bounds.layout import Layout, in_groups
from nnverify.engines.relu_bab.branch import Splits, choose, halves
from nnverify.ir.interval import Interval, is_unstable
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
            old, new = ranges.part(rows), _tightened(dual, ranges.part(np.s_[: stage.rows.stop, None]), rows, leaves)
            gains += list(np.nan_to_num(1 - (new.upper - new.lower) / (old.upper - old.lower)))
    return sum(gains) / max(len(gains) - 1, 1)


def refined(dual: Dual, leaves: int, layout: Layout) -> Interval:
    """The range of each row, with each end the least bound of up to so many leaves."""
    ends = np.array(dual.reduced.ranges)
    for stage in dual.stages[1:-1]:
        rows = _loose_rows(dual, Interval(*ends), stage.rows)
        most = np.clip(_POOL_ENTRIES // (2 * leaves * stage.rows.stop), 1, min(dual.width, len(rows) + 1) // 2 + 1)
        groups = in_groups(rows, most)
        tighten = partial(_tightened, dual, Interval(*ends[:, : stage.rows.stop, None].copy()), leaves=leaves)
        for group, found in zip(groups, layout.each(tighten, groups), strict=True):
            ends[:, group] = found
    return Interval(*ends)


def _tightened(dual: Dual, ranges: Interval, rows: Indices, leaves: int) -> Interval:
    least = _search(dual, dual.start(ranges, np.append(rows + 1, -rows - 1)), leaves)
    return ranges.part((rows, 0)) & Interval(least[: len(rows)], -least[len(rows) :])


def _loose_rows(dual: Dual, ranges: Interval, rows: slice) -> Indices:
    return rows.start + np.flatnonzero(is_unstable(ranges.part(rows)) | ~dual.reduced.is_relu[rows])


def _search(dual: Dual, roots: Batch, leaves: int) -> Vector:
    """Each round splits the worst quarter of each goal's leaves, and stops for a ReLU whose sign is known."""
    pool, owner = (
        _bounded(dual, roots, np.full(roots.width, -np.inf), _FIRST_STEPS, _FIRST_RATE),
        np.arange(roots.width),
    )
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
        parts = [_bounded(dual, halves(dual, pool.part(g)), np.tile(pool.bound[g], 2), _STEPS, _RATE) for g in groups]
        pool, count = Splits.joined([pool.part(left), *parts]), count + quota
        owner = np.concatenate([owner[left], *(np.tile(owner[group], 2) for group in groups)])
        least[owner] = np.inf
        np.minimum.at(least, owner, pool.bound)
    return least


def _bounded(dual: Dual, batch: Batch, inherited: Vector, steps: int, rate: float) -> Splits:
    optimum = maximise(dual, batch, steps, rate)
    last = dual.stages_of(batch)[-1].rows
    optimum.loss[last] = 0  # nothing depends on the goal's own stage
    return Splits.at(dual, optimum, np.fmax(inherited, certify(dual, optimum)), choose(dual, optimum))
