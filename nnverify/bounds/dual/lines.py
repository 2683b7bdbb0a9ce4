"""The lines of one stage in the dual ascent, as functions of its parameters: a class for each kind of stage.

Arrays have a row for each row of the stage and a column for each subproblem. All but `least` work in scaled units.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnverify.ir.interval import Interval, is_unstable
from nnverify.ir.network import Relu
from nnverify.native.arrays import Floats

Singles = NDArray[Any]

FAR = np.float32(1e30)  # no limit, but finite so that 0 times it is 0


class Frame(NamedTuple):
    """z = shift + scale·(scaled z), and likewise for the value h."""

    node: Any
    lower: Floats  # at the root
    upper: Floats
    shift: Floats
    scale: Floats
    h_shift: Floats
    h_scale: Floats
    memo: dict[str, Any]

    def scaled(self, z: Floats) -> Singles:
        return ((z - self.shift) / self.scale).astype(np.float32)


class Lines(ABC):
    PARAMETERS = 1  # for each row
    WORK = 8  # nanoseconds a step, for each row

    floor: Any = 0.0
    ceiling: Any = 1.0
    is_multiplier: Any = 0.0
    """1 for a parameter that is a β, whose scale is that of λ, and 0 for an α."""

    @abstractmethod
    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        """The parameters are changed in place between passes."""

    @abstractmethod
    def backward(self, lam: Singles, mu: Singles) -> Singles:
        """Write μ, and return the sum of the neurons' least terms."""

    @abstractmethod
    def forward(self, z: Singles, h: Singles, gradient: Singles) -> None:
        """Write h, by the lines of the last backward pass, and the gradient in the parameters."""

    @abstractmethod
    def loss(self, lam: Singles) -> Singles:
        """What each row's relaxation may cost the bound."""

    @staticmethod
    @abstractmethod
    def defaults(z: Interval) -> Floats: ...

    @staticmethod
    @abstractmethod
    def least(node: Any, z: Interval, lam: Floats, mu: Floats) -> Floats:
        """The least λ·f(z) − μz over the range, off by at most a few roundings of |λ·f(z)| + |μz|."""


class ReluLines(Lines):
    """A neuron needs α while its phase is open, and β once it is fixed, so one parameter serves as both."""

    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        self._parameters, self._active = parameters, (z.lower >= 0).astype(np.float32)
        self._open = is_unstable(z).astype(np.float32)
        self.is_multiplier = 1 - self._open
        self._sign, self.ceiling = 2 * self._active - self.is_multiplier, self._open + self.is_multiplier * FAR
        lower, upper = (end.astype(np.float32) * self._open for end in (z.lower / frame.scale, z.upper / frame.scale))
        self._chord = upper / (upper - lower + 1e-30) + self._active
        self._intercept = -lower * self._chord

    def backward(self, lam: Singles, mu: Singles) -> Singles:
        self._negative = np.minimum(lam, 0)
        positive = lam - self._negative
        self._effect = positive * self._open - self._sign  # of the parameter on μ
        np.multiply(self._parameters, self._effect, out=mu)
        mu += positive * self._active
        mu += self._negative * self._chord
        return column_sums(self._negative, self._intercept)

    def forward(self, z: Singles, h: Singles, gradient: Singles) -> None:
        np.multiply(self._parameters * self._open + self._active, z, out=h)
        h += (self._chord * z + self._intercept - h) * (self._negative < 0)
        np.multiply(z, self._effect, out=gradient)

    def loss(self, lam: Singles) -> Singles:
        """With λ > 0 the relaxation is exact at its best α, so such a neuron is split only after all others."""
        return (np.maximum(-lam, 0) + 1e-3 * np.abs(lam)) * self._intercept + 1e-30 * self._open

    @staticmethod
    def defaults(z: Interval) -> Floats:
        return ((z.upper > -z.lower) & (z.lower < 0)).astype(float)

    @staticmethod
    def least(node: Relu, z: Interval, lam: Floats, mu: Floats) -> Floats:
        """At an end of the range, or at 0."""
        ends = [lam * np.maximum(end, 0.0) - mu * end for end in z]
        terms = np.minimum(*ends)
        return np.minimum(terms, terms * ~is_unstable(z))


class Constraints(Lines):
    """Rows that must not exceed their upper ends. The parameters are their multipliers."""

    WORK = 4
    is_multiplier = 1.0

    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        self._parameters, self._is_limited = parameters, (z.upper < np.inf).astype(np.float32)
        self._limits = scaled_limits(frame, z.upper)
        self.ceiling = self._is_limited * FAR

    def backward(self, lam: Singles, mu: Singles) -> Singles:
        mu[:] = self._parameters
        return -column_sums(mu, self._limits)

    def forward(self, z: Singles, h: Singles, gradient: Singles) -> None:
        np.multiply(z - self._limits, self._is_limited, out=gradient)

    def loss(self, lam: Singles) -> Singles:
        return lam

    @staticmethod
    def defaults(z: Interval) -> Floats:
        return np.zeros(z.lower.shape)

    @staticmethod
    def least(node: None, z: Interval, lam: Floats, mu: Floats) -> Floats:
        return np.where(mu > 0, -mu * z.upper, np.where(mu == 0, 0.0, -np.inf))


def scaled_limits(frame: Frame, upper: Floats) -> Singles:
    return frame.scaled(np.clip(upper, frame.lower - frame.scale, frame.upper + frame.scale))


def column_sums(a: Singles, b: Singles) -> Singles:
    return b[:, 0] @ a if b.shape[1] == 1 else np.einsum("ij,ij->j", a, b)
