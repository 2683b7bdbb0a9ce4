"""`nnverify export`, read back by other solvers."""

import subprocess
import sys

import pytest
import z3
from support import SPECS, cli, mlp, property_text, random_query, save

# In a process of its own, since OR-Tools bundles another build of HiGHS.
READ_WITH_HIGHS = """
import sys, highspy
solver = highspy.Highs()
solver.silent()
assert solver.readModel(sys.argv[1]) != highspy.HighsStatus.kError
solver.run()
print(solver.modelStatusToString(solver.getModelStatus()))
"""


def is_satisfiable(path):
    if path.suffix == ".smt2":
        solver = z3.Solver()
        solver.from_file(str(path))
        return {"sat": True, "unsat": False}[str(solver.check())]
    status = subprocess.run([sys.executable, "-c", READ_WITH_HIGHS, path], capture_output=True, text=True, check=True)
    return {"Optimal": True, "Infeasible": False}[status.stdout.strip()]


@pytest.mark.parametrize("ending", ["smt2", "lp", "mps"])
def test_another_solver_gives_the_same_answer(tmp_path, ending):
    boxes = "(or (and (<= 0 X_0 1) (>= Y_0 {})) (and (<= 3 X_0 4) (<= Y_0 4)))"
    identity = mlp([([[1.0, 1.0]], [0.0])])
    queries = [random_query(seed, scale) for seed, scale in enumerate([1.0, 2.0**-30, 2.0**60] * 3)] + [
        (identity, property_text(2, 1, [(-9, 9), (2, 2)], boxes.format(limit)), limit < 3) for limit in (2.9, 3.1)
    ]
    for model, text, is_sat in [*queries, (identity, property_text(2, 1, [(1, 0), (0, 1)]), False)]:
        assert cli("export", *save(tmp_path, model, text), "-o", tmp_path / f"query.{ending}").returncode == 0
        assert is_satisfiable(tmp_path / f"query.{ending}") == is_sat


@pytest.mark.parametrize("kind", ["lp", "mps"])
def test_no_digit_is_lost(tmp_path, kind):
    files = save(tmp_path, mlp([([[0.1]], [0.0])]), property_text(1, 1, [(0, 1 / 3)], "(<= Y_0 1)"))
    text = cli("export", *files, "--format", kind).stdout
    assert "0.10000000149011612" in text
    assert repr(1 / 3) in text


def test_export_never_replaces_an_input(tmp_path):
    (tmp_path / "p").write_text("; mine")
    assert cli("export", SPECS / "textbook.onnx", tmp_path / "p", "-o", tmp_path / "p").returncode == 2
    assert (tmp_path / "p").read_text() == "; mine"
