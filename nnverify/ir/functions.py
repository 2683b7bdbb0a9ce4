"""The functions of one variable, other than ReLU, that a network may apply, and what is known of their shapes.

Each formula takes arrays, or single numbers in a kernel. `function` and `exponent` are always single.
"""

import math
from enum import IntEnum, auto
from typing import Any

import numpy as np

from nnverify.ir.rounding import TINY
from nnverify.native.either import anywhere, erf, erfc, select
from nnverify.native.marks import compiled

ACCURACY = 2.0**-40
"""The relative error allowed for `value` and `derivative` in float64, the mathematics library's included."""

_FAR = 2.0**20  # beyond it, a multiple of π is not known well enough to place a wave's pieces
_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)
_SILU_INFLECTION = 2.3993572805154677
_GELU_TROUGH, _SILU_TROUGH = -0.7517915246935645, -1.2784645427610738


class Function(IntEnum):
    SIGMOID = auto()
    TANH = auto()
    ERF = auto()
    GELU = auto()  # z·Φ(z)
    SILU = auto()  # z·sigmoid(z)
    SOFTPLUS = auto()
    EXP = auto()
    LOG = auto()
    POWER = auto()  # z to the node's exponent: squares, roots and reciprocals too
    SIN = auto()
    COS = auto()
    STEP = auto()  # 1 where z ≥ 0, else 0
    SIGN = auto()
    FLOOR = auto()


@compiled
def value(function: int, exponent: float, z: Any) -> Any:
    if function == Function.SIGMOID:
        return _sigmoid(z)
    if function == Function.TANH:
        return np.tanh(z)
    if function == Function.ERF:
        return erf(z)
    if function == Function.GELU:
        return z * (0.5 * erfc(-z / _ROOT_2))
    if function == Function.SILU:
        return z * _sigmoid(z)
    if function == Function.SOFTPLUS:
        return np.maximum(z, 0.0) + np.log1p(np.exp(-abs(z)))
    if function == Function.EXP:
        return np.exp(z)
    if function == Function.LOG:
        return np.log(z)
    if function == Function.POWER:
        return power(z, exponent)
    if function == Function.SIN:
        return np.sin(z)
    if function == Function.COS:
        return np.cos(z)
    if function == Function.STEP:
        return np.sign(np.sign(z) + 1.0)
    return np.sign(z) if function == Function.SIGN else np.floor(z)


@compiled
def derivative(function: int, exponent: float, z: Any) -> Any:
    """That of a staircase is 0."""
    if function == Function.SIGMOID:
        return _sigmoid_slope(z)
    if function == Function.TANH:
        return 4.0 * _sigmoid_slope(2.0 * z)
    if function == Function.ERF:
        return 2.0 / _ROOT_PI * np.exp(-z * z)
    if function == Function.GELU:
        return 0.5 * erfc(-z / _ROOT_2) + z * np.exp(-0.5 * z * z) / (_ROOT_2 * _ROOT_PI)
    if function == Function.SILU:
        return _sigmoid(z) + z * _sigmoid_slope(z)
    if function == Function.SOFTPLUS:
        return _sigmoid(z)
    if function == Function.EXP:
        return np.exp(z)
    if function == Function.LOG:
        return power(z, -1.0)
    if function == Function.POWER and exponent != 0:
        return exponent * power(z, exponent - 1.0)
    if function == Function.SIN:
        return np.cos(z)
    return -np.sin(z) if function == Function.COS else 0.0 * np.sign(z)


@compiled
def _sigmoid(z: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-z))


@compiled
def _sigmoid_slope(z: Any) -> Any:
    small = np.exp(-abs(z))
    return small / ((1.0 + small) * (1.0 + small))


@compiled
def power(z: Any, exponent: float) -> Any:
    """The common exponents are much faster without the library."""
    if exponent == 1:
        return 1.0 * z
    if exponent == 2:
        return z * z
    if exponent == 3:
        return z * z * z
    if exponent == -1:
        return np.divide(1.0, z)
    return np.sqrt(z) if exponent == 0.5 else np.power(z, exponent)


@compiled
def is_staircase(function: int) -> bool:
    return function >= Function.STEP


@compiled
def is_wave(function: int) -> bool:
    return Function.SIN <= function <= Function.COS


