"""Intervals, and the range of each node over them: the meaning of the IR, rounding included."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.functions import times, value_range
from nnverify.ir.matrix import absolute, entrywise
from nnverify.ir.network import Affine, Elementwise, Nonlinear, Product, Relu
from nnverify.ir.rounding import TINY, Precision, above, below, own_gamma
from nnverify.native.arrays import Flags, Floats
from nnverify.native.either import select
from nnverify.native.marks import compiled


class Interval(NamedTuple):
    """Elementwise. The ends may be infinite, but are never NaN."""

    lower: Floats
    upper: Floats

    @property
    def magnitude(self) -> Floats:
        return np.maximum(-self.lower, self.upper)

    def part(self, index: Any) -> "Interval":
        return Interval(self.lower[index], self.upper[index])

    def rectified(self) -> "Interval":
        return Interval(np.maximum(self.lower, 0.0), np.maximum(self.upper, 0.0))

    def __and__(self, other: "Interval") -> "Interval":
        """The intersection. A NaN in `other` says nothing."""
        return Interval(np.fmax(self.lower, other.lower), np.fmin(self.upper, other.upper))


def is_unstable(z: Interval) -> Flags:
    return (z.lower < 0) & (z.upper > 0)


Ranges = Sequence[Interval] | Mapping[int, Interval]
"""The range of each node, by its index."""


def node_range(node: Affine | Nonlinear, ranges: Ranges, precision: Precision) -> Interval:
    """Encloses the node's value.

    A value that may be undefined, and so NaN when executed, has a range with neither end. Each node passes that on,
    so that nothing is proved of what depends on it: not even that its sigmoid is at most 1.
    """
    if isinstance(node, Affine):
        return affine_range(node, ranges, precision)
    if isinstance(node, Relu):
        source = ranges[node.source]
        lower, upper = source.rectified()
        is_endless = np.isinf(source.lower) & np.isinf(upper)
        if is_endless.any() and not _reads_unbounded_input(ranges):  # which is defined, with no ends
            lower = np.where(is_endless, -np.inf, lower)
        return Interval(lower, upper)
    if isinstance(node, Elementwise):
        return Interval(*value_range(node.function, node.exponent, *ranges[node.source]))
    if isinstance(node, Product):
        return Interval(*product_range(*ranges[node.left], *ranges[node.right]))
    return Interval(np.full(node.size, -np.inf), np.full(node.size, np.inf))


def _reads_unbounded_input(ranges: Ranges) -> bool:
    is_of_constants = isinstance(ranges, Mapping) and 0 not in ranges
    return not is_of_constants and not np.isfinite(ranges[0]).all()


@compiled
def product_range(left_lower: Any, left_upper: Any, right_lower: Any, right_upper: Any) -> tuple[Any, Any]:
    a, b = times(left_lower, right_lower), times(left_lower, right_upper)
    c, d = times(left_upper, right_lower), times(left_upper, right_upper)
    least = np.fmax(below(np.minimum(np.minimum(a, b), np.minimum(c, d))), -np.inf)
    most = np.fmin(above(np.maximum(np.maximum(a, b), np.maximum(c, d))), np.inf)
    least = select((left_lower >= 0) & (right_lower >= 0), np.maximum(least, 0.0), least)
    is_endless = (np.minimum(-left_lower, left_upper) == np.inf) | (np.minimum(-right_lower, right_upper) == np.inf)
    return select(is_endless, -np.inf, least), select(is_endless, np.inf, most)


def affine_range(node: Affine, ranges: Ranges, precision: Precision) -> Interval:
    """Encloses the node's exact value, and its value when executed in `precision` without overflow."""
    gamma = precision.gamma(node.roundings)
    centre, radius, size = node.bias, node.bias_error, np.abs(node.bias)
    fan_in = len(node.terms)
    for source, weights, error in node.terms:
        lower, upper = (np.where(np.isfinite(end), end, 0.0) for end in ranges[source])
        extent, sizes = np.maximum(np.abs(lower), np.abs(upper)), absolute(weights)
        centre = centre + weights @ (lower / 2 + upper / 2)
        radius = radius + sizes @ (upper / 2 - lower / 2 + TINY)
        size = size + sizes @ extent
        if error is not None:
            radius, size = radius + error @ extent, size + error @ extent
        fan_in += 2 * weights.shape[1]
    execution = gamma * (size + node.bias_error) + node.absolute_error(precision)
    radius = radius + execution + own_gamma(fan_in) * (size + node.bias_error + execution) + TINY
    lower, upper = np.fmax(centre - radius, -np.inf), np.fmin(centre + radius, np.inf)
    if not all(np.isfinite(ranges[term.source].magnitude).all() for term in node.terms):
        falls, rises = _reached(node, ranges, np.finfo(np.float64).max)
        if gamma > 0 or any(term.error is not None for term in node.terms):
            falls = rises = falls | rises  # a relative error in an unbounded product is unbounded
        lower, upper = np.where(falls, -np.inf, lower), np.where(rises, np.inf, upper)
    return Interval(lower, upper)


def sign_range(node: Affine, ranges: Ranges) -> Interval:
    """Rounding keeps signs, so a sum of products that are all at least 0 is at least 0, with no slack."""
    falls, rises = _reached(node, ranges, 0.0)
    falls |= ~(node.bias >= node.bias_error) | (node.noise > 0)
    rises |= ~(node.bias <= -node.bias_error) | (node.noise > 0)
    return Interval(np.where(falls, -np.inf, 0.0), np.where(rises, np.inf, 0.0))


def _reached(node: Affine, ranges: Ranges, limit: float) -> tuple[Any, Any]:
    """The rows that a source beyond ±limit may pull down, and those that it may push up."""
    falls, rises = np.zeros(node.size), np.zeros(node.size)
    for source, weights, error in node.terms:
        low, high = 1.0 * (ranges[source].lower < -limit), 1.0 * (ranges[source].upper > limit)
        signed = (weights, weights * -1.0) if error is None else (weights + error, weights * -1.0 + error)
        positive, negative = (entrywise(lambda values: 1.0 * ~(values <= 0), part) for part in signed)
        falls += positive @ low + negative @ high
        rises += positive @ high + negative @ low
    return falls > 0, rises > 0
