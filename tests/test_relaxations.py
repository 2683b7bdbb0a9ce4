"""Each function lies within its range and between its lines, by an oracle of 60 digits."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnverify.bounds.relaxation import intercepts, pass_gamma, product_intercepts, relax
from nnverify.ir.functions import ACCURACY, Function, derivative, value
from nnverify.ir.interval import Interval, node_range
from nnverify.ir.network import Elementwise, Opaque, Product, Relu
from nnverify.ir.rounding import REAL, TINY

mp = mpmath.mp.clone()
mp.dps = 60
GAMMA = pass_gamma(1)


def exp(z):
    """Beyond ±10⁶ it is far outside the doubles either way."""
    return mp.exp(max(-1e6, min(z, 1e6)))


ORACLES = {
    Function.SIGMOID: lambda z: 1 / (1 + exp(-z)),
    Function.TANH: lambda z: mp.tanh(max(-1e6, min(z, 1e6))),
    Function.ERF: lambda z: mp.erf(max(-1e3, min(z, 1e3))),
    Function.GELU: lambda z: z * mp.ncdf(max(-1e3, min(z, 1e3))),
    Function.SILU: lambda z: z / (1 + exp(-z)),
    Function.SOFTPLUS: lambda z: max(z, 0) + mp.log1p(exp(-abs(z))),
    Function.EXP: exp,
    Function.LOG: mp.log,
    Function.SIN: mp.sin,
    Function.COS: mp.cos,
    Function.STEP: lambda z: mp.mpf(z >= 0),
    Function.SIGN: mp.sign,
    Function.FLOOR: lambda z: mp.mpf(math.floor(float(z))),
}
EXPONENTS = [0.0, 1.0, 2.0, 3.0, 4.0, 7.0, -1.0, -2.0, -3.0, 0.5, -0.5, 1.5, 1 / 3]
CURVES = [(function, 0.0) for function in ORACLES] + [(Function.POWER, exponent) for exponent in EXPONENTS]
SMOOTH = [(function, exponent) for function, exponent in CURVES if function < Function.STEP]


def each(curves):
    return pytest.mark.parametrize(("function", "exponent"), curves, ids=[f"{f.name}-{p:.2}" for f, p in curves])


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def oracle(function, exponent, z):
    """None where it is undefined."""
    if function != Function.POWER:
        return None if function == Function.LOG and z <= 0 else ORACLES[function](mp.mpf(z))
    is_undefined = (z < 0 and exponent % 1) or (z == 0 and exponent < 0)
    return None if is_undefined else mp.mpf(z) ** mp.mpf(exponent)


LANDMARKS = [0.0, 5e-324, 1e-160, 0.75, 1.0, 2**0.5, 2.3993572805154677, 38.0, 709.8, 745.0, 2.0**53, 1.7e308]
LANDMARKS += [n * math.pi / 2 for n in (1, 2, 3, 1001, 2**19, 2**40)]
numbers = st.one_of(
    st.floats(-8, 8),
    st.floats(-800, 800),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(LANDMARKS + [-mark for mark in LANDMARKS]),
)


@st.composite
def ranges(draw):
    """One point, a few doubles, a unit or so, or between any two numbers."""
    a = draw(numbers)
    b = draw(st.one_of(numbers, st.sampled_from([a, a * (1 - 1e-15), a * (1 - 1e-7), a / 2, a + 1e-3, a + 1, a - 5])))
    return min(a, b), max(a, b)


def points_in(function, exponent, lower, upper, slope):
    """The ends, some landmarks, and the extremes of f(z) − slope·z as far as zooming in on a grid finds them."""
    points = [lower, upper, 0.0, -5e-324, math.floor(upper), math.nextafter(math.floor(lower) + 1.0, -math.inf)]
    shares = np.linspace(0, 1, 129)
    for sign in (1, -1):
        start, end = lower, upper
        for _ in range(4):
            grid = np.clip((1 - shares) * start + shares * end, lower, upper)
            best = np.nan_to_num(sign * (value(function, exponent, grid) - slope * grid)).argmin()
            start, end = grid[max(best - 1, 0)], grid[min(best + 1, 128)]
        points.append(grid[best])
    return {min(max(float(z), lower), upper) for z in points}


def assert_between(function, exponent, lower, upper, slope, least, most):
    assert least < math.inf and most > -math.inf
    for z in points_in(function, exponent, lower, upper, slope):
        height = oracle(function, exponent, z)
        if height is None:
            assert (least, most) == (-math.inf, math.inf)
        else:
            assert least <= height - mp.mpf(slope) * z <= most, z


def interval(lower, upper):
    return Interval(np.array([lower], float), np.array([upper], float))


@each(CURVES)
@settings(max_examples=settings.default.max_examples // 2)
@given(ranges(), numbers, st.floats(0, 1))
def test_a_function_keeps_within_its_range_its_lines_and_any_intercepts(function, exponent, ends, wild, share):
    node, known = Elementwise(0, 1, "f", function, exponent), [interval(*ends)]
    assert_between(function, exponent, *ends, 0.0, *(end.item() for end in node_range(node, known, REAL)))
    below, above = relax(node, known, GAMMA)
    assert np.isfinite([below.slopes, above.slopes]).all()
    assert_between(function, exponent, *ends, below.slopes[0].item(), below.offset.item(), math.inf)
    assert_between(function, exponent, *ends, above.slopes[0].item(), -math.inf, above.offset.item())
    tangent = derivative(function, exponent, np.float64((1 - share) * ends[0] + share * ends[1]))
    slopes = np.nan_to_num([wild, tangent])
    for slope, least, most in zip(slopes, *intercepts(function, exponent, *known[0], slopes), strict=True):
        assert_between(function, exponent, *ends, float(slope), float(least), float(most))


@each(SMOOTH)
def test_values_and_derivatives_are_far_more_accurate_than_is_assumed(function, exponent):
    random = np.random.default_rng(0)
    points = np.concatenate([random.uniform(-size, size, 20) for size in (1e-9, 3, 38, 700)])
    computed = zip(
        points.tolist(), value(function, exponent, points), derivative(function, exponent, points), strict=True
    )
    for z, height, slope in computed:
        if (exact := oracle(function, exponent, z)) is not None:
            assert abs(height - exact) <= ACCURACY / 4 * abs(exact) + TINY
            step = mp.mpf(z) * 1e-20
            rise = (oracle(function, exponent, z + step) - oracle(function, exponent, z - step)) / (2 * step)
            allowed = abs(rise) + (function in (Function.GELU, Function.SILU))
            assert abs(slope - rise) <= ACCURACY / 4 * allowed + 1e-25 * abs(exact) + TINY


@each(CURVES)
def test_intercepts_are_tight_for_any_slope(function, exponent):
    random = np.random.default_rng(0)
    lower, slope = random.uniform(-4, 4, 200), random.normal(size=200)
    upper = lower + random.uniform(0.01, 6, 200)
    z = np.linspace(lower, upper, 2001)
    heights, (least, most) = (
        value(function, exponent, z) - slope * z,
        intercepts(function, exponent, lower, upper, slope),
    )
    is_finite = np.isfinite(least)
    assert is_finite.sum() > 50
    assert np.all((most - least <= 1.01 * np.ptp(heights, axis=0) + 1e-9)[is_finite])


@each(SMOOTH)
def test_the_lines_close_in_quadratically(function, exponent):
    node = Elementwise(0, 1, "f", function, exponent)
    below, above = relax(node, [interval(1.0, 1.001)], GAMMA)
    assert (above.offset - below.offset + (above.slopes[0] - below.slopes[0]) * 1.0005).item() < 1e-5


@given(ranges(), ranges(), numbers, numbers, st.fractions(0, 1))
def test_a_product_keeps_within_its_range_and_its_planes(left, right, a, b, share):
    node, known = Product(0, 1, 1, "p"), [interval(*left), interval(*right)]
    below, above = relax(node, known, GAMMA)
    sandwiches = [
        ((0.0, 0.0), *node_range(node, known, REAL)),
        ((a, b), *product_intercepts(*known[0], *known[1], a, b)),
        (np.ravel(below.slopes), below.offset, np.array(np.inf)),
        (np.ravel(above.slopes), np.array(-np.inf), above.offset),
    ]
    xs, ys = ([low, high, low + share * (high - low)] for low, high in (map(Fraction, ends) for ends in (left, right)))
    for slopes, least, most in sandwiches:
        for x, y in [(x, y) for x in xs for y in ys]:
            assert least.item() <= x * y - Fraction(slopes[0]) * x - Fraction(slopes[1]) * y <= most.item()


@pytest.mark.parametrize(
    "node", [Relu(1, 1, "r"), Elementwise(1, 1, "s", Function.SIGMOID), Product(0, 1, 1, "p"), Opaque((0,), 1, "o", id)]
)
def test_nothing_is_known_of_what_follows_an_undefined_value(node):
    known = [interval(0, 0)]
    known.append(node_range(Elementwise(0, 1, "log", Function.LOG), known, REAL))
    assert np.ravel(node_range(node, known, REAL)).tolist() == [-math.inf, math.inf]
    below, above = relax(node, known, GAMMA)
    assert (below.offset.item(), above.offset.item()) == (-math.inf, math.inf)
    assert not np.any([*below.slopes, *above.slopes])


@each(CURVES)
def test_float32_stays_float32(function, exponent):
    z = np.ones((2, 3), np.float32)
    assert value(function, exponent, z).dtype == derivative(function, exponent, z).dtype == np.float32
