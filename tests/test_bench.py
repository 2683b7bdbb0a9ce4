"""`scripts/bench`."""

import os
import subprocess
import sys

from support import ROOT, SPECS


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
