"""`scripts/bench` and `scripts/make_pack`."""

import os
import subprocess
import sys

from support import ROOT, SPECS, cli


def test_it_tabulates_and_catches_a_contradiction(tmp_path):
    rows = [f"{SPECS}/textbook.onnx,{SPECS}/textbook_{name}.vnnlib,60\n" for name in ("holds", "violated")]
    (tmp_path / "instances.csv").write_text("".join(rows))
    command = [sys.executable, ROOT / "scripts" / "bench", tmp_path / "instances.csv", "--peer", "liar=echo unsat"]
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run([*command, "--by-property"], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert "| nnverify | 2 of 2 |" in done.stdout
    assert "| textbook_holds | 1 | 1 (" in done.stdout
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith("textbook_violated.vnnlib")


def test_a_seed_gives_one_pack_whose_violated_half_is_violated(tmp_path):
    for folder in ("a", "b"):
        command = [sys.executable, ROOT / "scripts" / "make_pack", tmp_path / folder, "--only", "deep_2", "--seed", "5"]
        subprocess.run(command, check=True, capture_output=True)
    model, prop, _ = (tmp_path / "a" / "instances.csv").read_text().splitlines()[1].split(",")
    assert all((tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes() for name in (model, prop))
    assert cli("run", tmp_path / "a" / model, tmp_path / "a" / prop).stdout.startswith("sat\n")
