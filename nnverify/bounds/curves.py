"""Lines around any function of `ir.functions`, derived from its convex and concave pieces.

On such a piece a curve lies between its chord and any one of its tangents. So for any slope s, f(z) − s·z lies within
the values that the curve and one tangent take at the piece's two ends. That is tight for the tangent of slope s.
Each formula takes arrays, or single numbers in a kernel.
"""

from typing import Any

import numpy as np

from nnverify.ir.functions import (
    ACCURACY,
    Function,
    clamp,
    derivative,
    has_trough,
    inflections,
    is_defined,
    is_staircase,
    is_wave,
    power,
    times,
    value,
    value_error,
    value_range,
)
from nnverify.ir.rounding import TINY, above, below
from nnverify.native.either import anywhere, select
from nnverify.native.marks import compiled

_BISECTIONS = 12


@compiled
def intercepts(function: int, exponent: float, lower: Any, upper: Any, slope: Any) -> tuple[Any, Any]:
    """Bounds on f(z) − slope·z for lower ≤ z ≤ upper. Infinite where there are none, and never NaN."""
    first, last = _height(function, exponent, lower, lower, slope), _height(function, exponent, upper, upper, slope)
    found = _hull(first, last)
    if is_staircase(function):
        is_known = is_defined(function, exponent, lower, upper)
        found = _hull(found, _at_jumps(function, lower, upper, slope))
    else:
        cuts, is_known = _pieces(function, lower, upper)
        is_known = is_known & is_defined(function, exponent, lower, upper)
        for piece in range(3):
            start, end = cuts[piece], cuts[piece + 1]
            if anywhere(start < end):
                found = _hull(found, _along_tangent(function, exponent, start, end, slope))
                if anywhere((start < end) & (end < upper)):
                    found = _hull(found, _height(function, exponent, end, end, slope))
    least, most = select(is_known, found[0], np.nan), select(is_known, found[1], np.nan)
    if anywhere(np.isnan(least + most) | (slope == 0)):  # what the function's range alone gives
        floor, ceiling = value_range(function, exponent, lower, upper)
        left, right = times(slope, lower), times(slope, upper)
        least = np.fmax(least, select(slope == 0, floor, below(floor - above(np.maximum(left, right)))))
        most = np.fmin(most, select(slope == 0, ceiling, above(ceiling - below(np.minimum(left, right)))))
    return np.fmax(least, -np.inf), np.fmin(most, np.inf)


@compiled
def slopes(function: int, exponent: float, lower: Any, upper: Any) -> tuple[Any, Any]:
    """Of a lower and an upper line that leave nearly the least area. Nothing rests on them.

    Such a line touches the curve's convex hull above the middle of the range. Of the tangent there and a few secants
    across it, the lowest and the highest come closest.
    """
    if is_staircase(function):
        slope = select((upper - lower > 2) & (function == Function.FLOOR), 1.0, 0.0)
        return slope, slope
    middle, first, last = lower / 2 + upper / 2, value(function, exponent, lower), value(function, exponent, upper)
    chord = (last - first) / (upper - lower)
    tangent = value(function, exponent, middle), derivative(function, exponent, middle)
    lowest, highest = _extreme_lines(tangent, tangent, (first / 2 + last / 2, chord))
    cuts, _ = _pieces(function, lower, upper)
    for piece in range(3):
        start, end = cuts[piece], cuts[piece + 1]
        if anywhere((start < end) & ((lower < start) | (end < upper))):
            point = touch(function, exponent, start, end, chord)
            height = value(function, exponent, point)
            slope = select(point < middle, (last - height) / (upper - point), (height - first) / (point - lower))
            lowest, highest = _extreme_lines(lowest, highest, (height + slope * (middle - point), slope))
    return select(np.isfinite(lowest[1]), lowest[1], 0.0), select(np.isfinite(highest[1]), highest[1], 0.0)


