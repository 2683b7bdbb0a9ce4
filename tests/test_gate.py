"""`nnverify gate`."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from support import ROOT, SPECS, cli, model_of, node, property_text, save

GOOD = 'models = ["good.onnx"]\nproperties = ["in_range.vnnlib"]\n'


@pytest.fixture(autouse=True)
def in_the_example(tmp_path, monkeypatch):
    shutil.copytree(SPECS / "controller", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def gate(text=None, *options):
    """The finished command, and the findings in its record."""
    if text is not None:
        Path("nnverify.toml").write_text(text)
    done = cli("gate", *options)
    record = json.loads(Path("nnverify-gate/gate.json").read_text())
    junit = ElementTree.parse("nnverify-gate/junit.xml").getroot()
    passed = done.returncode == 0
    assert (record["format"], record["passed"]) == (1, passed)
    assert (junit.get("failures") == junit.get("errors") == "0") == passed
    assert Path("nnverify-gate/summary.md").read_text().startswith("## The gate passes") == passed
    return done, record["findings"]


def reproduce(finding):
    return cli(*shlex.split(finding["command"])[1:])


def test_the_good_controller_passes_and_its_files_are_recorded():
    done, findings = gate()
    assert (done.returncode, [finding["verdict"] for finding in findings]) == (0, ["unsat"] * 3)
    assert [findings[0]["options"][key] for key in ("timeout", "arithmetic")] == [60, "float32"]
    names = "good.onnx", "brakes_when_close.vnnlib"
    assert findings[0]["sha256"] == {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in names}


def test_the_regressed_controller_fails_with_a_counterexample_to_train_on():
    done, (failure, *others) = gate(None, "regressed.toml")
    assert (done.returncode, failure["verdict"], {other["verdict"] for other in others}) == (1, "sat", {"unsat"})
    assert failure["command"] in done.stdout
    assert reproduce(failure).returncode == 1
    saved = np.load(failure["counterexample"])
    (brake,) = onnxruntime.InferenceSession("regressed.onnx").run(None, {"x": saved["input.x"]})
    ((gap, speed),) = saved["input.x"]
    assert gap <= 15 <= speed
    assert brake == saved["output.y"] <= 0.8
    assert gate(None, "regressed.toml", "--check", "comfort")[0].returncode == 0
    assert Path(failure["counterexample"]).exists()


def test_the_script_trains_both_controllers():
    for model in Path().glob("*.onnx"):
        model.unlink()
    subprocess.run([sys.executable, ROOT / "scripts" / "train_controller", "."], check=True)
    assert [gate(None, name)[0].returncode for name in ("nnverify.toml", "regressed.toml")] == [0, 1]


@pytest.mark.parametrize(
    ("box", "conditions", "cause"),
    [
        ([(1, 0), (0, 1)], ["(>= Y_0 0)"], "the input region is empty (X_0 runs from 1.0 to 0.0)"),
        ([(0, 1)] * 2, ["(>= Y_0 2)", "(or (<= Y_0 1) (< Y_0 2))"], "the condition contradicts itself"),
        ([(0, 1)] * 2, ["(>= Y_0 0)", "(>= (+ X_0 X_1) 3)"], "the condition contradicts itself"),
    ],
)
def test_a_vacuous_proof_fails(box, conditions, cause):
    Path("in_range.vnnlib").write_text(property_text(2, 1, box, *conditions))
    done, (finding,) = gate(f"[checks.a]\n{GOOD}")
    assert done.returncode == 2
    assert f"in_range.vnnlib: {cause}" in done.stdout
    assert cause in reproduce(finding).stderr


def test_a_timeout_fails(endless):
    done, (finding,) = gate('timeout = 0.5\n[checks.a]\nmodels = "model.onnx"\nproperties = "property.vnnlib"')
    assert (done.returncode, finding["verdict"], reproduce(finding).stdout) == (3, "timeout", "timeout\n")


def test_an_unknown_fails():
    save(".", model_of([node("Relu", "x")], [1]), property_text(1, 1, [(0, 1)], "(= Y_0 0.3)"))
    done, (finding,) = gate('[checks.a]\nmodels = "model.onnx"\nproperties = "property.vnnlib"')
    assert (done.returncode, finding["verdict"], reproduce(finding).stdout) == (3, "unknown", "unknown\n")


def test_a_proof_on_a_floating_point_solvers_word_does_not_count():
    shutil.copytree(SPECS, "specs")
    files = 'models = "specs/textbook.onnx"\nproperties = "specs/textbook_holds.vnnlib"\n'
    done, (milp, smt) = gate(f'[checks.a]\n{files}engine = "milp"\n[checks.b]\n{files}engine = "smt"')
    assert (done.returncode, milp["verdict"], smt["verdict"]) == (3, "unknown", "unsat")
    assert "which a gate does not accept" in milp["reason"]


def test_a_query_that_declares_float32_is_reported_as_proved_for_it():
    cli("spec", "range", "good.onnx", "--lower=0", "--upper=100,30", "--max=2", "-o", "typed.vnnlib")
    done, (finding,) = gate('arithmetic = "real"\n[checks.a]\nmodels = "good.onnx"\nproperties = "typed.vnnlib"')
    assert (finding["arithmetic"], "1 of 1 proved, in float32" in done.stdout) == ("float32", True)
    Path("list.csv").write_text("good.onnx,typed.vnnlib\ngood.onnx,in_range.vnnlib\n")
    assert "in real arithmetic, and 1 of them in float32 too" in cli("batch", "list.csv", "--jobs=1").stdout


MISTAKES = {
    f"[checks.a]\n{GOOD}timeuot = 5": "checks.a: unknown key 'timeuot' (did you mean timeout?)",
    f"arithmetik = 'real'\n[checks.a]\n{GOOD}": "unknown key 'arithmetik' (did you mean arithmetic?)",
    f"[checks.a]\n{GOOD}[check.b]\n{GOOD}": "unknown key 'check' (did you mean checks?)",
    f"[checks.a]\n{GOOD}timeout = '5'": "checks.a: timeout is '5', but must be a number",
    f"[checks.a]\n{GOOD}arithmetic = 'float16'": "checks.a: arithmetic is 'float16', but must be one of real, float32",
    "[checks.a]\nmodels = ['good.onnx']\nproperties = []": "checks.a: properties must list files",
    f"[checks]\n{GOOD}": "checks.models: it is a value, where a check is expected",
    "": "it has no check",
    "[checks.a": "it is not valid TOML",
    f"format = 2\n[checks.a]\n{GOOD}": "its format is 2",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_in_the_file_fails(text):
    done, _ = gate(text)
    assert done.returncode == 2
    assert f"nnverify.toml: {MISTAKES[text]}" in done.stdout


def test_a_pattern_that_matches_nothing_fails_its_check_while_the_others_run():
    lost = 'models = ["good.onnx"]\nproperties = ["in_*.vnnlib", "lost/*"]\n'
    done, (failure, other) = gate(f"[checks.a]\n{lost}[checks.b]\n{GOOD}")
    assert (done.returncode, other["verdict"]) == (2, "unsat")
    assert "'lost/*' matches no file" in failure["reason"]
    assert "lost/*: cannot be read" in reproduce(failure).stderr
    assert gate(None, "--check", "c")[0].returncode == 2


def test_pyproject_serves_as_well_but_not_beside_the_other():
    Path("pyproject.toml").write_text(f"\ufeff[project]\nname = 'x'\n[tool.nnverify.checks.a]\n{GOOD}", newline="\r\n")
    assert "keep one" in gate()[0].stdout
    Path("nnverify.toml").unlink()
    assert gate()[0].returncode == 0


def test_init_writes_a_usable_file_and_overwrites_none():
    before = Path("nnverify.toml").read_text()
    assert (cli("gate", "--init").returncode, Path("nnverify.toml").read_text()) == (2, before)
    Path("nnverify.toml").unlink()
    assert cli("gate", "--init").returncode == 0
    assert gate()[0].returncode == 2
    for name, folder in {"good.onnx": "models", "in_range.vnnlib": "properties"}.items():
        Path(folder).mkdir()
        shutil.copy(name, folder)
    assert gate()[0].returncode == 0


def test_names_stay_text():
    shutil.copy("regressed.onnx", model := "-it's $(a) <b>[c].onnx")
    name = "../<i>|*x*\\u0001\\n# y"
    _, (finding,) = gate(f'[checks."{name}"]\nmodels = ["{model}"]\nproperties = ["brakes_*"]')
    assert Path(finding["counterexample"]).parent == Path("nnverify-gate/counterexamples")
    assert reproduce(finding).returncode == 1
    assert ElementTree.parse("nnverify-gate/junit.xml").find("testsuite").get("name") == r"../<i>|*x*\x01\n# y"
    assert r"| ../\<i\>\|\*x\*\\x01\\n\# y | **FAIL**" in Path("nnverify-gate/summary.md").read_text()
