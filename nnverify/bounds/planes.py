"""What a set of planes says about a box. Each row (a, c) of a table is the constraint a·x + c ≤ 0."""

import math
from typing import NamedTuple

import numpy as np

from nnverify.ir.rounding import TINY, above, below, own_gamma
from nnverify.native.arrays import Flags, Indices, Table, Vector
from nnverify.native.marks import compiled
from nnverify.native.rows import exchange

_MAX_PIVOTS = 48


class Minimax(NamedTuple):
    """The dictionary of a small LP. Variables below the number of inputs are inputs; the rest are slacks."""

    rows: Table  # each basic variable, then the objective, over the nonbasic ones and 1
    basic: Indices
    nonbasic: Indices
    flipped: Flags  # whether an input is measured down from its upper end

    @staticmethod
    def allocate(planes: int, inputs: int) -> "Minimax":
        basic, nonbasic = np.zeros(planes, np.int64), np.zeros(inputs + 1, np.int64)
        return Minimax(np.zeros((planes + 1, inputs + 2)), basic, nonbasic, np.zeros(inputs, bool))


class Bundle(NamedTuple):
    """First the cuts, which every point of interest meets. Then planes below a function that is to be bounded."""

    planes: Table
    cuts: Indices  # one number: how many there are
    weights: Vector
    point: Vector
    lp: Minimax

    @staticmethod
    def allocate(planes: int, inputs: int) -> "Bundle":
        table, lp = np.zeros((planes + 1, inputs + 1)), Minimax.allocate(planes, inputs)
        return Bundle(table, np.zeros(1, np.int64), np.zeros(planes), np.zeros(inputs), lp)


@compiled
def best_combination(bundle: Bundle, count: int, lower: Vector, upper: Vector) -> float:
    """Append the best weighted sum of the first `count` planes, and return its lower bound over the box."""
    minimax(bundle.planes, bundle.cuts[0], count, lower, upper, bundle.lp, bundle.weights, bundle.point)
    combine(bundle.planes, count, bundle.weights, lower, upper, bundle.planes[count])
    bound = lower_bound(bundle.planes[count], lower, upper)
    return -math.inf if math.isnan(bound) else bound


@compiled
def constrained_minimum(bundle: Bundle, lower: Vector, upper: Vector) -> float:
    """A lower bound on the plane that follows the cuts, over the points of the box that meet them."""
    cuts = bundle.cuts[0]
    minimax(bundle.planes, cuts, cuts + 1, lower, upper, bundle.lp, bundle.weights, bundle.point)
    bundle.weights[cuts] = 1.0
    combine(bundle.planes, cuts + 1, bundle.weights, lower, upper, bundle.planes[cuts + 1])
    return lower_bound(bundle.planes[cuts + 1], lower, upper)


@compiled
def lower_bound(plane: Vector, lower: Vector, upper: Vector) -> float:
    """Of a·x + c over the box, rounded down. An overflow gives NaN."""
    inputs = len(plane) - 1
    total, size = plane[inputs], abs(plane[inputs])
    for i in range(inputs):
        product = plane[i] * (lower[i] if plane[i] > 0 else upper[i])
        total, size = total + product, size + abs(product)
    return below(total - own_gamma(inputs + 1) * size)


@compiled
def clip(plane: Vector, lower: Vector, upper: Vector) -> bool:
    """Shrink the box around its points that meet the constraint. False if it has none.

    From the corner where the plane is least, x_i can move by at most −least/|a_i|.
    """
    least = lower_bound(plane, lower, upper)
    if least > 0:
        return False
    for i in range(len(plane) - 1):
        if abs(plane[i]) * (upper[i] - lower[i]) > -least:
            reach = above(-least / abs(plane[i]))
            if plane[i] > 0:
                upper[i] = min(upper[i], above(lower[i] + reach))
            else:
                lower[i] = max(lower[i], below(upper[i] - reach))
    return True


@compiled
def combine(planes: Table, count: int, weights: Vector, lower: Vector, upper: Vector, result: Vector) -> None:
    """The planes' sum with weights ≥ 0, lowered to cover its own rounding on the box."""
    inputs, size, widest = len(result) - 1, 0.0, 1.0
    for i in range(inputs + 1):
        extent = max(-lower[i], upper[i]) if i < inputs else 1.0
        result[i], widest = 0.0, max(widest, extent)
        for plane in range(count):
            if weights[plane] > 0:
                result[i] += weights[plane] * planes[plane, i]
                size += abs(weights[plane] * planes[plane, i]) * extent
    result[inputs] = below(result[inputs] - own_gamma(count + inputs) * size - TINY * widest)


