"""Bounds hold sampled values, at tiny and huge scales, and the two schedules agree."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import forward, load, mlp, property_text, random_layers, run_onnx, seeds

from nnverify.bounds import planes
from nnverify.bounds.backward import Backward
from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.relaxation import pass_gamma, relax_relu
from nnverify.bounds.shrink import Systems, shrink, system_at
from nnverify.bounds.system import Numbering, find_repeats, system_of
from nnverify.bounds.tighten import BACKWARD, INTERVALS, tighten
from nnverify.engines.input_bab import InputBab
from nnverify.ir.matrix import dense, sparse
from nnverify.ir.network import Affine
from nnverify.ir.options import Options
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.prepare import prepare

scales = st.sampled_from([2.0**-100, 2.0**-40, 1.0, 2.0**40, 2.0**100])
widths = st.sampled_from([0.0, 1e-12, 1e-6, 0.1, 2.0])
exact = np.vectorize(Fraction, otypes=[object])


def setting(seed, scale, width, precision=REAL):
    """A query whose forms are the outputs, with the layers and a box."""
    random = np.random.default_rng(seed)
    layers = random_layers(random, [3, *random.integers(1, 12, random.integers(1, 4)), 2], scale)
    centre = random.normal(size=3).astype(np.float32).astype(float) * scale
    box = np.stack([centre, centre + width * scale * np.array([1, 0.5, 1])], axis=1)
    problem = load(mlp(layers), property_text(3, 2, box, "(<= Y_0 0)", "(<= Y_1 0)"))
    return prepare(problem, precision), layers, box, random


def exact_values(layers, box, random):
    """Of all neurons and outputs, in rationals, at corners and inner points."""
    shares = np.clip(random.uniform(-1, 2, (12, len(box))), 0, 1)
    points = np.clip(box[:, 0] + shares * (box[:, 1] - box[:, 0]), *box.T)
    return np.hstack(forward([(exact(w), exact(b)) for w, b in layers], exact(points)))


def numpy_bounds(query):
    with np.errstate(all="ignore"):
        ranges = linear_ranges(query.network, query.box(0))
    return np.hstack([ends for ends, node in zip(ranges, query.network.nodes, strict=True) if isinstance(node, Affine)])


def kernel_bounds(query):
    """Interpreted. Returns the stack of systems, the pass's state, and the bounds."""
    whole, errors = system_of(Numbering(query.network), 2)
    stack, state = Systems.allocate(whole), Backward.allocate(whole, 2)
    lower, upper = np.full(whole.size, -np.inf), np.full(whole.size, np.inf)
    lower[: whole.inputs], upper[: whole.inputs] = query.box(0)
    system = system_at(stack, 0)
    find_repeats(system)
    with np.errstate(all="ignore"):
        tighten(system, errors, INTERVALS | BACKWARD, state, lower, upper)
    return stack, state, lower, upper


@example(0.0, 2e-311, Fraction(1))
@given(st.floats(-1e300, 1e300), st.floats(-1e300, 1e300), st.fractions(0, 1))
def test_the_relu_lies_between_its_lines(a, b, share):
    lower, upper = sorted((a, b))
    low_slope, slope, intercept = map(Fraction, relax_relu(lower, upper, pass_gamma(1)))
    for z in (
        Fraction(lower),
        Fraction(upper),
        Fraction(lower) + share * (Fraction(upper) - Fraction(lower)),
    ):
        assert low_slope * z <= max(z, 0) <= slope * z + intercept


@given(seeds, scales, widths)
def test_numpy_bounds_hold_the_exact_values(seed, scale, width):
    query, layers, box, random = setting(seed, scale, width)
    (lower, upper), values = numpy_bounds(query), exact_values(layers, box, random)
    assert np.all((exact(lower) <= values) & (values <= exact(upper)))
    assert np.all(upper - lower < scale * (1e3 * width + 1e-9))


@given(seeds, scales, widths)
def test_kernel_bounds_hold_the_exact_values_and_match_numpy(seed, scale, width):
    query, layers, box, random = setting(seed, scale, width)
    stack, _, lower, upper = kernel_bounds(query)
    bounds, values = np.stack([lower, upper])[:, stack.inputs :], exact_values(layers, box, random)
    assert np.all((exact(bounds[0]) <= values) & (values <= exact(bounds[1])))
    assert bounds[:, :-2] == pytest.approx(numpy_bounds(query)[:, :-2], abs=1e-9 * scale)


