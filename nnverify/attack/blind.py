"""A search that needs no gradient, for a network that can only be run.

It keeps one point, and tries to improve it by moving some of the inputs, mostly to an end of their range.
After: Andriushchenko et al., Square Attack, ECCV 2020.
"""

import numpy as np

from nnverify.attack.execution import Execution
from nnverify.ir.interval import Interval
from nnverify.ir.query import Candidate, Query
from nnverify.native.arrays import Floats, Vector

TRIES = 16  # in a round
_ROUNDS_AN_INPUT = 4  # without a gain, before it starts afresh


class BlindAttack:
    """On one case."""

    def __init__(self, query: Query, execution: Execution, case: int, seed: int) -> None:
        self._conditions, self._execution, self._case, self._box = query.conditions, execution, case, query.box(case)
        self._random = np.random.default_rng([seed, case])
        self._best: Vector | None = None
        self._least, self._idle = np.inf, 0

    def round(self) -> list[Candidate]:
        box = self._finite_box()
        points = self._samples(box) if self._best is None else self._neighbours(self._best, box)
        forms = self._execution.values(points)[-1]
        margins = np.nan_to_num(
            self._conditions.margin(self._case, self._conditions.atom_margins(self._case, forms)), nan=np.inf
        )
        best, least = points[:, margins.argmin()], margins.min()
        has_gained = least < self._least
        self._idle = 0 if has_gained else self._idle + 1
        if least <= self._least:  # also along a plateau, of which a quantised network has many
            self._best, self._least = best, least
        if self._idle > _ROUNDS_AN_INPUT * len(best):
            self._best, self._least, self._idle = None, np.inf, 0
        return [Candidate(self._case, best)] if has_gained and least <= 0 else []

    def _finite_box(self) -> Interval:
        """An unbounded range is cut off at a random scale."""
        anchor = np.clip(0.0, *self._box)
        reach = 2.0 ** self._random.normal(0, 12) * np.maximum(1.0, np.abs(anchor))
        ends = zip(self._box, (anchor - reach, anchor + reach), strict=True)
        return Interval(*(np.where(np.isfinite(end), end, cut)[:, None] for end, cut in ends))

    def _samples(self, box: Interval) -> Floats:
        shares = self._random.random((len(box.lower), TRIES))
        shares[:, ::2] = shares[:, ::2].round()
        return np.clip((1 - shares) * box.lower + shares * box.upper, *box)

    def _neighbours(self, point: Vector, box: Interval) -> Floats:
        """From one input to all of them: scattered, or in a run, as a patch of an image is."""
        size, targets = len(point), self._samples(box)
        counts = np.ceil(size ** self._random.random(TRIES))
        moves = (np.arange(size)[:, None] - self._random.integers(size, size=TRIES)) % size < counts
        moves[:, TRIES // 2 :] = self._random.permuted(moves[:, TRIES // 2 :], axis=0)
        targets[:, 0], targets[:, 2] = box.lower[:, 0], box.upper[:, 0]
        steps = np.where(np.arange(TRIES) % 4 == 3, 2.0 ** self._random.uniform(-12, 0, TRIES), 1.0) * moves
        return np.clip((1 - steps) * point[:, None] + steps * targets, *box)
