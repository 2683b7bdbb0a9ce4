"""`--certificate` and `nnverify check`, as users run them."""

import gzip
import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from batches import HOLDS as HOLDS_ROW
from batches import VIOLATED as VIOLATED_ROW
from batches import write_list
from support import ROOT, SPECS, cli, mlp, model_of, node, property_text, save, verify

import nnverify
from nnverify.ir.errors import InputError
from nnverify.jobs.check import check

MODEL, HOLDS, VIOLATED = (SPECS / f"textbook{end}" for end in (".onnx", "_holds.vnnlib", "_violated.vnnlib"))
DOUBLE = mlp([([[2.0]], [0.0])])
VERSION_2 = """(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1,1]) (declare-output P float32 [1,1]))
(assert (>= A[0,0] 0.0)) (assert (<= A[0,0] 1.0)) (assert (>= P[0,0] LIMIT))"""


def checked(folder, files, content, arithmetic="real"):
    """In this process."""
    Path(folder, "evidence").write_bytes(content if isinstance(content, bytes) else content.encode())
    with np.errstate(all="ignore"):
        return check(*map(str, files), str(Path(folder, "evidence")), arithmetic, math.inf, print)


def test_a_certificate_is_written_after_unsat_only_and_checks(tmp_path):
    path = tmp_path / "proof.cert"
    assert cli("run", MODEL, HOLDS, "--certificate", path).stdout == "unsat\n"
    done = cli("check", MODEL, HOLDS, path)
    assert (done.returncode, done.stdout) == (0, "valid\n")
    assert "exact real arithmetic" in done.stderr
    done = cli("check", MODEL, VIOLATED, path)
    assert (done.returncode, done.stdout) == (1, "invalid\n")
    assert "another property" in done.stderr
    assert cli("run", MODEL, VIOLATED, "--certificate", path, "--result", tmp_path / "out").returncode == 1
    assert not path.exists()
    assert cli("check", MODEL, VIOLATED, tmp_path / "out").stdout == "valid\n"


def test_a_certificate_replaces_no_input_and_fails_early(tmp_path):
    prop = shutil.copy(HOLDS, tmp_path)
    assert "is an input" in cli("run", MODEL, prop, "--certificate", prop).stderr
    assert Path(prop).read_text() == HOLDS.read_text()
    done = cli("run", MODEL, HOLDS, "--certificate", tmp_path / "missing" / "proof.cert")
    assert (done.returncode, done.stdout) == (2, "error\n")
    assert "the certificate cannot be written" in done.stderr


@pytest.mark.parametrize(
    ("model", "box", "options", "cause"),
    [
        (DOUBLE, [(0, 1)], {"engine": "milp"}, "--engine milp cannot give one"),
        (DOUBLE, [(0, 1)], {"tighten": "lp"}, "--tighten lp cannot give one"),
        (DOUBLE, [], {}, "bound on every input"),
        (model_of([node("Sigmoid", "x")], [1, 1]), [(0, 1)], {}, "piecewise-linear network, but found the sigmoid"),
        (DOUBLE, [(0, 3e38)], {"arithmetic": "float32"}, "overflow"),
    ],
)
def test_what_cannot_give_a_certificate_says_so(model, box, options, cause):
    with pytest.raises(InputError, match=cause):
        verify(model, property_text(1, 1, box, "(<= Y_0 -1)"), certificate=True, **options)


def test_a_certificate_is_tied_to_the_model_the_meaning_and_the_arithmetic(tmp_path):
    text = property_text(1, 1, [(0, 1)], "(>= Y_0 3)")
    real, float32 = (verify(DOUBLE, text, certificate=True, arithmetic=a).certificate for a in ("real", "float32"))
    files = save(tmp_path, DOUBLE, "; retyped\r\n" + text.replace("(>= Y_0 3)", "(<=  3.0 Y_0)"))
    assert checked(tmp_path, files, gzip.compress(real)).verdict == "unsat"
    assert checked(tmp_path, files, float32, "float32").arithmetic == "float32"
    assert "does not cover float32" in checked(tmp_path, files, real, "float32").reason
    assert (
        "does not cover float32"
        in checked(tmp_path, save(tmp_path, DOUBLE, VERSION_2.replace("LIMIT", "3.0")), real).reason
    )
    assert "another model" in checked(tmp_path, save(tmp_path, mlp([([[2.5]], [0.0])]), text), real).reason