@compiled
def touch(function: int, exponent: float, start: Any, end: Any, slope: Any) -> Any:
    """The point of a convex or concave piece whose derivative is nearest to `slope`. Nothing rests on it."""
    side, rise = select(end > 0, 1.0, -1.0), np.maximum(slope, 0.0)
    if Function.SIGMOID <= function <= Function.TANH:
        scale = 2.0 if function == Function.SIGMOID else 1.0
        point = side * scale * np.arccosh(np.maximum(1.0 / (scale * np.sqrt(rise)), 1.0))
    elif function == Function.ERF:
        point = side * np.sqrt(np.maximum(-np.log(rise * (np.sqrt(np.pi) / 2)), 0.0))
    elif function == Function.SOFTPLUS:
        point = np.log(rise / np.maximum(1.0 - slope, 0.0))
    elif function == Function.EXP:
        point = np.log(rise)
    elif function == Function.LOG:
        point = 1.0 / rise
    elif function == Function.POWER and exponent != 0 and exponent != 1:
        mirrored = side * slope if exponent % 2 == 0 else 1.0 * slope
        point = side * power(abs(np.maximum(mirrored / exponent, 0.0)), 1.0 / (exponent - 1.0))
    elif is_wave(function):
        phase = 0.0 if function == Function.SIN else 0.5
        turn = np.floor((start / 2 + end / 2) / np.pi + phase)
        point = (turn - phase) * np.pi + np.arccos(clamp(slope * (1.0 - 2.0 * (turn % 2)), -1.0, 1.0))
    else:
        point = _bisect(function, exponent, start, end, slope)
    return clamp(point, start, end)


@compiled
def _bisect(function: int, exponent: float, start: Any, end: Any, slope: Any) -> Any:
    """Ends with a secant step, which also finds a point at the very end of the piece."""
    before, after = derivative(function, exponent, start) - slope, derivative(function, exponent, end) - slope
    left, right, rises = start, end, after > before
    for _ in range(_BISECTIONS):
        middle = left / 2 + right / 2
        excess = derivative(function, exponent, middle) - slope
        is_past = (excess > 0) == rises
        left, before = select(is_past, left, middle), select(is_past, before, excess)
        right, after = select(is_past, middle, right), select(is_past, excess, after)
    return clamp(left + (right - left) * (before / (before - after)), left, right)


@compiled
def _pieces(function: int, lower: Any, upper: Any) -> tuple[Any, Any]:
    first, second, is_enough = inflections(function, lower, upper)
    return (lower, clamp(first, lower, upper), clamp(second, lower, upper), upper), is_enough


@compiled
def _height(function: int, exponent: float, argument: Any, z: Any, slope: Any) -> tuple[Any, Any]:
    """Encloses f(argument) − slope·z. An overflow gives NaN."""
    height, line = value(function, exponent, argument), slope * z
    error = value_error(abs(height) + abs(line))
    return height - line - error + 0.0 * error, height - line + error + 0.0 * error


@compiled
def _along_tangent(function: int, exponent: float, start: Any, end: Any, slope: Any) -> tuple[Any, Any]:
    point = touch(function, exponent, start, end, slope)
    least, most = _height(function, exponent, point, point, slope)
    own = derivative(function, exponent, point)
    # At a trough the derivative is a difference of terms near 1, so its error is not relative.
    error = ACCURACY * (abs(own) + abs(slope) + has_trough(function)) + TINY
    back, ahead = point - start, end - point
    rise, fall = own - slope + error, slope - own + error
    least = least - np.maximum(times(rise, back), times(fall, ahead))
    most = most + np.maximum(times(fall, back), times(rise, ahead))
    return least, most


@compiled
def _at_jumps(function: int, lower: Any, upper: Any, slope: Any) -> tuple[Any, Any]:
    """A staircase's corners lie on two lines, so its first and last jumps are the extremes."""
    is_floor = function == Function.FLOOR
    first = _around(function, select(is_floor, np.floor(lower) + 1.0, 0.0), lower, upper, slope)
    return _hull(first, _around(function, select(is_floor, np.floor(upper), 0.0), lower, upper, slope))


@compiled
def _around(function: int, jump: Any, lower: Any, upper: Any, slope: Any) -> tuple[Any, Any]:
    z = clamp(jump, lower, upper)
    before = _height(function, 0.0, np.maximum(z - 0.5, lower), z, slope)
    return _hull(before, _height(function, 0.0, np.minimum(z + 0.5, upper), z, slope))


@compiled
def _hull(one: tuple[Any, Any], other: tuple[Any, Any]) -> tuple[Any, Any]:
    """Keeps a NaN."""
    return np.minimum(one[0], other[0]), np.maximum(one[1], other[1])


@compiled
def _extreme_lines(lowest: Any, highest: Any, line: Any) -> tuple[Any, Any]:
    """Each line is its height at the middle, and its slope."""
    is_lower, is_higher = line[0] < lowest[0], line[0] > highest[0]
    lowest = select(is_lower, line[0], lowest[0]), select(is_lower, line[1], lowest[1])
    return lowest, (select(is_higher, line[0], highest[0]), select(is_higher, line[1], highest[1]))
