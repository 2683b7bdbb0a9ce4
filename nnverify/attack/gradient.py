"""Random sampling, then projected sign-gradient steps from the best samples."""

from collections.abc import Sequence

import numpy as np

from nnverify.ir.interval import Interval
from nnverify.ir.network import Affine, Relu
from nnverify.ir.query import Candidate, Query
from nnverify.native.arrays import Floats

_STEPS = 20
_FIRST_STEP, _LAST_STEP = 0.15, 0.002  # as shares of the box's width
_SAMPLES_PER_START = 24
_MAX_ENTRIES = 2**21  # of all layers' values together
_CALL_WORK = 5000  # of one node in one pass, whatever its size


class Attack:
    """A heuristic: it ignores rounding, and its candidates still have to be replayed."""

    def __init__(self, query: Query, seed: int) -> None:
        self._nodes, self._conditions = query.network.nodes, query.conditions
        self._random = np.random.default_rng(seed)
        neurons = sum(node.size for node in self._nodes)
        self._point_work = query.network.pass_work + 4 * neurons
        self._max_points = max(1, _MAX_ENTRIES // max(neurons, query.network.pass_work // 4))
        self.work = 0

    def hunt(self, case: int, boxes: Sequence[Interval], budget: int) -> list[Candidate]:
        """Points with a margin of at most 0, in some boxes of one case."""
        starts = np.clip(budget // (self._point_work * (_SAMPLES_PER_START + 2 * _STEPS)), 1, 256)
        owners = np.arange(min(starts * _SAMPLES_PER_START, self._max_points)) % len(boxes)
        lower, upper = (np.array(ends)[owners].T for ends in zip(*boxes, strict=True))
        lower, upper = self._finite(lower, upper)
        points = self._sample(lower, upper)
        margins = self._evaluate(case, points)[0]
        best = np.argsort(margins)[:starts]
        points, lower, upper = points[:, best], lower[:, best], upper[:, best]
        for step in np.geomspace(_FIRST_STEP, _LAST_STEP, _STEPS):
            margins, atom_margins, values = self._evaluate(case, points)
            if (margins <= 0).any():
                return [Candidate(case, points[:, np.nanargmin(margins)].copy())]
            deciding = np.abs(atom_margins - margins).argmin(axis=0)
            direction = np.sign(np.nan_to_num(self._gradient(case, deciding, values)))
            points = np.clip(points - direction * (step * upper - step * lower), lower, upper)
        return []

    def _finite(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """An unbounded range is cut off at a random scale."""
        if np.isfinite(lower).all() and np.isfinite(upper).all():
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

    def _evaluate(self, case: int, points: Floats) -> tuple[Floats, Floats, list[Floats]]:
        """For each column: its margin, those of the atoms, and the values of all nodes."""
        values = [points]
        for node in self._nodes[1:]:
            if isinstance(node, Affine):
                total = node.bias[:, None].repeat(points.shape[1], axis=1)
                for term in node.terms:
                    total += term.weights @ values[term.source]
                values.append(total)
            elif isinstance(node, Relu):
                values.append(np.maximum(values[node.source], 0.0))
        self.work += 2 * (points.shape[1] * self._point_work + len(values) * _CALL_WORK)
        atom_margins = self._conditions.atom_margins(case, values[-1])
        return self._conditions.margin(case, atom_margins), atom_margins, values

    def _gradient(self, case: int, atoms: np.ndarray, values: list[Floats]) -> Floats:
        """Of one atom for each column."""
        gradients = [np.zeros_like(value) for value in values]
        gradients[-1][self._conditions.forms[self._conditions.atoms_of(case)][atoms], np.arange(len(atoms))] = 1.0
        for node, gradient, value in zip(self._nodes[::-1], gradients[::-1], values[::-1], strict=True):
            if isinstance(node, Affine):
                for term in node.terms:
                    gradients[term.source] += term.weights.T @ gradient
            elif isinstance(node, Relu):
                gradients[node.source] += gradient * (value > 0)
        return gradients[0]
