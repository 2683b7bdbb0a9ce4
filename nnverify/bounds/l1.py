"""Linear bounds over an L1 ball, which is far smaller than the box around it.

A formula states one with further inputs t: |xᵢ − cᵢ| ≤ tᵢ, and Σ wᵢtᵢ ≤ r. The least of a linear function on the
ball's part of the box is a fractional knapsack.
"""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import Propagation
from nnverify.ir.block import Block
from nnverify.ir.formula import And, Atom, double_above
from nnverify.ir.interval import Interval
from nnverify.ir.query import Query
from nnverify.ir.rounding import TINY, above, own_gamma
from nnverify.native.arrays import Floats, Indices, Vector


class Ball(NamedTuple):
    """Σ weights·|x − centre| ≤ radius, over the free inputs. An input that it does not limit has weight 0."""

    centre: Vector
    weights: Vector
    radius: float
    down: Vector  # at least as far as the box reaches from the centre
    up: Vector
    pairs: Indices  # the x in one row, and their t in the other

    def knapsack(self, slopes: Floats, rows: Indices) -> tuple[Floats, Floats, Vector]:
        """For each column, of slopes on these inputs: how far each may move downhill, how far it does at the least
        point, and the slope per unit of weight at which the radius is spent.
        """
        weights, room = self.weights[rows, None], np.where(slopes > 0, self.down[rows, None], self.up[rows, None])
        yields = np.where(weights > 0, np.abs(slopes) / np.where(weights > 0, weights, 1), np.inf)
        order, spent = np.argsort(-yields, axis=0), np.empty_like(room)
        np.put_along_axis(spent, order, np.cumsum(np.take_along_axis(weights * room, order, 0), axis=0), 0)
        is_short = (spent > self.radius) & (weights > 0)
        cut = np.where(is_short, (spent - self.radius) / np.where(is_short, weights, 1), 0.0)
        return room, np.maximum(room - cut, 0.0), np.where(is_short, yields, 0.0).max(axis=0, initial=0.0)

    def least(self, block: Block) -> Vector:
        """For any λ ≥ 0: a·x ≥ a·centre − λ·radius − Σ max(|aᵢ| − λwᵢ, 0)·roomᵢ."""
        rows, slopes = block
        room, _, price = self.knapsack(slopes, rows)
        sizes, charges = np.abs(slopes), price * self.weights[rows, None]
        bound = self.centre[rows] @ slopes - price * self.radius - (np.maximum(sizes - charges, 0) * room).sum(axis=0)
        size = np.abs(self.centre[rows]) @ sizes + price * self.radius + ((sizes + charges + TINY) * room).sum(axis=0)
        return bound - (own_gamma(len(rows) + 8) * size + (len(rows) + 8) * TINY * (1 + room.max(axis=0, initial=0)))


def find_ball(query: Query, case: int) -> Ball | None:
    """One that every counterexample of the case lies in."""
    formula = query.cases[case].formula
    parts = formula.parts if isinstance(formula, And) else ()
    on_inputs = [part for part in parts if isinstance(part, Atom) and part.form[-1][0][0] == "X"]  # X sorts before Y
    sides = {
        (form[0][0][1], form[1][0][1], form[0][1], limit)
        for form, limit, _ in on_inputs
        if len(form) == 2 and form[1][1] == -1 and isinstance(limit, float)
    }
    limited = {t: (x, c) for x, t, sign, c in sides if sign == 1 and (x, t, -1, -c) in sides}
    if not limited or not np.isfinite(box := query.box(case)).all():
        return None
    places = {index: place for place, index in enumerate(query.free.tolist())}
    for form, limit, _ in on_inputs:
        if 0 <= limit < np.inf and all(t in limited and w > 0 and isinstance(w, float) for (_, t), w in form):
            centre, weights, pairs = box.lower.copy(), np.zeros(len(places)), []
            for (_, t), weight in form:  # to leave a term out only makes the ball larger
                if (x := limited[t][0]) in places and t in places:
                    centre[places[x]], weights[places[x]] = limited[t][1], weight
                    pairs.append((places[x], places[t]))
            down, up = (above(np.maximum(reach, 0.0)) for reach in (centre - box.lower, box.upper - centre))
            return Ball(centre, weights, double_above(limit), down, up, np.array(pairs).T) if pairs else None
    return None


def ball_ranges(query: Query, case: int, ball: Ball, threads: int) -> list[Interval]:
    """They hold in the ball, and so for every counterexample, but not in all of the box."""
    layout = Layout(query.network, threads)
    return Propagation(query.network, query.box(case), "linear", {}, layout, least_on_inputs=ball.least).ranges
