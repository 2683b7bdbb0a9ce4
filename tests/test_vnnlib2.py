"""VNN-LIB 2.0: its meaning against onnxruntime and against 1.0, its errors, and the standard's commands."""

import itertools
import json
import time
from fractions import Fraction

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from scipy.linalg import block_diag
from support import cli, mlp, model_of, node, property_text, random_layers, run_onnx, save, seeds, verify

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Verdict
from nnverify.jobs.decide import decide
from nnverify.jobs.load import load_problem
from nnverify.jobs.vacuity import vacuity
from nnverify.report.result_file import result_text

SUM = mlp([([[1.0, 1.0]], [0.0])])
LOST = model_of([node("Add", "x,c", "s"), node("Sub", "s,c")], [1, 1], c=2.0**24)


def network(name="f", x="X", y="Y", inputs=2, outputs=1, kind="real", extra="", hidden=""):
    ports = f"(declare-input {x} {kind} [1,{inputs}]) {hidden} (declare-output {y} {kind} [1,{outputs}])"
    return f"(declare-network {name} {extra} {ports})\n"


def query(networks, *asserts):
    return "(vnnlib-version <2.0>)\n" + networks + "".join(f"(assert {text})\n" for text in asserts)


def box(x="X", size=2, lower=0.0, upper=1.0):
    return [f"({relation} {x}[0,{i}] {end})" for i in range(size) for relation, end in ((">=", lower), ("<=", upper))]


def tied(indices):
    return [f"(== X[0,{i}] U[0,{i}])" for i in indices]


def verify_two(folder, first, second, text, **options):
    model, prop = save(folder, first, text)
    onnx.save(second, other := str(folder / "other.onnx"))
    with np.errstate(all="ignore"):
        return decide({"f": model, "g": other}, prop, Options(workers=1, **options), time.monotonic() + 30, print)


@settings(max_examples=20)
@given(seeds)
def test_both_versions_give_one_answer(seed):
    random = np.random.default_rng(seed)
    model, limit = mlp(random_layers(random, [2, 6, 2])), round(random.normal(), 2)
    old = verify(model, property_text(2, 2, [(0, 1)] * 2, f"(or (and (> Y_0 Y_1) (<= X_1 0.5)) (>= Y_1 {limit}))"))
    new = verify(
        model,
        query(network(outputs=2), *box(), f"(or (and (> Y[0,0] Y[0, 1]) (<= X [ 0,1 ] 0.5)) (>= Y[0, 1] {limit}))"),
    )
    assert new.verdict == old.verdict != Verdict.UNKNOWN
    assert (new.witness and new.witness[:2]) == (old.witness and old.witness[:2])


def test_a_float_type_asks_about_execution():
    asserts = *box(size=1, lower=0.25, upper=0.5), "(<= Y[0,0] 0.1)"
    assert verify(LOST, query(network(inputs=1), *asserts), attack=False).verdict == Verdict.UNSAT
    assert verify(LOST, query(network(inputs=1, kind="float32"), *asserts), attack=False).verdict == Verdict.SAT
    assert verify(SUM, query(network(kind="float32"), *box(), "(> Y[0,0] 2.1)")).arithmetic == "float32"


def test_the_witness_has_every_tensor_in_order_and_no_exponent():
    model = model_of([node("Relu", "x", "a;b"), node("ReduceSum", "a;b", keepdims=0)], ["n", 2])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    ports = '(declare-input A float32 [2,2]) (declare-hidden H float32 [2,2] "a;b") (declare-output P float32 [])'
    values = [-1.0, 2.0**-30, 0.0, 2.0**70]
    fixed = [f"(== A[{i // 2},{i % 2}] {value})" for i, value in enumerate(values)]
    lines = result_text(verify(model, query(f"(declare-network f {ports})", *fixed, "(> P H[0,1])"))).splitlines()
    assert [lines[k] for k in (0, 1, 6, 11)] == ["sat", "A float32 [2,2]", "H float32 [2,2]", "P float32 []"]
    numbers = lines[2:6] + lines[7:11] + lines[12:]
    assert list(map(float, numbers)) == [*values, 0.0, *values[1:], 2.0**70]
    assert all("." in text and "e" not in text.lower() for text in numbers)


@settings(max_examples=15)
@given(seeds)
def test_polynomials_against_a_grid(seed):
    model = mlp(random_layers(np.random.default_rng(seed), [2, 4, 1]))
    term = "(- (* Y[0,0] (- X[0,0] 0.3) X[0,1]) (* (+ X[0,1] Y[0,0]) (+ Y[0,0] X[0,1])))"

    def value(x):
        (a, b), y = map(Fraction, x), Fraction(run_onnx(model, x)[0])
        return y * (a - Fraction(0.3)) * b - (b + y) ** 2

    most = float(max(map(value, itertools.product(np.linspace(0, 1, 9), repeat=2))))
    for limit, verdict in ((most - 0.01, Verdict.SAT), (most + 1 + abs(most), Verdict.UNSAT)):
        result = verify(model, query(network(kind="float32"), *box(), f"(> {term} {limit})"))
        assert result.verdict == verdict
        assert not result.witness or value(result.witness.inputs) > limit


