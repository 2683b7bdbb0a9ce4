"""A reduced network as a linear program.

A neuron is two variables, h = max(z, 0) and g = max(−z, 0), and one row: h − g = z. What is not linear is only that
one of the two must be 0. So a phase is a bound: g ≤ 0 if it is active, and h ≤ 0 if inactive.
"""

from typing import Literal

import numpy as np

from nnverify.bounds.reduced import Reduced
from nnverify.ir.interval import Interval
from nnverify.ir.query import Clause
from nnverify.ir.rounding import above, below
from nnverify.native.arrays import Indices, Vector
from nnverify.solvers.program import ProgramBuilder

Relaxation = Literal["none", "triangle", "big-m"]


class Encoding(ProgramBuilder):
    """The variables are x, h and g, then whatever is added."""

    def __init__(self, reduced: Reduced, relaxation: Relaxation, neurons: int | None = None) -> None:
        """Of the first `neurons` neurons, by default all."""
        super().__init__()
        self.reduced, self.neurons = reduced, reduced.unstable if neurons is None else neurons
        rows, zero = slice(self.neurons), np.zeros(self.neurons)
        most_h, most_g = reduced.ranges.upper[rows], -reduced.ranges.lower[rows]
        self.x = self.add_variables(*reduced.box)
        self.h, self.g = self.add_variables(zero, most_h), self.add_variables(zero, most_g)
        bias, slack = reduced.bias[rows], reduced.slack[rows]
        pair = (self.h, zero + 1), (self.g, zero - 1)
        self.add_rows(below(bias - slack), above(bias + slack), (self.x, -self.weights(rows)), *pair)
        if relaxation == "triangle":
            # The chord h/u + g/(−l) ≤ 1. It holds for any weights, since one term is 0.
            a, b = most_g / (most_h + most_g), most_h / (most_h + most_g)
            self.add_rows(-np.inf, above(np.maximum(a * most_h, b * most_g)), (self.h, a), (self.g, b))
        elif relaxation == "big-m":
            self.is_active = self.add_variables(zero, zero + 1, is_binary=True)
            self.add_rows(-np.inf, 0.0, (self.h, zero + 1), (self.is_active, -most_h))
            self.add_rows(-np.inf, most_g, (self.g, zero + 1), (self.is_active, most_g))

    def weights(self, rows: slice | Indices) -> Vector:
        """Of rows of the reduced network, on x and h."""
        return self.reduced.weights[rows, : self.h.stop]

    def limits(self, clause: Clause) -> Vector:
        """A limit far outside its form's range says no more than a near one, and would spoil the scaling."""
        lower, upper = self.reduced.ranges.part(self.reduced.unstable + clause.forms)
        reach = np.maximum(upper - lower, np.maximum(-lower, upper))
        return np.clip(clause.limits, lower - reach, upper + reach)

    def room(self, clause: Clause) -> Vector:
        """What the weighted part of each atom must not exceed."""
        rows = self.reduced.unstable + clause.forms
        return above(above(self.limits(clause) - self.reduced.bias[rows]) + self.reduced.slack[rows])

    def require(self, clause: Clause) -> None:
        self.add_rows(-np.inf, self.room(clause), (self.x, self.weights(self.reduced.unstable + clause.forms)))

    def add_margin(self, clause: Clause) -> int:
        """A variable t above each atom's margin, so that the program is always feasible and a solution has t ≤ 0.

        Atoms with a narrower range count for more, which keeps the sign and makes all of them matter.
        """
        rows = self.reduced.unstable + clause.forms
        least, most = np.array(self.reduced.ranges.part(rows)) - self.limits(clause)
        widths = np.maximum(most, 0.0) - np.minimum(least, 0.0)
        scales = np.maximum(widths / widths.max(), 2.0**-500)
        lower, upper = below(below(least) / scales).max(initial=-np.inf), (most / scales).max(initial=0.0)
        t = self.add_variables(np.minimum([lower], 0.0), np.array([upper + widths.max() / 16]))
        self.add_rows(-np.inf, self.room(clause), (self.x, self.weights(rows)), (t, -scales[:, None]))
        return t.start

    def with_phases(self, bounds: Interval, phases: Indices) -> Interval:
        """A phase is 1 for active, -1 for inactive and 0 for open."""
        upper = bounds.upper.copy()
        upper[self.g][phases > 0] = upper[self.h][phases < 0] = 0.0
        return Interval(bounds.lower.copy(), upper)

    def phases_at(self, point: Vector) -> Indices:
        return np.where(point[self.h] > point[self.g], 1, -1)

    def pair_bounds(self, bounds: Interval) -> Interval:
        """From bounds on (x, z) to bounds on (x, h, g)."""
        x, z = bounds.part(self.x), bounds.part(self.h)
        return Interval(*np.hstack([x, z.rectified(), Interval(-z.upper, -z.lower).rectified()]))

    def neuron_bounds(self, bounds: Interval) -> Interval:
        """And back. Where h is above 0, g is 0, and the reverse."""
        h, g = bounds.part(self.h), bounds.part(self.g)
        lower, upper = np.where(h.lower > 0, h.lower, -g.upper), np.where(g.lower > 0, -g.lower, h.upper)
        return Interval(np.append(bounds.lower[self.x], lower), np.append(bounds.upper[self.x], upper))