@compiled
def minimax(
    planes: Table, cuts: int, count: int, lower: Vector, upper: Vector, lp: Minimax, weights: Vector, point: Vector
) -> None:
    """The point of the box that meets the cuts and has the lowest highest plane, and the dual weights.

    Dual simplex. Nothing rests on its accuracy: `combine` is sound for any weights.
    """
    inputs = len(point)
    _start(planes, cuts, count, lower, upper, lp)
    for _ in range(_MAX_PIVOTS):
        row = _most_violated(lp, count, inputs)
        column = _entering(lp, count, inputs, row) if row >= 0 else -1
        if column < 0:
            break
        exchange(lp.rows, count + 1, row, column)
        lp.basic[row], lp.nonbasic[column] = lp.nonbasic[column], lp.basic[row]
    for plane in range(count):
        weights[plane] = 0.0
    for column in range(inputs + 1):
        if lp.nonbasic[column] >= inputs:
            weights[lp.nonbasic[column] - inputs] = max(lp.rows[count, column], 0.0)
    for i in range(inputs):
        point[i] = upper[i] if lp.flipped[i] else lower[i]
    for row in range(count):
        i, share = lp.basic[row], lp.rows[row, inputs + 1]
        if 0 <= i < inputs and share > 0:
            point[i] += min(share, 1.0) * (lower[i] - upper[i] if lp.flipped[i] else upper[i] - lower[i])


@compiled
def _start(planes: Table, cuts: int, count: int, lower: Vector, upper: Vector, lp: Minimax) -> None:
    """Minimise t, with slacks t − plane ≥ 0 and inputs scaled to [0, 1], from the best plane's least corner."""
    inputs, best, highest = len(lp.flipped), cuts, -math.inf
    for plane in range(cuts, count):
        least = lower_bound(planes[plane], lower, upper)
        if least > highest:
            best, highest = plane, least
    objective = lp.rows[count]
    objective[inputs], objective[inputs + 1], lp.nonbasic[inputs] = 1.0, highest, inputs + best
    for i in range(inputs):
        lp.flipped[i], lp.nonbasic[i] = planes[best, i] < 0, i
        objective[i] = abs(planes[best, i]) * (upper[i] - lower[i])
    for plane in range(count):
        height = 0.0 if plane < cuts else 1.0  # a cut's slack is 0 − plane
        row, gap = lp.rows[plane], height * planes[best, inputs] - planes[plane, inputs]
        for i in range(inputs):
            difference = height * planes[best, i] - planes[plane, i]
            row[i] = difference * (lower[i] - upper[i] if lp.flipped[i] else upper[i] - lower[i])
            gap += difference * (upper[i] if lp.flipped[i] else lower[i])
        row[inputs], row[inputs + 1], lp.basic[plane] = height, gap, inputs + plane
    lp.basic[best] = -1


@compiled
def _most_violated(lp: Minimax, count: int, inputs: int) -> int:
    """A row whose variable is below 0, or -1. An input above 1 comes first, and is flipped to be so."""
    worst, least = -1, 0.0
    for row in range(count):
        variable, value = lp.basic[row], lp.rows[row, inputs + 1]
        if 0 <= variable < inputs and value > 1:
            lp.flipped[variable] = not lp.flipped[variable]
            for column in range(inputs + 2):
                lp.rows[row, column] = -lp.rows[row, column]
            lp.rows[row, inputs + 1] += 1.0
            return row
        if variable >= 0 and value < least:
            worst, least = row, value
    return worst


@compiled
def _entering(lp: Minimax, count: int, inputs: int, row: int) -> int:
    """The ratio test: the column that raises the row at the least cost, or -1."""
    best, cheapest = -1, math.inf
    for column in range(inputs + 1):
        if lp.rows[row, column] > 0 and lp.rows[count, column] < cheapest * lp.rows[row, column]:
            best, cheapest = column, lp.rows[count, column] / lp.rows[row, column]
    return best