@pytest.mark.parametrize("weight, verdict", [(1.0, Verdict.UNSAT), (-1.0, Verdict.SAT)])
def test_two_copies_need_one_file(weight, verdict):
    model = mlp([([[1.0, 1.0], [1.0, -1.0]], [0.0, 0.0]), ([[2.0, weight * 3]], [0.0])])
    networks = network(kind="float32") + network("g", "U", "V", kind="float32", extra="(equal-to f)")
    falls = "(<= X[0,0] U[0,0])", "(> Y[0,0] (+ V[0,0] 0.05))"
    result = verify(model, query(networks, *box(), *box("U"), *tied([1]), *falls))
    assert result.verdict == verdict
    if witness := result.witness:
        x, u = witness.inputs[:2], witness.inputs[2:]
        assert x[1] == u[1] and x[0] <= u[0] and run_onnx(model, x)[0] > run_onnx(model, u)[0] + 0.05
    assert verify(model, query(networks, *box(), *tied([0, 1]), "(!= Y[0,0] V[0,0])")).verdict == Verdict.UNSAT


def test_tied_inputs_meet_the_bounds_of_both(tmp_path):
    networks, double = network() + network("g", "U", "V"), mlp([([[2.0, 2.0]], [0.0])])
    asserts = *box(), *box("U", lower=0.5, upper=2.0), *tied([0, 1])
    for condition, verdict in (("(< V[0,0] 1.9)", "unsat"), ("(> V[0,0] 4.1)", "unsat"), ("(> V[0,0] 3.9)", "sat")):
        assert verify_two(tmp_path, SUM, double, query(networks, *asserts, condition)).verdict == verdict
    assert (
        verify_two(tmp_path, SUM, double, query(networks, *asserts, "(> U[0,0] 1.0)", "(> Y[0,0] 0)")).verdict
        == "unsat"
    )


@pytest.mark.parametrize(
    "text, message",
    [
        (query(network()).replace("2.0", "3.0"), "line 1: the version is <3.0>"),
        (network(), "line 1, column 2: found 'declare-network', expected vnnlib-version"),
        (query(network()), "has no assert"),
        (query(network(y="X")), "line 2: X is declared twice"),
        (
            query(network(kind="float64")),
            r"line 2: X is declared as float64 \[1,2\], but .* has 'x' \(float32 \[1,2\]\)",
        ),
        (query(network(outputs=10**17)), "line 2: Y is declared as real"),
        (query(network(hidden="(declare-input Z real [])")), "line 2: f declares 2 inputs, but"),
        (query(network(hidden='(declare-hidden H real [] "h")')), "no node has an output named 'h'"),
        (query(network(extra="(equal-to f)")), "line 2: f is not a network that is declared before"),
        (query(network() + network("g", "U", "V")), "line 3: no model is given for g; add --network g=FILE"),
        (
            query(network(), *box(), "(<= X[0, 2] 1.0)"),
            r"line 7: X\[0,2\] is not an element of X, whose shape is \[1,2\]",
        ),
        (query(network(), "(< X[1] 1.0)"), r"line 3: X\[1\] is not an element"),
        (query(network(), "(<= Y 1.0)"), "line 3: Y is not an element"),
        (query(network(), "(<= Z[0] 1.0)"), "line 3: Z is not declared"),
        (query(network(), *box())[:-3], "line 6: .* never closed"),
    ],
    ids=lambda text: text[-25:],
)
def test_errors_name_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_problem(*save(tmp_path, SUM, text))


def test_the_standard_commands(tmp_path):
    networks = network(kind="float32") + network("g", "U", "V", kind="float32", extra="(isomorphic-to f)")
    model, prop = save(tmp_path, SUM, query(networks, *box(), *tied([0, 1]), "(>= V[0,0] 4.0)"))
    onnx.save(mlp([([[2.0, 2.0]], [0.0])]), other := tmp_path / "a=b.onnx")
    both = "--network", f"f={model}", "--network", f"g={other}"
    done = cli("verify", prop, *both, "--timeout", "60.0", "--serialise-assignments", tmp_path / "out")
    assert (done.returncode, done.stdout) == (0, "sat\n")
    arrays = {name: numpy_helper.to_array(onnx.load_tensor(tmp_path / "out" / f"{name}.pb")) for name in "XYUV"}
    assert [array.tolist() for array in arrays.values()] == [[[1, 1]], [[2]], [[1, 1]], [[4]]]
    assert arrays["V"].dtype == np.float32

    answer = json.loads(cli("run", repr([("f", model), ("g", str(other))]), prop, "--json").stdout)
    assert (answer["arithmetic"], answer["witness"]["constraints"][0]["text"]) == ("float32", "V[0,0] >= 4.0")
    done = cli("verify", prop, *both, "--timeout", "0")
    assert (done.returncode, done.stdout) == (0, "timed-out\n")
    done = cli("verify", prop, *both, "--network", f"h={model}")
    assert (done.returncode, done.stdout) == (2, "") and "no network named h" in done.stderr
    assert cli("run", model, prop, *both[2:], "--result", other).returncode == 2 and onnx.load(other)


