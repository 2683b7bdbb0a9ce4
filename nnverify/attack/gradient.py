"""Projected sign-gradient steps from diverse starts, each on the atom that decides its margin.

With few inputs, the starts are the best of many samples. With many, where samples are all alike, each start first
runs towards a random direction of the outputs (Tashiro et al., NeurIPS 2020). The search adds the points at which
its worst subproblems have their least bounds.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from nnverify.attack import l1
from nnverify.attack.execution import Execution
from nnverify.bounds.l1 import find_ball
from nnverify.ir.interval import Interval
from nnverify.ir.query import Candidate, Query
from nnverify.native.arrays import Floats, Vector

_STEPS = 20
_FIRST_STEP, _LAST_STEP = 0.15, 0.002  # as shares of the box's width
_SAMPLES_PER_START = 24
_FEW_INPUTS = 12
_LEAST_STARTS = 8  # with many inputs; fewer take no less time
_MAX_HINTS = 8
_MAX_ENTRIES = 2**22  # of all layers' values together
_CALL_WORK = 5000  # of one node in one pass, whatever its size


class Attack:
    """A heuristic: it ignores rounding, and its candidates still have to be replayed."""

    def __init__(self, query: Query, seed: int) -> None:
        self._network, self._conditions = query.network, query.conditions
        self._execution, self._random = Execution(query.network), np.random.default_rng(seed)
        neurons = sum(node.size for node in query.network.nodes)
        work = query.network.pass_work + (16 if query.network.convolves else 4) * neurons  # a convolution gathers
        self._point_work = work * self._execution.itemsize // 8
        self._max_points = max(1, _MAX_ENTRIES // max(neurons, query.network.pass_work // 2))
        self._hints: list[Candidate] = []
        self._hunts = self.work = 0
        self._query, self._ball = query, cache(partial(find_ball, query))

    def suggest(self, hints: Sequence[Candidate]) -> None:
        self._hints = [*self._hints, *hints][-_MAX_HINTS:]

    def hunt(self, case: int, boxes: Sequence[Interval], budget: int) -> list[Candidate]:
        """Points with a margin of at most 0, in some boxes of one case."""
        self._hunts += 1
        if ball := self._ball(case):
            self.work += 2 * l1.STEPS * (l1.STARTS * self._point_work + 20 * len(self._network.nodes) * _CALL_WORK)
            return l1.hunt_in_ball(self._query, case, ball, self._execution, self._random)
        is_wide = bool(np.count_nonzero(boxes[0].lower < boxes[0].upper) > _FEW_INPUTS)
        # Most hunts are short, and ever fewer are ever longer.
        steps = _STEPS * min(self._hunts & -self._hunts, 8) if is_wide else _STEPS
        samples = 1 if is_wide else _SAMPLES_PER_START
        starts = np.clip(budget // (self._point_work * (samples + 2 * steps)), _LEAST_STARTS if is_wide else 1, 256)
        owners = np.arange(min(starts * samples, self._max_points)) % len(boxes)
        lower, upper = self._finite(*(np.array(ends)[owners].T for ends in zip(*boxes, strict=True)))
        points = self._sample(lower, upper)
        if is_wide:
            points = self._diversified(points, lower, upper)
        else:
            best = np.argsort(self._evaluate(case, points)[0])[:starts]
            points, lower, upper = points[:, best], lower[:, best], upper[:, best]
        hints, self._hints = [point for own, point in self._hints if own == case], []
        for column, hint in zip(range(points.shape[1] - 1, 0, -2), reversed(hints), strict=False):
            points[:, column] = np.clip(hint, lower[:, column], upper[:, column])
        return self._descend(case, points, Interval(lower, upper), steps, is_wide)

    def _descend(self, case: int, points: Floats, box: Interval, steps: int, is_wide: bool) -> list[Candidate]:
        count, forms = points.shape[1], self._conditions.forms[self._conditions.atoms_of(case)]
        softness, momentum = 2.0 ** self._random.uniform(-5, -1, count), np.zeros_like(points)
        inertia = self._random.choice([0.0, 0.5, 0.8], count) * is_wide
        widths = box.upper - box.lower
        found: list[Candidate] = []
        least: list[float] = []
        for step in np.geomspace(_FIRST_STEP * (1 + is_wide), _LAST_STEP * (1 + 4 * is_wide), steps):
            margins, atom_margins, values = self._evaluate(case, points)
            if (margins <= 0).any():
                # A margin near 0 may not survive the replay, so one more step tries for a deeper point.
                found.insert(0, Candidate(case, points[:, np.nanargmin(margins)].copy()))
                if len(found) > is_wide:
                    break
            least.append(margins.min())
            if len(least) > 3 and least[-1] > (steps - len(least)) * (max(least[-4:]) - min(least[-4:])):
                break  # too far off, at this pace
            deciding = np.abs(atom_margins - margins).argmin(axis=0)
            of_outputs = np.zeros_like(values[-1])
            of_outputs[forms[deciding], np.arange(count)] = 1.0
            gradient = self._execution.gradient(values, of_outputs, softness).astype(float, copy=False)
            momentum = inertia * momentum + gradient / (np.ones(len(gradient)) @ np.abs(gradient) + 1e-300)
            points = np.minimum(np.maximum(points - np.sign(momentum) * (step * widths), box.lower), box.upper)
        return found

    def _finite(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """An unbounded range is cut off at a random scale."""
        if np.isfinite(upper - lower).all():
            return lower, upper
        anchor = np.clip(0.0, lower, upper)
        reach = 2.0 ** self._random.normal(0, 12, lower.shape[1]) * np.maximum(1.0, np.abs(anchor))
        return np.maximum(lower, anchor - reach), np.minimum(upper, anchor + reach)

    def _sample(self, lower: Floats, upper: Floats) -> Floats:
        """The centre, then points from uniform to corners: piecewise-linear functions often peak on a face."""
        stretch = self._random.choice([1.0, 1.0, 1.5, 3.0, 1e9], lower.shape[1])
        shares = np.clip(0.5 + stretch * (self._random.random(lower.shape) - 0.5), 0.0, 1.0)
        shares[:, 0] = 0.5
        return np.clip((1 - shares) * lower + shares * upper, lower, upper)

    def _diversified(self, points: Floats, lower: Floats, upper: Floats) -> Floats:
        directions = self._random.uniform(-1, 1, (self._network.nodes[-1].size, points.shape[1]))
        directions[:, ::3] = 0.0
        softness: Vector = np.full(points.shape[1], 0.25)
        for _ in range(2 if self._hunts > 1 else 0):
            gradient = self._execution.gradient(self._run(points), directions, softness)
            points = np.clip(points + np.sign(gradient) * (upper - lower) / 2, lower, upper)
        return points

    def _run(self, points: Floats) -> list[Floats]:
        self.work += 2 * (points.shape[1] * self._point_work + len(self._network.nodes) * _CALL_WORK)
        return self._execution.values(points)

    def _evaluate(self, case: int, points: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """For each column: its margin, those of the atoms, and the values of all nodes."""
        values = self._run(points)
        atom_margins = self._conditions.atom_margins(case, values[-1])
        return self._conditions.margin(case, atom_margins), atom_margins, values
