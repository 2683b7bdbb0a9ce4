"""Answers, against brute force and on cases built to be hard for rounding."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from scipy.optimize import linprog
from support import load, mlp, model_of, node, property_text, random_layers, random_query, run_onnx, seeds, verify

from nnverify.bounds.interval import interval_ranges
from nnverify.frontend.operators import RULES
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Atom, all_of, reasons
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import FLOAT32
from nnverify.solvers.rational import RationalSolver

IDENTITY = mlp([([[1.0]], [0.0])])
NEGATED_RELU = mlp([([[1.0]], [0.0]), ([[-1.0]], [0.0])])
TWINS = mlp([([[1.0, -1.0], [1.0, -1.0]], [0.3, 0.3]), ([[1.0, -1.0]], [0.0])])
SUM = mlp([([[1.0, 1.0]], [0.0])])
BACKDOOR = model_of([node("Add", "x,c", "a"), node("Sub", "a,c")], [1], c=2.0**24)


@given(seeds, st.sampled_from([2.0**-40, 1.0, 2.0**40]), st.booleans(), st.sampled_from(["real", "float32"]))
def test_verdicts_agree_with_enumerating_the_phases(seed, scale, attack, arithmetic):
    model, text, is_sat = random_query(seed, scale, gap=1e-3)
    result = verify(model, text, attack=attack, arithmetic=arithmetic, workers=1 + seed % 2)
    assert result.verdict == ("sat" if is_sat else "unsat")
    if is_sat:
        assert run_onnx(model, result.witness.inputs).tolist() == list(result.witness.outputs)


@given(seeds, st.booleans())
def test_a_planted_needle_is_found_in_a_deep_search(seed, attack):
    """The formula holds only within a thousandth of one point's outputs."""
    random = np.random.default_rng(seed)
    model = mlp(random_layers(random, [3, 24, 24, 24, 4]))
    near = [f"(<= {y - 1e-3} Y_{j} {y + 1e-3})" for j, y in enumerate(run_onnx(model, random.uniform(-1, 1, 3)))]
    assert verify(model, property_text(3, 4, [(-1, 1)] * 3, *near), attack=attack, workers=2).verdict == "sat"


