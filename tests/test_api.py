"""The Python API."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support import ROOT, SPECS, mlp, model_of, node, run_onnx

import nnverify
from nnverify import Implies, InputError, X, Y

TEXTBOOK = SPECS / "textbook.onnx"
SUMS = mlp([([[1, 1, 0], [0, 1, -1]], [0, 0])])
CUBE = abs(X) <= 1


@pytest.mark.parametrize(
    ("given", "then", "holds"),
    [
        (CUBE, abs(Y) <= 2.1, True),
        (CUBE, np.array([np.inf, 1.9]) > Y, False),
        ([np.zeros((1, 3)) <= X, X.sum() <= 1, X <= 5], Y[0] <= 1.1, True),
        ((X >= 0) & (X <= 1), np.array([[1, -1]]) @ Y >= -0.1, True),
        (CUBE.all() & (X[0] == 0.5), abs(2 * Y[0] - X[1] / 0.5 - 1) < 0.01, True),
        ([CUBE, (X[:2] > 0.5).any()], Y[0] > -0.6, True),
        ([CUBE, (X[:2] > 0.5).any()], Y[0] > 0, False),
        ([CUBE, ~(X[1] < 0.5)], (Y > 1) | (Y > -0.6), True),
        (CUBE, (Y > 0).any() | (3 - Y[-1] < 2), False),
    ],
)
def test_conditions_mean_what_they_do_in_numpy(given, then, holds):
    answer = nnverify.verify(SUMS, Implies(given, then), workers=1)
    assert (bool(answer), answer.verdict) == (holds, "unsat" if holds else "sat")
    if not holds:
        assert (answer.counterexample.tensors["y"] == run_onnx(SUMS, answer.counterexample.inputs)).all()


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="no truth value"):
        assert 0 <= X <= 1
    for prop, options, message in [
        (Implies(CUBE, Y[2] > 0), {}, r"for the model, X has shape \(3,\) and Y has shape \(2,\)"),
        (Implies(np.ones((3, 1)) >= X, Y > 0), {}, "do not match"),
        (Implies(CUBE, Y * Y > 0), {}, "only linear"),
        (Implies(CUBE, []), {}, "claims nothing"),
        (Implies(CUBE, Y > 0), {"engin": "lp"}, "did you mean engine"),
        ("missing.vnnlib", {}, "missing.vnnlib: cannot be read"),
    ]:
        with pytest.raises(InputError, match=message):
            nnverify.verify(SUMS, prop, **options)


def test_an_assert_cannot_pass_by_accident():
    assert not nnverify.verify(SUMS, Implies(CUBE, iter([Y > 9])))
    data = {"data": [[1, 0, 0], [-1, 0, 0]], "labels": [0, 0], "epsilon": 0.1, "jobs": 1}
    assert [bool(nnverify.certify(SUMS, at_least=share, **data)) for share in (0.5, 0.6)] == [True, False]


def test_assert_verified_fails_readably_and_refuses_an_empty_region():
    nnverify.assert_verified(TEXTBOOK, SPECS / "textbook_holds.vnnlib")
    with pytest.raises(AssertionError, match=r"(?s)violated.vnnlib is violated.*inputs +X_0 = .*meets Y_0"):
        nnverify.assert_verified(TEXTBOOK, SPECS / "textbook_violated.vnnlib")
    with pytest.raises(InputError, match="region is empty"):
        nnverify.assert_verified(SUMS, Implies([CUBE, X[0] > 2], Y > 9))


def test_calls_go_on_after_a_timeout_and_from_threads(endless):
    assert nnverify.verify(*endless, timeout=0.3, workers=1).verdict == "timeout"
    with ThreadPoolExecutor(2) as threads:
        answers = threads.map(lambda k: nnverify.verify(SUMS, Implies(CUBE, 1.9 + k % 2 >= Y), workers=1), range(12))
        assert list(map(bool, answers)) == [False, True] * 6


def test_bounds_radius_certify_and_two_models(tmp_path, monkeypatch):
    import nnverify.bounds.linear  # which must not hide the function

    monkeypatch.chdir(tmp_path)  # a warm worker was started elsewhere
    onnx.save(SUMS, "sums.onnx")
    found = nnverify.bounds("sums.onnx", (X >= 0) & (np.array([1, 2, 3]) >= X))
    assert np.allclose([found.lower, found.upper], [[0, -3], [3, 2]])
    radius = nnverify.radius(SUMS, [0.5, 0, 0.25], norm=1, workers=1)
    assert 0.74 < radius.proved <= 0.75 <= radius.attained < 0.76
    assert nnverify.radius(mlp([(np.eye(2), [5, 0])]), [0, 1], valid_range=(0, 1)).proved == np.inf
    accuracy = nnverify.certify(SUMS, [[1, 0, 0], [0.1, 0, 0], [-1, 0, 0]], labels=[0, 0, 0], epsilon=0.1, jobs=1)
    assert (accuracy.clean, accuracy.certified) == (2 / 3, 1 / 3)
    relu, same = (model_of([node(name, "x")], [1, 1]) for name in ("Relu", "Identity"))
    assert not nnverify.verify(relu, nnverify.Equivalent(same, lower=-1, upper=1, tolerance=0.5))


def test_the_manual_runs_as_an_unguarded_script_and_changes_nothing(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (script := tmp_path / "script.py").write_text(f"""
import sys, nnverify
assert not {{"numpy", "onnx", "click"}} & sys.modules.keys()
import gc, os, random, signal, threading, warnings, numpy as np, onnx
def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
    return repr((handlers, dict(os.environ), os.getcwd(), sys.getrecursionlimit(), gc.isenabled(), warnings.filters,
        np.geterr(), np.random.get_state(), random.getstate(), sys.path))
before = state()
{"".join(examples)}
assert state() == before
""")
    done = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", script], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
