"""The lines of curves and products in the dual ascent. Their ranges can be cut anywhere."""

from typing import Any

import numpy as np

from nnverify.bounds.dual.lines import FAR, Frame, Lines, Singles, column_sums
from nnverify.bounds.relaxation import intercepts, product_intercepts
from nnverify.ir.functions import derivative, value
from nnverify.ir.interval import Interval
from nnverify.ir.network import Elementwise, Product
from nnverify.ir.rounding import own_gamma
from nnverify.native.arrays import Floats

_KNOTS = 9  # lines tabulated on either side of a curve


class _RangeLines(Lines):
    """Two blocks of α, then one of β: positive where the upper end has been cut, and negative where the lower has."""

    PARAMETERS, WORK = 3, 40

    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        self._under, self._over, self._beta = np.split(parameters, 3)
        self._lower, self._upper = map(frame.scaled, z)
        zero = np.zeros_like(self._lower)
        self.floor = np.vstack([zero, zero, -FAR * (z.lower > frame.lower)])
        self.ceiling = np.vstack([zero + 1, zero + 1, FAR * (z.upper < frame.upper)])
        self.is_multiplier = np.repeat(np.array([0, 0, 1], np.float32), len(zero))[:, None]

    def _cut_terms(self, mu: Singles) -> Singles:
        mu += self._beta
        return -np.maximum(self._beta * self._lower, self._beta * self._upper).sum(axis=0)

    def _cut_gradient(self, z: Singles) -> Singles:
        at_zero = np.clip(z, self._lower, self._upper)
        return z - np.where(self._beta > 0, self._upper, np.where(self._beta < 0, self._lower, at_zero))

    @staticmethod
    def defaults(z: Interval) -> Floats:
        return np.repeat([0.5, 0.5, 0.0], len(z.lower))[:, None] + np.zeros(z.lower.shape[1])


class CurveLines(_RangeLines):
    """α runs over the slopes of the curve's convex or concave envelope, mixing two tabulated lines at a time."""

    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        super().__init__(frame, z, parameters)
        everywhere = np.arange(len(frame.lower))
        if "root" not in frame.memo:
            frame.memo["root"] = _tabulate(frame, everywhere, frame.lower[:, 0], frame.upper[:, 0])
        rows, columns = np.nonzero((z.lower != frame.lower) | (z.upper != frame.upper))
        cut = np.column_stack([rows, *z.part((rows, columns))])  # relatives share most of these
        _, firsts, numbers = np.unique(cut.view(f"V{3 * cut.itemsize}").ravel(), True, True)
        table = np.concatenate([frame.memo["root"], _tabulate(frame, rows[firsts], *cut[firsts, 1:].T)])
        entry = everywhere[:, None].repeat(z.lower.shape[1], axis=1)
        entry[rows, columns] = len(everywhere) + numbers
        self._entry, (self._slopes, self._offsets) = entry * 2 * _KNOTS, table.reshape(-1, 2).T.copy()

    def backward(self, lam: Singles, mu: Singles) -> Singles:
        self._lam, self._is_over = lam, lam < 0
        place = np.where(self._is_over, self._over, self._under) * (_KNOTS - 1)
        knot = np.clip(place.astype(np.int32), 0, _KNOTS - 2)
        place -= knot
        entry = self._entry + (knot + self._is_over * np.int32(_KNOTS))
        slope, offset = self._slopes.take(entry), self._offsets.take(entry)
        self._slope_step, self._offset_step = (
            self._slopes[1:].take(entry) - slope,
            self._offsets[1:].take(entry) - offset,
        )
        self._slope, self._offset = slope + place * self._slope_step, offset + place * self._offset_step
        np.multiply(lam, self._slope, out=mu)
        return column_sums(lam, self._offset) + self._cut_terms(mu)

    def forward(self, z: Singles, h: Singles, gradient: Singles) -> None:
        h[:] = self._slope * z + self._offset
        change = self._lam * (self._slope_step * z + self._offset_step)
        np.concatenate([change * ~self._is_over, change * self._is_over, self._cut_gradient(z)], out=gradient)

    def loss(self, lam: Singles) -> Singles:
        middle, (under, over) = (
            (self._lower + self._upper) / 2,
            self._entry + np.array([[[0]], [[_KNOTS]]]) + _KNOTS // 2,
        )
        gap = (self._slopes[over] - self._slopes[under]) * middle + self._offsets[over] - self._offsets[under]
        return np.abs(lam * gap) + 1e-6 * np.abs(gap)

    @staticmethod
    def least(node: Elementwise, z: Interval, lam: Floats, mu: Floats) -> Floats:
        """λf − μz = λ(f − az) + (λa − μ)z, for a slope a that makes the second part vanish where it can."""
        slope = np.nan_to_num(mu / lam, posinf=0.0, neginf=0.0)
        under, over = intercepts(node.function, node.exponent, *np.broadcast_arrays(*z, slope))
        return lam * np.where(lam > 0, under, over) + _least_product(lam * slope - mu, z)


