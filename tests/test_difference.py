"""Bounds through the difference of two networks: they hold of onnxruntime's values, and prove what others cannot."""

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from support import mlp, random_layers, run_onnx, save, seeds, verify
from test_vnnlib2 import box, network, query, tied, verify_two

from nnverify.bounds.difference import difference_bounds, input_gaps
from nnverify.bounds.linear import linear_ranges
from nnverify.ir.result import Verdict
from nnverify.ir.rounding import FLOAT32
from nnverify.jobs.load import load_problem
from nnverify.passes.prepare import prepare
from nnverify.passes.ties import tie_inputs


def two(inputs, extra=""):
    return network(inputs=inputs, kind="float32") + network("g", "U", "V", inputs, kind="float32", extra=extra)


def apart(tolerance):
    return f"(or (> (- Y[0,0] V[0,0]) {tolerance}) (> (- V[0,0] Y[0,0]) {tolerance}))"


def with_half_precision(layers):
    return mlp(layers), mlp([tuple(np.float16(part).astype(float) for part in layer) for layer in layers])


@settings(max_examples=30)
@given(seeds, st.sampled_from([0.0, 1e-4, 0.03, 1.0]), st.sampled_from([(0.0, 0.0), (-0.05, 0.05), (0.0, 0.5)]))
def test_the_bounds_hold_of_executions(tmp_path_factory, seed, noise, gap):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("pair")
    layers = random_layers(random, [2, 5, 5, 5, 1])
    models = mlp(layers), mlp([[part + noise * random.normal(size=part.shape) for part in layer] for layer in layers])
    gaps = f"(>= (- U[0,0] X[0,0]) {gap[0]})", f"(<= (- U[0,0] X[0,0]) {gap[1]})"
    first, prop = save(folder, models[0], query(two(2), apart(0), *box(), *box("U"), *tied([1]), *gaps))
    onnx.save(models[1], second := str(folder / "second.onnx"))
    with np.errstate(all="ignore"):
        problem = tie_inputs(load_problem({"f": first, "g": second}, prop)[0])
        pair = prepare(problem, FLOAT32)
        alone = linear_ranges(pair.network, pair.box(0))
        bounds = difference_bounds(pair.network, problem.model.twins, alone, input_gaps(pair, pair.cases[0].formula))
    lower, upper = bounds.part(pair.conditions.forms[pair.conditions.strict][0])
    for x in np.round(random.uniform(-0.2, 1.2, (12, 2)).clip(0, 1) * 1024) / 1024:
        u = np.clip(x + np.array([np.trunc(random.choice(gap) * 1024) / 1024, 0]), 0, 1)
        assert lower <= run_onnx(models[1], u)[0] - run_onnx(models[0], x)[0] <= upper


def test_a_rounded_copy_with_many_inputs_needs_no_search(tmp_path):
    models = with_half_precision(random_layers(np.random.default_rng(0), [100, 40, 40, 1]))
    text = query(two(100), *box(size=100, upper=0.2), *tied(range(100)), apart(0.05))
    result = verify_two(tmp_path, *models, text)
    assert result.verdict == Verdict.UNSAT and result.statistics.subproblems <= 1
    assert verify_two(tmp_path, *models, text.replace("0.05", "0.000001")).verdict == Verdict.SAT


def test_positive_weights_are_monotone_with_no_search():
    layers = [
        (np.abs(w), b - np.abs(w).sum(1) / 2) for w, b in random_layers(np.random.default_rng(0), [30, 20, 20, 1])
    ]
    asserts = *box(size=30), *box("U", 30), *tied(range(1, 30)), "(<= X[0,0] U[0,0])", "(> Y[0,0] (+ V[0,0] 0.01))"
    result = verify(mlp(layers), query(two(30, "(equal-to f)"), *asserts))
    assert result.verdict == Verdict.UNSAT and result.statistics.subproblems <= 1
