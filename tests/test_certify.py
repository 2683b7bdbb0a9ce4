"""`nnverify certify`, `nnverify radius`, the gate's stated properties, and the tutorial."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, SPECS, cli, mlp

from nnverify.ir.result import Result, Verdict, Witness
from nnverify.jobs.load import load_model
from nnverify.jobs.radius import _Bisection
from nnverify.properties.robustness import Neighbourhood

CERTIFY = "certify", "model.onnx", "data.csv", "--epsilon", "0.1", "--jobs", "1"


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    """The class is the greater input, so a sample's radius is half the difference of its values."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp([(np.eye(2), [0, 0])]), "model.onnx")
    Path("data.csv").write_text("a,b,label\n0.9,0.1,0\n0.55,0.45,0\n0.2,0.7,0\n0.5,0.5,1\n0.2,0.7,1\n")


def test_certify_sorts_the_samples_and_resumes_only_what_is_unchanged():
    done = cli(*CERTIFY, "--out", "out", "--json", "--at-least", "40%")
    found = json.loads(done.stdout)
    assert (done.returncode, found["clean"], found["attacked"], found["certified"]) == (0, 0.6, 0.4, 0.4)
    assert [sample["outcome"][0] for sample in found["samples"]] == list("cbmmc")
    assert Path("out/results/sample_1.txt").read_text().startswith("sat")
    Path("data.csv").write_text(Path("data.csv").read_text().replace("0.9,0.1", "0.9,0.8"))
    assert cli(*CERTIFY, "--out", "out", "--resume", "--at-least", "0.4").returncode == 1
    assert len(Path("out/journal.jsonl").read_text().split("file_sha256")) - 1 == 3 + 1


def test_a_sample_out_of_time_is_not_certified_and_one_out_of_range_is_named():
    done = cli(*CERTIFY, "--timeout", "0", "--first", "1", "--at-least", "1")
    assert (done.returncode, re.findall(r"[\d.]+%", done.stdout)[:3]) == (3, ["100.00%", "100.00%", "0.00%"])
    done = cli(*CERTIFY, "--valid-range", "0.2,1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "data.csv: sample 0 (line 2): value 1 is 0.1, outside the valid range" in done.stderr


def test_radius_brackets_the_true_one():
    done = cli("radius", "model.onnx", "data.csv", "--index", "0", "--std", "1,1", "--gap", "0.001", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["label"]) == (0, 0)
    assert 0.3996 <= found["proved"] <= 0.4 <= found["attained"] + 1e-7 <= 0.4005
    assert found["inputs"][1] >= found["inputs"][0]
    done = cli("radius", "model.onnx", "data.csv", "--index", "2")
    assert (done.returncode, done.stdout) == (2, "")
    assert "misclassifies this sample, as 1 and not 0" in done.stderr


@pytest.mark.parametrize("hard", [Verdict.TIMEOUT, Verdict.UNKNOWN])
def test_the_bracket_narrows_on_both_sides_of_radii_that_are_hard(hard):
    search = _Bisection(Neighbourhood([0.9, 0.1]).centre(load_model("model.onnx")), 0.01)
    for _ in range(200):
        if (probe := search.next_probe()) is None or search.turn > 100:
            break
        witness = Witness((0.9 - probe, 0.1), (0.0, 0.0), ())
        search.learn(
            probe,
            Result(Verdict.SAT, witness=witness) if probe > 0.5 else Result(Verdict.UNSAT if probe < 0.2 else hard),
        )
    else:
        pytest.fail("it neither ends nor lengthens its turns")
    assert 0.18 < search.bracket.proved < 0.2 < 0.5 < search.bracket.attained < 0.55


def test_a_gate_states_properties_and_each_command_reproduces_its_finding():
    Path("project").mkdir()
    onnx.save(mlp([(np.eye(2), [0.5, 0])]), "project/other.onnx")
    Path("project/gate.toml").write_text("""
        [checks.all]
        models = "../model.onnx"
        robustness = [{ sample = "../data.csv", index = 0, epsilon = 0.1 }, { sample = [0.55, 0.45], epsilon = "1/10" }]
        range = { lower = 0, upper = [1, 2], max = [1.5, inf] }
        monotone = { lower = 0, upper = 1, feature = 0, output_index = 0, tolerance = 0.01 }
        equivalent = { other = "other.onnx", lower = 0, upper = 1, tolerance = 0.4 }
        certify = { data = "../data.csv", epsilon = 0.1, valid_range = [-1, 1], at_least = 0.5 }
        [checks.mistyped]
        models = "../model.onnx"
        certify = { data = "../data.csv", epsilon = 0.1 }
        range = { lower = 0, uper = 1, max = 1 }
        [checks.wrong]
        models = "../model.onnx"
        robustness = { sample = "../data.csv", index = 2, epsilon = 0.1 }
    """)
    assert cli("gate", "project/gate.toml", "--jobs", "1").returncode == 1
    mistyped, *findings, wrong = json.loads(Path("nnverify-gate/gate.json").read_text())["findings"]
    assert [finding["verdict"] for finding in findings] == ["unsat", "sat", "unsat", "unsat", "sat", "sat"]
    assert re.search("it needs at_least.*did you mean upper", mistyped["reason"])
    assert (wrong["verdict"], "misclassifies" in wrong["reason"]) == ("error", True)
    assert "project/../data.csv" in findings[0]["sha256"].keys() & findings[-1]["sha256"].keys()
    assert findings[-1]["accuracy"]["certified"] == 0.4
    assert np.load(findings[1]["counterexample"])["input.x"].shape == (1, 2)
    for finding in findings[-2:]:
        assert cli(*shlex.split(finding["command"])[1:]).returncode == 1


def test_a_batch_takes_several_networks():
    onnx.save(mlp([(np.eye(2), [0.5, 0])]), "other.onnx")
    cli("spec", "equivalent", "model.onnx", "other.onnx", "--lower=0", "--upper=1", "--tolerance=0.4", "-o", "p.vnnlib")
    assert "X_2 to X_3" in cli("inspect", "model.onnx", "p.vnnlib", "--network", "g=other.onnx").stdout
    rows = (f"\"[('g', '{name}.onnx'), ('f', 'model.onnx')]\",p.vnnlib,60\n" for name in ("model", "other"))
    Path("list.csv").write_text("".join(rows))
    assert cli("batch", "list.csv", "--jobs", "1").returncode == 0
    assert re.findall(r",(\w*sat),", Path("nnverify-batch/results.csv").read_text()) == ["unsat", "sat"]


def test_the_tutorial(tmp_path):
    shutil.copytree(SPECS / "digits", tmp_path, dirs_exist_ok=True)
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    steps = re.findall(r"```console\n\$ nnverify (.*)\n((?:.*\n)*?)```", tutorial)
    assert len(steps) <= 5
    assert Path("nnverify.toml").read_text() in tutorial
    for command, shown in steps:
        done = cli(*shlex.split(command))
        assert done.returncode == command.startswith("run"), done.stderr
        # "..." stands for digits that depend on the search.
        assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), done.stdout, re.DOTALL), done.stdout
    assert "data:image/png" in Path("digit.html").read_text()