def _tabulate(frame: Frame, rows: Any, lower: Floats, upper: Floats) -> Singles:
    """[range, side, knot] holds a line's slope and offset. An envelope's extreme slopes are chords from the ends."""
    function, exponent = frame.node.function, frame.node.exponent
    shares, lower, upper = np.linspace(0, 1, _KNOTS), lower[:, None], upper[:, None]
    z = lower + shares * (upper - lower)
    f, tangents = value(function, exponent, z), derivative(function, exponent, z)
    first = np.hstack([tangents[:, :1], (f - f[:, :1])[:, 1:] / (z - lower)[:, 1:]])
    last = np.hstack([tangents[:, -1:], (f[:, -1:] - f)[:, :-1] / (upper - z)[:, :-1]])
    sides = []
    for side, (start, end) in enumerate([(np.fmin, np.fmax), (np.fmax, np.fmin)]):
        a, b = start.reduce(first, axis=1, keepdims=True), end.reduce(last, axis=1, keepdims=True)
        slope = np.nan_to_num(a + shares * (b - a), posinf=0.0, neginf=0.0)
        offset = intercepts(function, exponent, *np.broadcast_arrays(lower, upper, slope))[side]
        scaled = slope * frame.scale[rows], offset + slope * frame.shift[rows] - frame.h_shift[rows]
        sides.append(np.stack(scaled, axis=-1) / frame.h_scale[rows, None])
    return np.stack(sides, axis=1).astype(np.float32)


class ProductLines(_RangeLines):
    """The rows are the left operands, then the right. α mixes McCormick's two planes on either side."""

    WORK = 20

    def __init__(self, frame: Frame, z: Interval, parameters: Singles) -> None:
        super().__init__(frame, z, parameters)
        self._half = half = len(z.lower) // 2
        (x_shift, y_shift), (x_scale, y_scale) = np.split(frame.shift, 2), np.split(frame.scale, 2)
        # In scaled units the value is p·x + q·y + r·xy + k.
        factors = x_scale * y_shift, y_scale * x_shift, x_scale * y_scale, x_shift * y_shift - frame.h_shift[:half]
        self._p, self._q, self._r, self._k = ((factor / frame.h_scale[:half]).astype(np.float32) for factor in factors)
        self._x, self._y = np.split((self._lower + self._upper) / 2, 2)
        self._x_radius, self._y_radius = np.split((self._upper - self._lower) / 2, 2)

    def backward(self, lam: Singles, mu: Singles) -> Singles:
        """About the middle, xy ≥ t(r_y·x + r_x·y) − r_x·r_y and xy ≤ t(r_y·x − r_x·y) + r_x·r_y for |t| ≤ 1."""
        self._lam = lam = lam[: self._half]
        self._side = 1 - 2 * (lam < 0).astype(np.float32)
        tilt = 2 * np.where(lam < 0, self._over[: self._half], self._under[: self._half]) - 1
        a, b = self._y + tilt * self._y_radius, self._x + self._side * tilt * self._x_radius
        gap = self._side * self._x_radius * self._y_radius
        self._offset = self._k + self._r * (self._x * self._y - a * self._x - b * self._y - gap)
        self._a, self._b = self._p + self._r * a, self._q + self._r * b
        np.concatenate([lam * self._a, lam * self._b], out=mu)
        return column_sums(lam, self._offset) + self._cut_terms(mu)

    def forward(self, z: Singles, h: Singles, gradient: Singles) -> None:
        x, y = np.split(z, 2)
        h[: self._half], h[self._half :] = self._a * x + self._b * y + self._offset, 0
        change = self._lam * self._r * (self._y_radius * (x - self._x) + self._side * self._x_radius * (y - self._y))
        parts = [change * (self._side > 0), 0 * change, change * (self._side < 0), 0 * change, self._cut_gradient(z)]
        np.concatenate(parts, out=gradient)

    def loss(self, lam: Singles) -> Singles:
        """It goes to the operand that has kept more of its range."""
        loss = (np.abs(lam[: self._half]) + 1e-6) * self._r * self._x_radius * self._y_radius
        return np.vstack([loss * (self._x_radius >= self._y_radius), loss * (self._x_radius < self._y_radius)])

    @staticmethod
    def least(node: Product, z: Interval, lam: Floats, mu: Floats) -> Floats:
        half = len(mu) // 2
        lam = np.vstack([lam[:half], lam[:half]])
        slopes = np.nan_to_num(mu / lam, posinf=0.0, neginf=0.0)
        x, y = z.part(slice(half)), z.part(slice(half, None))
        under, over = product_intercepts(*x, *y, slopes[:half], slopes[half:])
        terms = _least_product(lam * slopes - mu, z)
        terms[:half] += lam[:half] * np.where(lam[:half] > 0, under, over)
        return terms


def _least_product(factor: Floats, z: Interval) -> Floats:
    return np.minimum(factor * z.lower, factor * z.upper) - own_gamma(0) * np.abs(factor) * z.magnitude