def test_external_weights_count_as_the_model(tmp_path):
    def saved(weight):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(
            mlp([([[weight]], [0.0])]), files[0], save_as_external_data=True, location="weights", size_threshold=0
        )

    files = save(tmp_path, DOUBLE, property_text(1, 1, [(0, 1)], "(>= Y_0 3)"))
    saved(2.0)
    cli("run", *files, "--certificate", tmp_path / "proof.cert")
    assert checked(tmp_path, files, content := (tmp_path / "proof.cert").read_bytes()).verdict == "unsat"
    saved(4.0)
    assert checked(tmp_path, files, content).verdict == "unknown"


def test_a_stored_certificate_of_version_1_checks(tmp_path):
    files = ROOT / "tests" / "stored"
    for path in (files / f"{name}.cert" for name in ("boxes", "cuts", "tie")):
        assert (
            checked(tmp_path, (files / "model.onnx", path.with_suffix(".vnnlib")), path.read_bytes()).verdict == "unsat"
        )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-5], "damaged"),
        (lambda content: content[:30], "damaged"),
        (lambda content: content.replace(b'"version": 1', b'"version": 2'), "later nnverify"),
        (lambda content: content.replace(b'"lengths": [', b'"lengths": [99999999999'), "limit of 4 GiB"),
    ],
)
def test_a_damaged_file_is_an_error(tmp_path, damage, cause):
    text = property_text(1, 1, [(0, 1)], "(>= Y_0 3)")
    with pytest.raises(InputError, match=cause):
        checked(tmp_path, save(tmp_path, DOUBLE, text), damage(verify(DOUBLE, text, certificate=True).certificate))


@pytest.mark.parametrize(
    ("content", "verdict", "reason"),
    [
        ("sat\n((X_0 0.25)\n (Y_0 0.5))\n", "sat", ""),
        ("\ufeffviolated\r\n(\r\n(X_0  +2.5e-1)\r\n(Y_0 -7))", "sat", ""),
        ("((X_0 0.300000012))", "sat", ""),  # outside the range, but its float32 is the upper end
        ("sat\n((X_0 0.125) (Y_0 99))", "unknown", "do not meet the formula"),
        ("sat\n((X_0 (- 0.25)))", "unknown", "X_0 = -0.25 is outside its range, 0.0 to 0.30000001192092896"),
        ("sat\n((X_0 0.4))", "unknown", "outside its range"),
    ],
)
def test_any_tools_witness_is_replayed(tmp_path, content, verdict, reason):
    files = save(tmp_path, DOUBLE, property_text(1, 1, [(0, np.float32(0.3))], "(>= Y_0 0.5)"))
    result = checked(tmp_path, files, content)
    assert result.verdict == verdict
    assert reason in result.reason


