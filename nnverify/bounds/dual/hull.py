"""Cuts from the convex hull of a ReLU over the box of *all that it reads*, which is far tighter than its triangle.

For z = w·v + b and any vector a, max(z, 0) ≤ a·v + c if c is at least the maxima of −a·v and of z − a·v over the box.
The facets take a from w on some entries and 0 on the rest, and sorting finds the one that a point violates most.
On a reduced network v is the inputs and the earlier unstable neurons, so one cut ties many neurons together.

Reference: Anderson et al., Mathematical Programming 183, 2020; Tjandraatmadja et al., NeurIPS 2020.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual.ascent import Optimum, maximise
from nnverify.bounds.dual.scaled import Batch, Dual
from nnverify.bounds.reduced import Stage, Strip
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import TINY, own_gamma
from nnverify.native.arrays import Flags, Indices, Table, Vector

_ROUNDS, _STEPS, _RATE = 30, 25, 0.3
# A tree doubles with about each multiple of one neuron's loss in its gap. The larger it is going to be, the smaller
# the gain that pays for a round: this share of the gap, halved for each such multiple.
_LEAST_GAIN = 0.3
_LEAST_SHARE = 0.005  # of the best cut's promise, or of the largest multiplier


class _Cuts(NamedTuple):
    """h_owner ≤ slopes·v + offset, on the columns of one strip."""

    owners: Indices
    slopes: Table
    offsets: Vector
    multipliers: Vector

    def part(self, kept: Flags) -> "_Cuts":
        return _Cuts._make(array[kept] for array in self)


def with_hull_cuts(base: Dual, optimum: Optimum) -> tuple[Dual, Optimum, int]:
    """Rounds of cutting off the relaxed solution of one subproblem, and optimising again. Also returns the work."""
    strips = [strip for strip in base.reduced.strips if base.reduced.is_relu[strip.rows.start]]
    cuts = [_Cuts(np.zeros(0, int), np.zeros((0, len(strip.columns))), np.zeros(0), np.zeros(0)) for strip in strips]
    dual, work, gap = base, 0, np.inf
    for round_ in range(_ROUNDS + 1 if strips else 0):
        optimum = maximise(dual, optimum.batch, _STEPS, _RATE, solves=True)
        work, gain, gap = work + dual.work(1, _STEPS + 10), gap + optimum.bound[0], -optimum.bound[0]
        if not gap > 0:
            break
        is_last = round_ == _ROUNDS or not gain > gap * _LEAST_GAIN * 0.5 ** min(gap / optimum.loss.max(), 7)
        found = [own.part(own.owners < 0) for own in cuts] if is_last else _violated(dual, optimum, strips)
        pairs = zip(_used(dual, optimum, cuts), found, strict=True)
        cuts = [_Cuts._make(map(np.concatenate, zip(*pair, strict=True))) for pair in pairs]
        dual, batch = _extended(base, optimum.batch, strips, cuts)
        optimum = maximise(dual, batch, 0, 0.0)
        if not any(len(new.owners) for new in found):
            break
    return dual, optimum, work


def _violated(dual: Dual, optimum: Optimum, strips: list[Strip]) -> list[_Cuts]:
    """The cuts that promise most."""
    values = dual.unscaled(optimum.values)[0]
    pulls = np.maximum(-optimum.lam[dual.inputs :, 0], 0) / dual.scale[: dual.reduced.unstable]
    pulls *= optimum.loss[: len(pulls), 0] > _LEAST_SHARE / 4 * optimum.loss.max()
    found = [_separate(dual, strip, values, pulls) for strip in strips]
    promises = np.concatenate([new.multipliers for new in found])
    floor = _LEAST_SHARE * promises.max(initial=0.0)
    return [new._replace(multipliers=0 * new.offsets).part(new.multipliers > floor) for new in found]


def _separate(dual: Dual, strip: Strip, values: Vector, pulls: Vector) -> _Cuts:
    """The most violated facet of each neuron whose upper side matters. In place of a multiplier, what it promises."""
    owners = strip.rows.start + np.flatnonzero(pulls[strip.rows] > 0)
    weights, point = strip.weights[owners - strip.rows.start], values[strip.columns]
    lower, upper = dual.variables.part(strip.columns)

    def greatest(slopes: Table) -> Vector:
        return np.maximum(slopes, 0.0) @ upper + np.minimum(slopes, 0.0) @ lower

    # From z's maximum, move the entries that are lowest at the point to their low ends, until z reaches 0.
    shares = (point - lower) / np.maximum(upper - lower, TINY)
    order = np.argsort(np.where(weights > 0, shares, 1 - shares), axis=1)
    spans = np.take_along_axis(np.abs(weights) * (upper - lower), order, axis=1)
    bias = dual.reduced.bias[owners] + dual.reduced.slack[owners]
    left = (greatest(weights) + bias)[:, None] - spans.cumsum(axis=1) + spans
    slopes = np.zeros_like(weights)
    np.put_along_axis(slopes, order, np.clip(left / np.maximum(spans, TINY), 0.0, 1.0), axis=1)
    slopes *= weights
    slack = dual.reduced.slack[owners]  # once more, to leave a proof's checker room for its own rounding
    rounding = own_gamma(2 * len(point)) * (dual.size[owners] + slack) + slack
    rounding += TINY * max(1.0, dual.variables.magnitude.max())
    offsets = np.maximum(greatest(-slopes), greatest(weights - slopes) + bias) + rounding
    violations = values[dual.inputs + owners] - slopes @ point - offsets
    return _Cuts(owners, slopes, offsets, np.fmax(violations * pulls[owners], 0.0))


def _used(dual: Dual, optimum: Optimum, cuts: list[_Cuts]) -> list[_Cuts]:
    """With their multipliers, and without those that have next to none."""
    multipliers = optimum.mu[dual.reduced.cuts, 0]
    parts = np.split(multipliers, np.cumsum([len(own.owners) for own in cuts]))
    floor = _LEAST_SHARE * multipliers.max(initial=0.0)
    return [own._replace(multipliers=part).part(part > floor) for own, part in zip(cuts, parts, strict=False)]


def _extended(base: Dual, batch: Batch, strips: list[Strip], cuts: list[_Cuts]) -> tuple[Dual, Batch]:
    """The cuts as further rows h − slopes·v − offset ≤ 0, each scaled as its owner is."""
    reduced, added = base.reduced, []
    end = first = len(reduced.bias)
    for strip, (owners, slopes, _, _) in zip(strips, cuts, strict=True):
        if len(owners):
            distinct = np.unique(owners)
            columns = np.append(strip.columns, reduced.inputs + distinct)
            added.append(
                Strip(slice(end, end := end + len(owners)), columns, np.hstack([-slopes, owners[:, None] == distinct]))
            )
    owners, offsets = np.concatenate([own.owners for own in cuts]), np.concatenate([own.offsets for own in cuts])
    multipliers = np.concatenate([own.multipliers for own in cuts])
    ranges = Interval(-base.scale[owners], np.zeros(len(owners)))
    extended = replace(
        reduced,
        stages=[*reduced.stages[:-1], Stage(None, slice(reduced.unstable, end), reduced.stages[-1].strips + added)],
        bias=np.append(reduced.bias, -offsets),
        slack=np.pad(reduced.slack, (0, len(owners))),
        ranges=Interval(*np.hstack([reduced.ranges, ranges])),
        owners=owners,
    )
    lower, upper = (np.vstack([old[:first], new[:, None]]) for old, new in zip(batch.ranges, ranges, strict=True))
    parameters = np.vstack([batch.parameters[: base.stages[-1].parameters.stop], multipliers[:, None]], dtype="f4")
    return Dual(extended, base), Batch(lower, upper, parameters, batch.goal)
