"""Frank-Wolfe steps inside an L1 ball, where steps on the box would almost never land."""

import numpy as np

from nnverify.attack.execution import Execution
from nnverify.bounds.l1 import Ball
from nnverify.ir.matrix import absolute
from nnverify.ir.network import Affine
from nnverify.ir.query import Candidate, Query
from nnverify.native.arrays import Flags, Indices

STEPS, STARTS = 24, 16
_SINGLE = 2.0**-22  # room for rounding each value to float32


def hunt_in_ball(
    query: Query, case: int, ball: Ball, execution: Execution, random: "np.random.Generator"
) -> list[Candidate]:
    """Most starts follow one atom that the centre misses, until they meet it. The others follow whichever decides."""
    conditions, (x, t), rows = query.conditions, ball.pairs, np.arange(len(ball.centre))
    forms, points = conditions.forms[conditions.atoms_of(case)], np.tile(ball.centre[:, None], STARTS)
    spare = _SINGLE * (np.abs(ball.centre[x]) + np.maximum(ball.down, ball.up)[x])
    inner = ball._replace(radius=max(ball.radius * (1 - _SINGLE) - ball.weights[x] @ spare, 0.0))
    softness, aims = 2.0 ** random.uniform(-8, -2, STARTS), None
    is_held = _reads_bounds(query, t)[forms]
    for step in range(STEPS):
        points[t] = np.abs(points[x] - ball.centre[x, None]) + spare[:, None]
        atom_margins = conditions.atom_margins(case, (values := execution.values(points))[-1].astype(float))
        atom_margins[is_held] = -np.inf
        if aims is None:
            is_missed = atom_margins[:, 0] > 0
            aims = random.choice(np.flatnonzero(is_missed) if is_missed.any() else len(forms), STARTS)
        if ((margins := conditions.margin(case, atom_margins)) <= 0).any() and (step > STEPS // 2 or not step):
            return [Candidate(case, points[:, np.nanargmin(margins)].copy())]
        of_outputs = np.zeros_like(values[-1])
        is_free = (np.arange(STARTS) % 4 == 0) | (atom_margins[aims, np.arange(STARTS)] <= 0)
        deciding = np.where(is_free, np.abs(atom_margins - margins).argmin(axis=0), aims)
        of_outputs[forms[deciding], np.arange(STARTS)] = 1.0
        gradient = execution.gradient(values, of_outputs, softness).astype(float)
        gradient = np.where(gradient.any(axis=0), gradient, random.normal(size=gradient.shape))  # off a plateau
        corners = ball.centre[:, None] - np.sign(gradient) * inner.knapsack(gradient, rows)[1]
        points += (corners - points) * np.maximum(2 / (step + 2), random.random(STARTS) < 0.1)
    return []


def _reads_bounds(query: Query, t: Indices) -> Flags:
    """For each form. These state the ball, which the steps keep to by themselves."""
    last, reach = query.network.nodes[-1], np.zeros(len(query.free))
    assert isinstance(last, Affine)
    reach[t] = 1.0
    return sum((absolute(term.weights) @ reach for term in last.terms if term.source == 0), np.zeros(last.size)) > 0