@pytest.mark.parametrize(
    ("box", "assertion", "values", "verdict"),
    [
        ([(0, 0.1)] * 2, "(> Y_0 0.1)", "0.1 0", "unknown"),  # only the float32 above the range would meet it
        ([(0, 1)] * 2, "(> Y_0 X_0)", "0.1 0", "unknown"),
        ([(0, 0.1)] * 2, "(> Y_0 0.09)", "0.1 0", "sat"),
        ([(0, 0.1)] * 2, "(> Y_0 0.09)", "0.10000000149011612 0", "unknown"),
        ([(0.1, 0.1), (0, np.float32(0.3))], "(> Y_0 0.09)", "0.1 0.300000012", "sat"),
        ([(0.1, 0.1), (0, 1)], "(> Y_0 0.09)", "0.100000001 0", "sat"),
        ([(0.1, 0.1), (0, 1)], "(= X_0 X_1)", "0.1 0.1", "sat"),
        ([(0, 1)] * 2, "(or (and (<= X_0 0.1) (> Y_0 0.1)) (>= X_0 0.9))", "0.1 0", "unknown"),
        ([(0, 1)] * 2, "(or (and (<= X_0 0.1) (> Y_0 0.09)) (>= X_0 0.9))", "0.1 0", "sat"),
    ],
)
def test_a_witness_counts_in_the_models_type_and_inside_its_box(tmp_path, box, assertion, values, verdict):
    files = save(tmp_path, mlp([([[1.0, 0.0]], [0.0])]), property_text(2, 1, box, assertion))
    assert checked(tmp_path, files, "sat\n((X_0 {}) (X_1 {}))".format(*values.split())).verdict == verdict


def test_a_witness_of_version_2_is_replayed(tmp_path):
    files = save(tmp_path, DOUBLE, VERSION_2.replace("LIMIT", "1.0"))
    assert checked(tmp_path, files, "sat\nA float32 [1,1]\n0.5\nP float32 [1,1]\n0.0\n").verdict == "sat"
    assert checked(tmp_path, files, "sat\nA float32 [1, 1]\n0.25\nP float32 [1,1]\n9.0\n").verdict == "unknown"
    assert checked(tmp_path, files, "sat" + "\n" * 10**6 + "((X_0 0.5))").verdict == "sat"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("unsat\n", "nothing to check"),
        ("sat\n", "neither a certificate nor a result with a witness"),
        ("sat\n((X_0 1))", "no value for X_1"),
        ("sat\n((X_0 1)\n(X_1 nan))", "line 3: the value of X_1"),
        ("sat\n((X_0 1) (X_1 0) (X_0 2))", "X_0 is given two values"),
        ("sat\n((X_0 1) (X_1 0) (X_2 2))", "no X_2"),
    ],
)
def test_a_result_without_a_whole_witness_is_an_error(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        checked(tmp_path, (MODEL, VIOLATED), content)


def test_a_batch_writes_a_certificate_for_each_unsat_and_resumes_by_them(tmp_path):
    write_list(tmp_path, f"{HOLDS_ROW},60", f"{VIOLATED_ROW},60")
    command = "batch", "list.csv", "--certificate", "proofs", "--resume", "--jobs", 1
    assert cli(*command, cwd=tmp_path).returncode == 0
    (path,) = (tmp_path / "proofs").iterdir()
    path.write_bytes(b"damaged")
    assert cli(*command, cwd=tmp_path).returncode == 0
    assert path.name == "textbook__textbook_holds.cert"
    assert checked(tmp_path, (MODEL, HOLDS), path.read_bytes()).verdict == "unsat"


def test_the_api_writes_a_certificate(tmp_path):
    assert nnverify.verify(MODEL, HOLDS, certificate=(path := tmp_path / "proof.cert"))
    assert checked(tmp_path, (MODEL, HOLDS), path.read_bytes()).verdict == "unsat"
    assert not nnverify.verify(MODEL, VIOLATED, certificate=path)
    assert not path.exists()


def test_a_gate_records_its_certificates(tmp_path):
    write_list(tmp_path)
    (tmp_path / "nnverify.toml").write_text(
        '[checks.safe]\nmodels = ["textbook.onnx"]\nproperties = ["textbook_holds.vnnlib"]\n'
    )
    assert cli("gate", "--certificate", "proofs", cwd=tmp_path).returncode == 0
    (finding,) = json.loads((tmp_path / "nnverify-gate" / "gate.json").read_text())["findings"]
    result = checked(tmp_path, (MODEL, HOLDS), (tmp_path / finding["certificate"]).read_bytes())
    assert (result.verdict, result.arithmetic) == ("unsat", finding["arithmetic"])
