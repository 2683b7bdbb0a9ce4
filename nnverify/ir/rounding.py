"""The model of floating-point error.

A sum of products that takes n roundings, in any order and fused or not, is off by at most
γₙ·Σ|products| + n·η, where γₙ = nu/(1 − nu), u is the unit roundoff and η covers underflow.

Reference: Higham, Accuracy and Stability of Numerical Algorithms, chapter 3.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from nnverify.native.arrays import Floats
from nnverify.native.marks import compiled

Numbers = TypeVar("Numbers", float, Floats)

UNIT = 2.0**-53
"""The unit roundoff of our own arithmetic."""

TINY = 2.0**-1000
"""Covers the underflow of all our operations on one problem: each loses at most 2⁻¹⁰⁷⁵."""


class Precision(NamedTuple):
    """How a model's operations round when it is executed."""

    unit: float
    underflow: float
    largest: float

    def gamma(self, roundings: int) -> float:
        """γₙ, rounded up."""
        spent = roundings * self.unit
        return spent / (1 - spent) * (1 + 4 * UNIT) if spent < 1 else np.inf


REAL = Precision(0.0, 0.0, np.inf)
FLOAT32 = Precision(2.0**-24, 2.0**-126, float(np.finfo(np.float32).max))
FLOAT16 = Precision(2.0**-11, 2.0**-24, float(np.finfo(np.float16).max))


@compiled
def own_gamma(roundings: int) -> float:
    """Over twice γₙ in our own arithmetic. The excess pays for the rounding of the error bound itself."""
    return 2.0 * (roundings + 4) * UNIT


@compiled
def above(value: Numbers) -> Numbers:
    """At least the exact result of the one operation that gave `value`."""
    return value + (4.0 * UNIT * abs(value) + TINY)


@compiled
def below(value: Numbers) -> Numbers:
    """At most the exact result of the one operation that gave `value`."""
    return value - (4.0 * UNIT * abs(value) + TINY)