@pytest.mark.parametrize("attack", [True, False])
@pytest.mark.parametrize(
    ("model", "box", "assertions", "real", "float32"),
    [
        (NEGATED_RELU, [(-1, 1)], ["(> Y_0 0)"], "unsat", "unsat"),
        (NEGATED_RELU, [(-1, 1)], ["(>= Y_0 0)"], "sat", "sat"),
        (NEGATED_RELU, [(-1, 1)], ["(< Y_0 -1)"], "unsat", "unknown"),
        (TWINS, [(-1, 1)] * 2, ["(not (= Y_0 0))"], "unsat", "unknown"),
        (IDENTITY, [(0, 1)], ["(> X_0 0)", "(<= Y_0 0)"], "unsat", "unknown"),
        (IDENTITY, [(0, 1)], ["(< X_0 1)", "(>= Y_0 0.9999999)"], "sat", "sat"),
        (IDENTITY, [(0, 1)], ["(< Y_0 0.5)", "(>= Y_0 0.5)"], "unsat", "unsat"),
        (IDENTITY, [(0, 1)], ["(= Y_0 0.375)"], "sat", "sat"),
        (IDENTITY, [(0, 1)], [f"(= Y_0 {float(np.float32(0.3))!r})"], "sat", "sat"),
        (IDENTITY, [(0, 1)], ["(= Y_0 0.3)"], "unknown", "unknown"),
        (IDENTITY, [(0, 1)], ["(= (* 3 Y_0) 0.75)"], "sat", "sat"),
        (IDENTITY, [(0, 1)], ["false"], "unsat", "unsat"),
        (IDENTITY, [(0, 1)], ["true"], "sat", "sat"),
        (IDENTITY, [(0.1, 0.1)], ["(>= Y_0 0.1)"], "sat", "sat"),
        (IDENTITY, [(0.1, 0.1)], ["(>= Y_0 0.2)"], "unsat", "unsat"),
        (IDENTITY, [(0.1, 0.1)], ["(>= Y_0 0.100000001)"], "unsat", "sat"),
        (SUM, [(0, 1)] * 2, ["(= X_0 X_1)", "(= Y_0 0.5)"], "sat", "sat"),
        (SUM, [(0, 1)] * 2, ["(<= (+ X_0 X_1) 1)", "(> Y_0 1)"], "unsat", "unknown"),
        (BACKDOOR, [(0.25, 0.75)], ["(<= Y_0 0.1)"], "unsat", "sat"),
        (BACKDOOR, [(0.25, 0.75)], ["(>= Y_0 0.2)"], "unknown", "unknown"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_ties_and_rounding(model, box, assertions, real, float32, attack):
    text = property_text(len(box), 1, box, *assertions)
    verdicts = [verify(model, text, attack=attack, arithmetic=name).verdict for name in ("real", "float32")]
    assert verdicts == [real, float32]


def test_a_witness_is_a_float32_unless_its_range_has_none():
    witness = verify(SUM, property_text(2, 1, [(0.1, 0.1), (0.2, 0.3)], "(>= Y_0 0.39)")).witness
    assert witness.inputs[0] == 0.1
    assert 0.2 <= witness.inputs[1] == float(np.float32(witness.inputs[1])) <= 0.3


def test_a_float64_model_gets_a_float64_witness():
    text = property_text(1, 1, [(0, 1)], "(= Y_0 0.3)")
    assert verify(mlp([([[1.0]], [0.0])], np.float64), text).witness.inputs == (0.3,)


def test_possible_overflow_is_not_proved_in_float32():
    model = model_of([node("Mul", "x,c", "a"), node("Div", "a,c")], [1], c=2.0**100)
    text = property_text(1, 1, [(0, 2.0**40)], "(>= Y_0 1e15)")
    assert verify(model, text).verdict == "unsat"
    result = verify(model, text, arithmetic="float32")
    assert result.verdict == "unknown"
    assert "overflow" in result.reason


def test_the_check_for_overflow_ends_at_the_deadline(monkeypatch):
    """Only halving the box shows that exp(100·(sin x − sin x)) is finite, and the clock runs out as that begins."""
    nodes = [node("Sin", "x", "a"), node("Sin", "x", "b"), node("Sub", "a,b", "d"), node("Mul", "d,c", "e")]
    model = model_of([*nodes, node("Exp", "e")], [1], c=100.0)
    text = property_text(1, 1, [(-3, 3)], "(<= Y_0 -1)")
    assert verify(model, text, arithmetic="float32").verdict == "unsat"
    late = SimpleNamespace(monotonic=lambda: 1e18)
    monkeypatch.setattr("nnverify.jobs.overflow.time", late)
    monkeypatch.setattr("nnverify.jobs.decide.time", late)
    assert verify(model, text, arithmetic="float32").verdict == "timeout"


def test_an_undefined_constant_is_not_a_malformed_model():
    model = model_of([node("Log", "c", "l"), node("Relu", "l", "r"), node("Add", "x,r")], [1], c=[-1.0])
    result = verify(model, property_text(1, 1, [(0, 1)], "(>= Y_0 5)"))
    assert result.verdict == "unknown"
    assert "the log at l may be undefined" in result.reason


def test_overflow_of_our_own_arithmetic_proves_nothing():
    model = mlp([([[1e200], [1e200]], [0, 0]), ([[1e200, -1e200]], [1.0])], np.float64)
    assert verify(model, property_text(1, 1, [(1, 2)], "(>= Y_0 0.5)"), seconds=2).verdict in (
        "unknown",
        "timeout",
    )


def test_arithmetic_on_constants_is_covered_in_both_arithmetics():
    """The sum is 1 in real arithmetic and 0 in float32, so y is x or 0."""
    nodes = [node("Add", "big,one", "a"), node("Sub", "a,big", "c"), node("Mul", "x,c")]
    model = model_of(nodes, [1], big=2.0**24, one=1.0)
    for assertion in ("(>= Y_0 0.5)", "(<= Y_0 0.5)"):
        assert verify(model, property_text(1, 1, [(1, 2)], assertion), seconds=2).verdict != "unsat"


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Gemm", "h,w,one", alpha=0.5)],
        [node("MatMul", "h,w", "p"), node("Slice", "h,start,end,end", "r"), node("Add", "p,r")],
        [node("MatMul", "h,w", "p"), node("Add", "one,zero", "b"), node("Add", "b,p")],
    ],
)
def test_an_addend_may_be_where_a_product_starts(nodes):
    """Added to 1 one by one, each small product rounds up by almost as much as it is worth."""
    depth, alpha = 4096, helper.get_attribute_value(nodes[0].attribute[0]) if nodes[0].attribute else 1
    w = np.full((depth, 1), 1.01 * 2.0**-24 / alpha)
    first = [node("MatMul", "x,spread", "z"), node("Relu", "z", "h")]
    constants = {"spread": np.ones((1, depth)), "w": w, "one": [1.0], "zero": [0.0], "start": [0], "end": [1]}
    network = load(model_of(first + nodes, [1, 1], **constants)).network
    (upper,) = interval_ranges(network, Interval(np.ones(1), np.ones(1)), FLOAT32)[-1].upper
    assert upper >= np.append(1, w * alpha).astype(np.float32).cumsum()[-1] == 1 + depth * 2.0**-23


@pytest.mark.parametrize("assertions", [["(> Y_0 Y_1)", "(> Y_1 Y_0)"], ["(> (+ X_0 X_1) 2)"], ["(> Y_0 Y_2)"]])
def test_ties_that_need_no_neuron_are_settled_on_any_network(assertions):
    *hidden, (weights, bias) = random_layers(np.random.default_rng(0), [3, 30, 30, 2])
    model = mlp([*hidden, (weights[[0, 1, 0]], bias[[0, 1, 0]])])
    assert verify(model, property_text(3, 3, [(-1, 1)] * 3, *assertions)).verdict == "unsat"


def test_a_tie_after_a_division_is_exact():
    model = model_of([node("Div", "x,c", "q"), node("Sub", "q,half")], [1], c=255.0, half=0.5)
    assert verify(model, property_text(1, 1, [(0, 255)], "(> Y_0 0.5)")).verdict == "unsat"


def test_a_region_emptied_by_a_linear_constraint_gets_the_warning():
    result = verify(SUM, property_text(2, 1, [(-1, 1)] * 2, "(>= (+ X_0 X_1) 5)", "(>= Y_0 0)"))
    assert result.verdict == "unsat"
    assert "this proves nothing" in result.warnings[0]


def test_a_batch_size_of_zero_is_read_as_one():
    assert verify(model_of([node("Relu", "x")], [0, 1]), property_text(1, 1, [(0, 1)], "(>= Y_0 0.5)")).verdict == "sat"


def test_a_witness_is_finite_in_the_input_type():
    model = model_of([node("Neg", "x", "n"), node("Relu", "n")], [1])
    assert verify(model, property_text(1, 1, [(1e39, 2e39)], "(<= Y_0 1)")).verdict == "unknown"


def test_an_empty_region_is_unsat_with_a_warning():
    result = verify(IDENTITY, property_text(1, 1, [(2, 1)], "(>= Y_0 0)"))
    assert result.verdict == "unsat"
    assert "X_0 runs from 2.0 to 1.0" in result.warnings[0]


def test_one_box_among_many_holds_the_counterexample():
    def query(limit):
        boxes = [f"(and (>= X_0 {k}) (<= X_0 {k}.5) (>= Y_0 {limit if k == 170 else k + 1}))" for k in range(300)]
        return property_text(1, 1, [], f"(or {' '.join(boxes)})")

    assert verify(IDENTITY, query(170.6), workers=2).verdict == "unsat"
    assert 170.4 <= verify(IDENTITY, query(170.4), workers=2).witness.inputs[0] <= 170.5


@pytest.mark.parametrize(("last", "verdict"), [(39.9, "unsat"), (40.3, "sat")])
def test_a_conjunction_of_forty_disjunctions(last, verdict):
    holes = [f"(or (<= Y_0 {k - 0.1}) (>= Y_0 {k + 1.1}))" for k in range(40)]
    assert verify(IDENTITY, property_text(1, 1, [(0, last)], *holes)).verdict == verdict


def test_a_clause_with_more_atoms_than_lanes():
    circle = [f"(<= (+ (* {np.cos(t)} X_0) (* {np.sin(t)} X_1)) 1)" for t in np.linspace(0, 2 * np.pi, 40)]
    for limit, verdict in ((1.4, "sat"), (1.43, "unsat")):
        text = property_text(2, 1, [(-2, 2)] * 2, *circle, f"(>= Y_0 {limit})")
        assert verify(SUM, text, attack=False).verdict == verdict


@pytest.mark.parametrize(
    ("model", "assertions", "verdict"),
    [
        (NEGATED_RELU, ["(> Y_0 0)"], "unsat"),
        (NEGATED_RELU, ["(< Y_0 -1000)"], "sat"),
        (TWINS, ["(>= Y_0 0.5)"], "unsat"),
        (SUM, ["(>= X_0 0)", "(>= X_1 0)", "(<= (+ X_0 X_1) 1)", "(>= Y_0 1.5)"], "unsat"),
        (SUM, ["(<= -1 (+ X_0 X_1) 1)", "(<= -1 (- X_0 X_1) 1)", "(>= Y_0 0.99)"], "sat"),
        (IDENTITY, ["(= Y_0 0.3)"], "unknown"),
        (SUM, ["(<= Y_0 0)", "(>= Y_0 1)"], "unsat"),
        (mlp([([[1.0, 0.0]], [0.0])]), ["(<= 0 X_0 1)", "(>= Y_0 2)"], "unsat"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_unbounded_inputs_are_decided_where_they_can_be(model, assertions, verdict):
    inputs = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    assert verify(model, property_text(inputs, 1, [], *assertions)).verdict == verdict


def test_an_unbounded_input_is_named_otherwise():
    (first, _), _ = layers = random_layers(np.random.default_rng(0), [2, 20, 1])
    twins = [(np.vstack([first, first]), np.zeros(40)), (np.hstack([layers[1][0], -layers[1][0]]), [0.0])]
    with pytest.raises(InputError, match=r"property\.vnnlib: X_1 has no upper bound"):
        verify(mlp(twins), property_text(2, 1, [(0, 1)], "(>= X_1 0)", "(>= Y_0 1e30)"))


def test_a_misread_model_is_an_error_and_not_a_verdict(monkeypatch):
    monkeypatch.setitem(RULES, "Relu", RULES["Identity"])
    with pytest.raises(InputError, match="output Y_0: onnxruntime gives"):
        verify(NEGATED_RELU, property_text(1, 1, [(-2, -1)], "(<= Y_0 0.5)"))


@given(seeds)
def test_the_rational_solver_agrees_with_an_lp(seed):
    random = np.random.default_rng(seed)
    rows, strict = random.integers(-2, 3, (7, 4)).astype(float), random.random(7) < 0.4
    forms = [tuple((("X", i), weight) for i, weight in enumerate(row[:3].tolist()) if weight) for row in rows]
    formula = all_of(map(Atom, forms, rows[:, 3].tolist(), strict.tolist()))
    room = linprog([0, 0, 0, -1], np.c_[rows[:, :3], strict], rows[:, 3], bounds=[(None, None)] * 3 + [(0, 1)])
    point = RationalSolver(10**6).solve(formula)
    assert (point is not None) == (room.status == 0 and room.fun < -1e-9)
    assert point is None or reasons(formula, {"X": [point.get(("X", i), 0) for i in range(3)]}) is not None
