"""The three scripts, called as the competition calls them: from elsewhere, and with spaces in every path."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, SPECS, parse_witness

MODEL, HOLDS, VIOLATED = "my nets/textbook.onnx", "my nets/textbook_holds.vnnlib", "my nets/textbook_violated.vnnlib"


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Installs a copy of the project. pip finds the dependencies on PYTHONPATH, and so needs no network."""
    tool = tmp_path_factory.mktemp("tool") / "the tool"
    for name in ("nnverify", "scripts"):
        shutil.copytree(ROOT / name, tool / name, ignore=shutil.ignore_patterns(".venv", "__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tool)
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads the second one inverted
    environment = os.environ | offline | {"PYTHON": sys.executable, "PYTHONPATH": sysconfig.get_path("purelib")}
    scripts = tool / "scripts" / "vnncomp"
    subprocess.run(["./install_tool.sh", "v1"], cwd=scripts, env=environment, check=True)

    def call(name, *arguments):
        relative = os.path.relpath(scripts / f"{name}_instance.sh")
        return subprocess.run([relative, *arguments], env=environment, capture_output=True, timeout=100).returncode

    return call


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(SPECS, tmp_path / "my nets")
    monkeypatch.chdir(tmp_path)


def answer(script, model, prop, timeout):
    Path("the result.txt").write_text("stale\n")
    assert script("prepare", "v1", "any category", model, prop) == 0
    assert script("run", "v1", "any category", model, prop, "the result.txt", timeout) == 0
    return Path("the result.txt").read_text()


def test_both_verdicts_exit_0(script):
    assert answer(script, MODEL, HOLDS, "60") == "unsat\n"
    text = answer(script, MODEL, VIOLATED, "60.5")
    assert text.startswith("sat\n((X_0 ")
    assert parse_witness(text)[1][0] <= -3.5


def test_a_timeout_and_an_error_exit_0(script, endless):
    assert answer(script, *endless, "0.8") == "timeout\n"
    assert answer(script, "no such.onnx", HOLDS, "60") == "error\n"
    assert answer(script, MODEL, HOLDS, "soon") == "error\n"


def test_another_version_of_the_interface_is_refused(script):
    assert script("prepare", "v2", "category", MODEL, HOLDS) == 2
    assert script("run", "v2", "category", MODEL, HOLDS, "result", "60") == 2
