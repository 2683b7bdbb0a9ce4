"""The inputs within a distance of a sample, as the model receives them, rounded so that none is left out.

A number that people write, such as 0.1 or 8/255, is known only to within a double's spacing. So each is an interval,
unless it is a float32 and thus taken as exact. Each operation rounds outwards, and only where it is not exact.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.formula import double_above
from nnverify.ir.interval import Interval
from nnverify.native.arrays import Vector


class Scale(NamedTuple):
    """Samples lie in the valid range, and the model receives (sample − mean) / std."""

    valid: tuple[float, float]
    mean: Vector
    std: Vector

    def applied(self, sample: Vector) -> Vector:
        return (sample - self.mean) / self.std

    def undone(self, inputs: Vector) -> Vector:
        return inputs * self.std + self.mean


def enclosing_box(sample: Vector, radius: float, scale: Scale) -> Interval:
    """Of all that is valid and within the radius in each value."""
    centre, reach = _meant(sample), _meant(radius).upper
    mean, std = _meant(scale.mean), _meant(scale.std)
    lower = np.maximum(_sum_below(centre.lower, -reach), _meant(scale.valid[0]).lower)
    upper = np.minimum(-_sum_below(-centre.upper, -reach), _meant(scale.valid[1]).upper)
    return Interval(
        _quotient_below(_sum_below(lower, -mean.upper), std) + 0.0,
        -_quotient_below(_sum_below(-upper, mean.lower), std) + 0.0,
    )


def enclosing_l1_radius(sample: Vector, radius: float, scale: Scale) -> float:
    """An r such that Σ std·|x − applied(sample)| ≤ r for every x within the radius in L1."""
    lower, upper = enclosing_box(sample, 0.0, scale)  # holds both the true centre and the rounded one
    drift = Fraction(float((upper - lower) @ scale.std)) * 2
    is_exact = (_meant(scale.std).lower == scale.std).all()
    return double_above(Fraction(float(_meant(radius).upper)) * (1 if is_exact else 1 + Fraction(1, 2**51)) + drift)


def _meant(value: Any) -> Interval:
    with np.errstate(over="ignore"):
        is_exact = np.asarray(value, np.float32).astype(np.float64) == value
    return Interval(*(np.where(is_exact, value, np.nextafter(value, end)) for end in (-np.inf, np.inf)))


def _sum_below(a: Any, b: Any) -> Vector:
    """Knuth's two-sum gives the rounding error exactly."""
    total = a + b
    part = total - a
    return np.where((a - (total - part)) + (b - part) >= 0, total, np.nextafter(total, -np.inf))


def _quotient_below(a: Vector, divisor: Interval) -> Vector:
    """The divisor is positive. Division by a power of two is exact, if multiplying undoes it."""
    b = np.where(a < 0, divisor.lower, divisor.upper)
    quotient = a / b
    is_exact = (a == 0) | (np.frexp(b)[0] == 0.5) & (quotient * b == a)
    return np.where(is_exact, quotient, np.nextafter(quotient, -np.inf))
