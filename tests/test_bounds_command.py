"""`nnverify bounds`."""

import json

import numpy as np
import pytest
from support import SPECS, cli, forward, least_margin, mlp, model_of, node, property_text, random_layers, run_onnx, save

from nnverify.ir.options import Options
from nnverify.jobs.bounds import bounds as bounds_job

TEXTBOOK = SPECS / "textbook.onnx"


def bounds(*arguments):
    done = cli("bounds", *arguments, "--json")
    return done.returncode, json.loads(done.stdout)["bounds"]


@pytest.mark.parametrize(
    ("x1", "method", "minimum"),
    [((-2, 2), "interval", -8), ((-2, 2), "lp", -6), ((-2, 0), "lp", -8 / 3), ((0, 2), "lp", -16 / 3)],
)
def test_the_textbook_relaxation(tmp_path, x1, method, minimum):
    (tmp_path / "p").write_text(property_text(2, 1, [x1, (-2, 2)], "(<= Y_0 -5)"))
    status, (least, _) = bounds(TEXTBOOK, tmp_path / "p", "--method", method, "--tighten", "interval")
    assert status == 0
    assert minimum - 1e-9 <= least["proved"] <= minimum


def test_the_textbook_minimum_is_exact():
    done = cli(
        "bounds", TEXTBOOK, SPECS / "textbook_holds.vnnlib", "--method", "exact", "--minimise", "Y_0", "--gap", 1e-6
    )
    proved, attained = done.stdout.splitlines()
    assert -4 - 1e-6 <= float(proved.removeprefix("Y_0 >= ")) <= -4
    assert attained.startswith("  onnxruntime gives -4.0 at ((X_0 2.0) (X_1 ")


@pytest.mark.parametrize(
    "options",
    [
        *(["--method", name] for name in ("interval", "linear", "lp", "milp")),
        *(["--method", "exact", "--no-attack", "--engine", name] for name in ("auto", "planet", "reluplex", "milp")),
        ["--method", "exact", "--arithmetic", "float32"],
    ],
    ids=" ".join,
)
def test_ranges_over_two_boxes_agree_with_brute_force(tmp_path, options):
    layers, boxes = random_layers(np.random.default_rng(3), [2, 4, 4, 2]), [[(-1, 0), (-1, 1)], [(0.5, 2), (-1, 1)]]
    region = "(or (and (<= -1 X_0 0) (>= Y_0 99)) (<= 0.5 X_0 2))", "(<= -1 X_1 1)"
    status, found = bounds(*save(tmp_path, mlp(layers), property_text(2, 2, [], *region)), "--gap", 1e-3, *options)
    assert (status, len(found)) == (0, 4)
    for bracket, (j, sign) in zip(found, [(0, 1), (0, -1), (1, 1), (1, -1)], strict=True):
        truth = min(least_margin(layers, box, [[sign * np.eye(5)[2 + j]]]) for box in boxes)
        assert sign * bracket["proved"] <= truth + 1e-9
        if "exact" in options:
            assert run_onnx(mlp(layers), bracket["inputs"])[j] == bracket["attained"]
            assert 0 <= sign * (bracket["attained"] - bracket["proved"]) <= 1e-3


def test_an_objective_may_mix_inputs_outputs_and_a_constant(tmp_path):
    text = property_text(2, 1, [(0, 1)] * 2, "(<= (+ X_0 X_1) 1)")
    files = save(tmp_path, mlp([([[1.0, 1.0]], [0.0])]), text)
    _, (least,) = bounds(*files, "--method", "exact", "--minimise", "(- 10 Y_0 (* 2 X_0))")
    assert 7 - 1e-4 <= least["proved"] <= 7 <= least["attained"] <= 7 + 1e-4


def test_a_gap_that_cannot_be_reached_still_gives_true_bounds():
    arguments = TEXTBOOK, SPECS / "textbook_holds.vnnlib", "--minimise", "Y_0", "--method", "exact"
    status, (least,) = bounds(*arguments, "--gap", 1e-20)
    assert status == 3
    assert -6.1 < least["proved"] <= -4


@pytest.mark.parametrize(
    ("objective", "message"), [("Y_7", "Y_7 is not declared"), ("Y_0 - 1", "found '-'"), ("3", "a constant"), ("", "")]
)
def test_a_bad_objective_is_named(objective, message):
    done = cli("bounds", TEXTBOOK, SPECS / "textbook_holds.vnnlib", "--minimise", objective)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: the objective: ")
    assert message in done.stderr


@pytest.mark.parametrize("solver", ["scip", "highs", "cbc"])
def test_a_mip_bound_is_no_incumbent(tmp_path, solver):
    """Rows of very different sizes make a solver's relative gap wide enough to see."""
    for seed in range(25):
        random = np.random.default_rng(seed)
        layers = [(w * 2.0 ** random.integers(-6, 9, w.shape), b) for w, b in random_layers(random, [2, 4, 4, 1])]
        files, told = save(tmp_path, mlp(layers), property_text(2, 1, [(-1, 1)] * 2)), []
        with np.errstate(all="ignore"):
            bounds_job(*files, None, "milp", 1.0, Options(mip_solver=solver, workers=1), np.inf, told.append)
        outputs = forward(layers, random.uniform(-1.2, 1.2, (2000, 2)).clip(-1, 1))[-1]
        assert told[-1].all[0].proved <= outputs.min() <= outputs.max() <= told[-1].all[1].proved


def test_an_end_that_is_stuck_does_not_hold_up_the_others():
    status, (least, most) = bounds(TEXTBOOK, SPECS / "textbook_holds.vnnlib", "--method", "exact", "--engine", "lp")
    assert status == 3
    assert least["proved"] < -5
    assert abs(most["attained"]) <= 1e-4


def test_an_overflow_voids_the_bounds_beside_an_unsupported_node_too(tmp_path):
    """y is 0 on the reals, and ∞ − ∞ in float32."""
    nodes = [node("Mul", "x,big", "a"), node("Sub", "a,a"), node("Round", "x", "z")]
    files = save(tmp_path, model_of(nodes, [1], outputs="y,z", big=1e30), property_text(1, 2, [(1e9, 1e10)]))
    assert [end["proved"] for end in bounds(*files, "--arithmetic", "float32")[1]] == [None] * 4