@given(seeds, scales, widths)
def test_float32_bounds_hold_what_onnxruntime_computes(seed, scale, width):
    query, layers, box, random = setting(seed, scale, width, FLOAT32)
    lower, upper = numpy_bounds(query)[:, -2:]
    for share in (0, 1, random.random(3)):
        outputs = run_onnx(mlp(layers), box[:, 0] + share * (box[:, 1] - box[:, 0]))
        assert np.all((lower <= outputs) & (outputs <= upper))


@given(seeds, scales, st.sampled_from([1e-9, 0.1, 2.0]))
def test_a_shrunk_system_is_within_its_slack_of_the_network(seed, scale, width):
    query, layers, box, random = setting(seed, scale, width)
    stack, state, lower, upper = kernel_bounds(query)
    assert shrink(stack, 0, state, lower, upper, np.ones(2, bool))
    system, point = system_at(stack, 1), exact(box[np.arange(3), random.integers(0, 2, 3)])
    z = np.hstack([point, *forward([(exact(w), exact(b)) for w, b in layers], point)])[system.origin[: system.size]]
    h = np.hstack([point, np.maximum(z[3:], 0)])
    for row in range(3, system.size):
        entries = slice(*system.starts[row : row + 2])
        computed = sum(exact(system.weights[entries]) * h[system.columns[entries]], Fraction(system.bias[row]))
        assert abs(computed - z[row]) <= system.slack[row] < 1e-9 * scale


@given(seeds, scales)
def test_compiled_search_keeps_every_counterexample_and_true_bounds(seed, scale):
    random = np.random.default_rng(seed)
    layers = random_layers(random, [4, 20, 20, 20, 1], scale)
    points = random.uniform(-scale, scale, (2000, 4))
    values = np.hstack(forward(layers, points))
    limit = float(np.quantile(values[:, -1], 0.01))
    query = prepare(load(mlp(layers), property_text(4, 1, [(-scale, scale)] * 4, f"(<= Y_0 {limit!r})")), REAL)
    engine = InputBab(query, Options(), print)
    with np.errstate(all="ignore"):
        left = list(engine.start().open)
        for _ in range(20):  # candidates are ignored, so that the search goes on around them
            left = left[1:] + list(engine.expand(left[:1], 300_000).open)
    covered = np.zeros(len(points), bool)
    for subproblem in left:
        inside = np.all((subproblem.box.lower <= points) & (points <= subproblem.box.upper), axis=1)
        lower, upper = subproblem.state[2:].reshape(2, -1)
        assert np.all((lower <= values[inside]) & (values[inside] <= upper))
        covered |= inside
    assert covered[values[:, -1] <= limit].all()


@given(seeds, st.integers(1, 8), st.integers(1, 6))
def test_minimax_finds_the_optimum_and_clipping_keeps_solutions(seed, count, inputs):
    random = np.random.default_rng(seed)
    table, lower = random.normal(size=(count + 1, inputs + 1)), random.normal(size=inputs)
    upper, weights, point = lower + random.random(inputs) * 3, np.zeros(count), np.zeros(inputs)
    planes.minimax(table, 0, count, lower, upper, planes.Minimax.allocate(count, inputs), weights, point)
    planes.combine(table, count, weights, lower, upper, table[count])
    rows, box = np.c_[table[:count, :-1], -np.ones(count)], [*zip(lower, upper, strict=True), (None, None)]
    optimum = linprog([0] * inputs + [1], rows, -table[:count, -1], bounds=box).fun
    assert planes.lower_bound(table[count], lower, upper) == pytest.approx(optimum)
    assert max(table[:count] @ [*point, 1]) == pytest.approx(optimum)
    points = random.uniform(lower, upper, (200, inputs))
    solutions = points[points @ table[0, :-1] + table[0, -1] <= 0]
    assert planes.clip(table[0], lower, upper) or not len(solutions)
    assert np.all((lower <= solutions) & (solutions <= upper))


@given(seeds, st.lists(st.integers(0, 5), min_size=3, max_size=3))
def test_sparse_matrices_act_like_dense_ones(seed, sizes):
    random, (rows, depth, columns) = np.random.default_rng(seed), sizes
    shapes = (rows, depth), (rows, depth), (depth, columns)
    a, a2, b = (random.integers(-3, 4, shape) * (random.random(shape) < 0.4) * 1.0 for shape in shapes)
    for product in (sparse(a) @ sparse(b), a @ sparse(b), sparse(a) @ b, (sparse(b.T) @ sparse(a).T).T):
        assert np.array_equal(dense(product), a @ b)
    for total in (sparse(a) + sparse(a2), a + sparse(a2), sparse(a) + a2):
        assert np.array_equal(dense(total), a + a2)
