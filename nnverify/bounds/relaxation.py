"""Relaxations of nonlinear nodes. NumPy and the kernels share the compiled formulas, on arrays or single numbers."""

from typing import Any, NamedTuple

import numpy as np

from nnverify.bounds.curves import intercepts, slopes
from nnverify.ir.interval import Ranges
from nnverify.ir.network import Elementwise, Nonlinear, Product, Relu
from nnverify.ir.rounding import TINY, Numbers, own_gamma
from nnverify.native.arrays import Vector
from nnverify.native.either import select
from nnverify.native.marks import compiled

__all__ = ["Plane", "Relaxation", "intercepts", "pass_gamma", "product_intercepts", "relax", "relax_relu", "row_slack"]


class Plane(NamedTuple):
    """Σ slope·source + offset, elementwise."""

    slopes: tuple[Vector, ...]
    offset: Vector


class Relaxation(NamedTuple):
    """A neuron with no finite plane on one side has slopes of 0 there, and an infinite offset."""

    lower: Plane
    upper: Plane


def relax(node: Nonlinear, ranges: Ranges, gamma: float) -> Relaxation:
    """Planes around the node over its sources' ranges, with each offset moved outwards by γ times its size."""
    if isinstance(node, Relu):
        low, high, most = relax_relu(*ranges[node.source], gamma)
        return Relaxation(_plane((low,), 0.0 * most, -np.inf), _plane((high,), most, np.inf))
    if isinstance(node, Elementwise):
        low, least, high, most = relax_curve(node.function, node.exponent, *ranges[node.source], gamma)
        return Relaxation(Plane((low,), least), Plane((high,), most))
    if isinstance(node, Product):
        # The plane through the middle is the mean of McCormick's two on either side, and errs half as far.
        left, right = ranges[node.left], ranges[node.right]
        middles = right.lower / 2 + right.upper / 2, left.lower / 2 + left.upper / 2
        least, most = outwards(*product_intercepts(*left, *right, *middles), gamma)
        return Relaxation(_plane(middles, least, -np.inf), _plane(middles, most, np.inf))
    return Relaxation(Plane((), np.full(node.size, -np.inf)), Plane((), np.full(node.size, np.inf)))


def _plane(slopes: tuple[Vector, ...], offset: Vector, infinity: float) -> Plane:
    is_finite = np.isfinite(offset)
    return Plane(tuple(np.where(is_finite, slope, 0.0) for slope in slopes), np.where(is_finite, offset, infinity))


@compiled
def pass_gamma(variables: int) -> float:
    """Covers the longest sum of a backward pass, its constant, which takes three terms from each variable."""
    return own_gamma(4 * variables + 16)


@compiled
def row_slack(error: Numbers, size: Numbers, gamma: float) -> Numbers:
    """What a backward pass pays for a row, for each unit of the row's multiplier.

    `error` bounds how far the true value is from the row's. `size` is Σ|weight·source| + |bias|: the
    multipliers that the pass hands down are rounded, and γ times that covers it.
    """
    return error + gamma * (size + error) + TINY


@compiled
def relax_relu(lower: Any, upper: Any, gamma: float) -> tuple[Any, Any, Any]:
    """(α, a, t) with αz ≤ max(z, 0) ≤ az + t for lower ≤ z ≤ upper. Exact for a stable neuron.

    The upper line is the chord; the lower is 0 or z, whichever leaves less area (Singh et al., POPL 2019).
    The intercept is taken at both ends and raised by γ, so it holds however the slope was rounded.
    """
    low, high = np.minimum(lower, 0.0), np.maximum(upper, 0.0)
    slope = high / (high - low + (high == low))
    intercept = np.maximum(-slope * low, (1.0 - slope) * high) * (1.0 + gamma)
    return 1.0 * (high > -low), slope, intercept + TINY * ((low < 0) & (high > 0))


@compiled
def relax_curve(function: int, exponent: float, lower: Any, upper: Any, gamma: float) -> tuple[Any, Any, Any, Any]:
    """(a, s, b, t) with az + s ≤ f(z) ≤ bz + t for lower ≤ z ≤ upper."""
    low, high = slopes(function, exponent, lower, upper)
    least, _ = intercepts(function, exponent, lower, upper, low)
    _, most = intercepts(function, exponent, lower, upper, high)
    least, most = outwards(least, most, gamma)
    return select(least > -np.inf, low, 0.0), least, select(most < np.inf, high, 0.0), most


@compiled
def product_intercepts(
    left_lower: Any, left_upper: Any, right_lower: Any, right_upper: Any, left_slope: Any, right_slope: Any
) -> tuple[Any, Any]:
    """Bounds on xy − ax − by over a box, for any slopes a and b. Infinite where there are none, and never NaN.

    It is (x − b)(y − a) − ab, and a product is extreme at the corners.
    """
    x0, x1 = left_lower - right_slope, left_upper - right_slope
    y0, y1 = right_lower - left_slope, right_upper - left_slope
    least = np.minimum(np.minimum(x0 * y0, x0 * y1), np.minimum(x1 * y0, x1 * y1))
    most = np.maximum(np.maximum(x0 * y0, x0 * y1), np.maximum(x1 * y0, x1 * y1))
    shift = left_slope * right_slope
    error = own_gamma(5) * (np.maximum(-least, most) + abs(shift)) + TINY
    return np.fmax(least - shift - error, -np.inf), np.fmin(most - shift + error, np.inf)


@compiled
def outwards(least: Any, most: Any, gamma: float) -> tuple[Any, Any]:
    """Pays for the rounding of a backward pass's constant."""
    return np.fmax(least - gamma * abs(least), -np.inf), np.fmin(most + gamma * abs(most), np.inf)
