"""The bound that a choice of multipliers proves, with rounding accounted for."""

import numpy as np

from nnverify.bounds.dual.ascent import Optimum
from nnverify.bounds.dual.scaled import Dual
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import TINY, below, own_gamma
from nnverify.native.arrays import Table, Vector

_KEPT_BITS = np.int64(-(2**29))  # of a double: as many as a float32 has, since a proof stores no more


def multipliers(dual: Dual, optimum: Optimum) -> Table:
    """μ in the rows' own units, with a column for each subproblem."""
    mu, aimed = optimum.mu / dual.scale[: len(optimum.mu), None], np.flatnonzero(optimum.batch.goal)
    mu[:, aimed] *= dual.scale[np.abs(optimum.batch.goal[aimed]) - 1]
    mu.view(np.int64)[:] &= _KEPT_BITS
    return mu


def certify(dual: Dual, optimum: Optimum) -> Vector:
    """At most each column's goal, on all points within its ranges; with no goal, 0 stands for it. It may be NaN.

    The goal ±z_r is Σ μ·(W·(x, h) + b − z) ± z_r, up to the rows' slack, whatever μ is.
    """
    reduced, batch, rows = dual.reduced, optimum.batch, slice(len(optimum.mu))
    aimed = np.flatnonzero(batch.goal)
    goal = np.abs(batch.goal[aimed]) - 1
    mu = multipliers(dual, optimum)
    lam, ranges = np.zeros((len(optimum.lam), batch.width)), Interval(batch.lower, batch.upper)
    stages = [stage for stage in reduced.stages if stage.rows.stop <= rows.stop]
    for own, columns, weights in (strip for stage in stages for strip in stage.strips):
        lam[columns] += weights.T @ mu[own]
    of_x, of_h = np.split(lam, [reduced.inputs])
    total = reduced.bias[rows] @ mu + reduced.box.lower @ np.maximum(of_x, 0) + reduced.box.upper @ np.minimum(of_x, 0)

    gamma = own_gamma(3 * (len(lam) + len(mu)))
    sizes = dual.size[rows] + reduced.ranges.magnitude[rows]
    paid = (reduced.slack[rows] + gamma * sizes) @ np.abs(mu) + TINY * max(1.0, sizes.max(), *reduced.box.magnitude)
    paid[aimed] += gamma * sizes[goal]
    mu[goal, aimed] -= np.sign(batch.goal[aimed])
    for stage in dual.stages_of(batch):
        terms = stage.lines.least(stage.frame.node, ranges.part(stage.rows), of_h[stage.rows], mu[stage.rows])
        total += terms.sum(axis=0)
        paid += gamma * np.abs(terms).sum(axis=0)
    return below(total - paid * (1 + gamma))
