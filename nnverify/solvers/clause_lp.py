"""The triangle LP of one clause. It is always feasible, so its duals are both the proof and the conflict."""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.reduced import Reduced
from nnverify.ir.interval import Interval
from nnverify.ir.query import Clause
from nnverify.native.arrays import Indices, Vector
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.ortools import WarmLP

_EXACT = 1e-7  # the share of its range within which a variable counts as 0; it only guides the search


class Check(NamedTuple):
    conflict: Indices | None  # neurons whose phases alone are proved to leave no solution
    met: Indices  # otherwise, the phases that the LP's solution has exactly, and 0 for the rest
    duals: Vector = np.zeros(0)  # that prove the conflict


class ClauseLP:
    def __init__(self, reduced: Reduced, clause: Clause) -> None:
        self._encoding = Encoding(reduced, "triangle")
        self._t = self._encoding.add_margin(clause)
        self._program = self._encoding.build()
        self._lp = WarmLP(self._program)
        self._margin = 1.0 * (np.arange(len(self._program.is_binary)) == self._t)

    def least_margin(self) -> tuple[float, Vector | None, Vector]:
        """A certified bound on the clause's weighted margin, the input at which the LP attains it, and its duals."""
        bound, solution = self._lp.lower_bound(self._margin)
        return (bound, solution.point[self._encoding.x], solution.duals) if solution else (bound, None, np.zeros(0))

    def deepest_point(self, phases: Indices) -> Vector | None:
        """The input with the least margin, among those with the phases."""
        solution = self._lp.minimise(self._margin, self._encoding.with_phases(self._program.bounds, phases))
        return solution.point[self._encoding.x] if solution else None

    def check(self, phases: Indices) -> Check:
        """Minimise the violation of the atoms and the phases. A positive minimum refutes those that it needed."""
        encoding, whole = self._encoding, self._program.bounds
        required = encoding.with_phases(whole, phases)
        required.lower[self._t] = required.upper[self._t] = 0.0
        elastic = Interval(required.lower, whole.upper)
        solution = self._lp.minimise(np.where(required.upper < whole.upper, 1 / whole.upper, 0.0), elastic)
        if solution is None:
            return Check(None, np.zeros_like(phases))
        proved, reduced = self._program.certify(0 * self._margin, solution.duals, required)
        if not proved > 0:
            is_zero = solution.point <= _EXACT * whole.upper
            met = np.where(is_zero[encoding.h], -1, 1 * is_zero[encoding.g])
            return Check(None, np.where(is_zero[encoding.h] & is_zero[encoding.g] & (phases != 0), phases, met))
        # Without a phase, the proof loses what its variable could then gain. Drop the cheapest while it holds.
        gains = np.maximum(-reduced, 0.0) * (whole.upper - required.upper)
        gains = gains[encoding.h] + gains[encoding.g]
        order = np.argsort(gains)
        needed = np.sort(order[np.cumsum(gains[order]) > 0.99 * proved])
        fewer = encoding.with_phases(whole, np.where(np.isin(np.arange(len(phases)), needed), phases, 0))
        fewer.lower[self._t] = fewer.upper[self._t] = 0.0
        return Check(
            needed if self._program.refutes(solution.duals, fewer) else np.flatnonzero(phases),
            0 * phases,
            solution.duals,
        )