def test_supports():
    oldest, newest = map(int, cli("supports", "--onnx-opset-versions").stdout.split())
    for opset in (oldest, newest):
        model = model_of([node("Relu", "x")], [1, 1], opset)
        assert verify(model, query(network(inputs=1), *box(size=1), "(< Y[0,0] -1.0)")).verdict == Verdict.UNSAT
    assert cli("capabilities", "--multiple-inputs-output-theories").stdout == "SIO\nMIO\n"
    assert cli("supports").returncode == 2
    assert cli("--name").stdout == "nnverify\n"


@settings(max_examples=25)
@given(seeds, st.sampled_from(["auto", "input-bab", "relu-bab", "planet", "reluplex"]))
def test_two_networks_answer_as_the_one_that_holds_both(tmp_path_factory, seed, engine):
    random = np.random.default_rng(seed)
    first = random_layers(random, [2, 3, 3, 1])
    second = [[part + 0.1 * random.normal(size=part.shape) for part in layer] for layer in first]
    both = mlp([(block_diag(v, w), np.append(a, b)) for (v, a), (w, b) in zip(first, second, strict=True)])
    limit = round(random.uniform(-0.3, 0.6), 3)
    old = f"(and (= X_1 X_3) (<= X_0 X_2) (> (- Y_0 Y_1) {limit}))"
    expected = verify(both, property_text(4, 2, [(0, 1)] * 4, old), engine="planet", attack=False).verdict
    asserts = *box(), *box("U"), *tied([1]), "(<= X[0,0] U[0,0])", f"(> (- Y[0,0] V[0,0]) {limit})"
    text = query(network() + network("g", "U", "V"), *asserts)
    result = verify_two(tmp_path_factory.mktemp("two"), mlp(first), mlp(second), text, engine=engine, attack=False)
    assert result.verdict == expected != Verdict.UNKNOWN


def test_a_gate_and_a_batch_take_two_copies(tmp_path):
    networks = network(kind="float32") + network("g", "U", "V", kind="float32", extra="(equal-to f)")
    save(tmp_path, SUM, query(networks, *box(), *box("U"), *tied([1]), "(> (* Y[0,0] Y[0,0]) (+ V[0,0] 1.0))"))
    (tmp_path / "nnverify.toml").write_text('[checks.a]\nmodels = ["model.onnx"]\nproperties = ["property.vnnlib"]\n')
    assert cli("gate", "--jobs", 1, "--report", "gate.html", cwd=tmp_path).returncode == 1
    saved = np.load(next(tmp_path.glob("nnverify-gate/counterexamples/*.npz")))
    assert saved["input.X"].sum() ** 2 > saved["input.U"].sum() + 1
    (tmp_path / "list.csv").write_text("model.onnx,property.vnnlib,60\n")
    assert cli("batch", "list.csv", "--out", "out", "--jobs", 1, cwd=tmp_path).returncode == 0
    assert "\nU float32 [1,2]\n" in next(tmp_path.glob("out/**/model__property.txt")).read_text()
    assert cli("inspect", "model.onnx", "property.vnnlib", cwd=tmp_path).returncode == 0


def test_a_weight_may_be_declared_as_an_input():
    model = model_of([node("Mul", "x,w")], [1, 1], w=[[2.0]])
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [1, 1]))
    asserts = *box(size=1), "(> Y[0,0] 2.5)"
    assert verify(model, query(network(inputs=1), *asserts)).verdict == Verdict.UNSAT
    declared = network(inputs=1, hidden="(declare-input W real [1,1])")
    assert verify(model, query(declared, *box("W", 1, upper=3.0), *asserts)).verdict == Verdict.SAT


def test_two_copies_of_what_cannot_be_bounded_are_still_attacked():
    model = model_of([node("Atan", "x")], [1, 1])
    text = query(network(inputs=1) + network("g", "U", "V", 1, extra="(equal-to f)"), *box(size=1), *box("U", 1))
    assert verify(model, text + "(assert (> Y[0,0] (+ V[0,0] 0.5)))").verdict == Verdict.SAT
    assert verify(model, text + "(assert (> Y[0,0] (+ V[0,0] 1.0)))", attack=False).verdict == Verdict.UNKNOWN


def test_a_gate_checks_hundreds_of_paired_inputs_for_contradictions(tmp_path):
    size, model = 400, mlp([(np.ones((1, 400)), [0.0])])
    networks = network(inputs=size) + network("g", "U", "V", size, extra="(equal-to f)")
    near = [f"(<= -0.01 (- X[0,{i}] U[0,{i}]) 0.01)" for i in range(size // 2)] + tied(range(size // 2, size))
    text = query(networks, *box(size=size), *box("U", size), *near, "(> Y[0,0] V[0,0])")
    assert not vacuity(load_problem(*save(tmp_path, model, text))[0], thorough=True)
    chain = "(assert (< X[0,7] (- X[0,9] 0.5))) (assert (< U[0,9] U[0,7]))"
    assert "contradicts itself" in vacuity(load_problem(*save(tmp_path, model, text + chain))[0], thorough=True)