@compiled
def has_trough(function: int) -> bool:
    return Function.GELU <= function <= Function.SILU


@compiled
def is_defined(function: int, exponent: float, lower: Any, upper: Any) -> Any:
    """On the whole range. A range with neither end stands for a value that may itself be undefined."""
    has_end = (lower > -np.inf) | (upper < np.inf)
    if function == Function.LOG:
        return has_end & (lower > 0)
    if function != Function.POWER:
        return has_end
    if exponent == np.floor(exponent) and abs(exponent) < 2.0**52:
        return has_end & ((exponent >= 0) | (lower > 0) | (upper < 0))
    return has_end & ((lower > 0) | (lower == 0) & (exponent > 0))


@compiled
def inflections(function: int, lower: Any, upper: Any) -> tuple[Any, Any, Any]:
    """Two cuts that leave three pieces of the range, each convex or concave, and whether two are enough."""
    zero = 0.0 * np.sign(lower)
    if is_wave(function):
        phase = 0.0 if function == Function.SIN else 0.5
        turn = np.floor(lower / np.pi - phase) + phase
        is_enough = (upper <= (turn + 3.0) * np.pi) & (abs(lower) < _FAR)
        return (turn + 1.0) * np.pi, (turn + 2.0) * np.pi, is_enough
    reach = _ROOT_2 if function == Function.GELU else _SILU_INFLECTION if function == Function.SILU else 0.0
    return zero - reach, zero + reach, zero == 0


@compiled
def value_range(function: int, exponent: float, lower: Any, upper: Any) -> tuple[Any, Any]:
    """Encloses the function's values. It has neither end where the function may be undefined."""
    first, last = value(function, exponent, lower), value(function, exponent, upper)
    least, most = np.minimum(first, last), np.maximum(first, last)
    if is_wave(function):
        peak = 0.25 if function == Function.SIN else 0.0
        least = select(_may_pass(peak + 0.5, lower, upper), -1.0, least)
        most = select(_may_pass(peak, lower, upper), 1.0, most)
    elif has_trough(function) or function == Function.POWER:
        turn = _GELU_TROUGH if function == Function.GELU else _SILU_TROUGH if function == Function.SILU else 0.0
        least = np.minimum(least, value(function, exponent, clamp(turn, lower, upper)))
    if not is_staircase(function):
        # A power's sign is exact, so that the root of a square is defined.
        lowered, raised = least - value_error(least), most + value_error(most)
        keeps_sign = (function == Function.POWER) & (least >= 0) & ((lower >= 0) | (exponent % 2 == 0))
        least, most = select(keeps_sign, np.fmax(lowered, 0.0), lowered), raised
    floor, ceiling = _limits(function)
    defined = is_defined(function, exponent, lower, upper)
    return select(defined, np.fmax(least, floor), -np.inf), select(defined, np.fmin(most, ceiling), np.inf)


@compiled
def _limits(function: int) -> tuple[float, float]:
    if function == Function.SIGMOID:
        return 0.0, 1.0
    if Function.TANH <= function <= Function.ERF or is_wave(function):
        return -1.0, 1.0
    if Function.SOFTPLUS <= function <= Function.EXP:
        return 0.0, np.inf
    return (-0.28 if has_trough(function) else -np.inf), np.inf


@compiled
def _may_pass(phase: float, lower: Any, upper: Any) -> Any:
    """Whether the range holds some 2π(n + phase). A crest that rounding hides is within `value_error` of an end."""
    passes = np.floor(upper / (2 * np.pi) - phase) > np.floor(lower / (2 * np.pi) - phase)
    return passes | (lower < upper) & (np.maximum(-lower, upper) >= _FAR)


@compiled
def value_error(computed: Any) -> Any:
    return ACCURACY * abs(computed) + TINY


@compiled
def clamp(z: Any, lower: Any, upper: Any) -> Any:
    """A NaN becomes the lower end."""
    return np.fmin(np.fmax(z, lower), upper)


@compiled
def times(a: Any, b: Any) -> Any:
    """The product, where 0 times an infinite end is 0."""
    product = a * b
    return select((a == 0) | (b == 0), 0.0, product) if anywhere(np.isnan(product)) else product
