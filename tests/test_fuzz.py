"""A seeded slice of `scripts/fuzz`, the failures that it has kept, and proof that it can fail."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
from fuzzing import campaign, oracles, proofs, queries, readers
from fuzzing.dice import Dice, shrink
from fuzzing.finding import Finding
from fuzzing.problems import FAMILIES, random_problem
from support import ROOT, mlp, property_text, random_layers, verify

from nnverify.bounds import relaxation
from nnverify.certificate.arithmetic import Relaxation
from nnverify.certificate.file import decode
from nnverify.ir.result import Witness
from nnverify.ir.rounding import REAL
from nnverify.ir.steps import EXACT
from nnverify.jobs import decide
from nnverify.jobs.replay import Replay

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def findings(examine, seeds, folder):
    for seed in range(seeds):
        dice = Dice(seed)
        yield examine(dice, folder), dice.tape


def counts_without_fault(examine, seeds, folder):
    counts = Counter()
    for seed, (finding, _) in enumerate(findings(examine, seeds, folder)):
        assert not finding.fault, f"seed {seed}"
        counts += finding.counts
    return counts


def test_a_slice_of_queries(tmp_path):
    counts = counts_without_fault(queries.examine, 40, tmp_path)
    wanted = [*(f"engine: {name}" for name in queries.ENGINES), *(f"problems: {name}" for name in FAMILIES)]
    assert all(counts[name] for name in [*wanted, "answer: sat", "answer: unsat", "oracle: Z3 answers unsat"]), counts


def test_a_slice_of_proofs(tmp_path):
    counts = counts_without_fault(proofs.examine, 25, tmp_path)
    assert counts["checked: genuine"] and counts["checked: doctored too"]


@pytest.mark.parametrize("name", readers.READERS)
def test_a_slice_of_damaged_files(name, tmp_path):
    counts = counts_without_fault(partial(readers.examine, name), 80, tmp_path)
    assert counts[f"{name}: read"] and counts[f"{name}: refused"]


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/kept").iterdir()), ids=lambda folder: folder.name)
def test_a_kept_failure_stays_fixed(folder, tmp_path):
    kept = json.loads((folder / "fault.json").read_text())
    copy, recipe = shutil.copytree(folder, tmp_path / "kept"), kept["recipe"]
    files, certificate = queries.Files((str(copy / "model.onnx"), str(copy / "property.vnnlib"))), copy / "certificate"
    if "reader" in recipe:
        assert not readers.try_reading(recipe["reader"], copy).fault
    elif "forged" in recipe:
        assert not any(proofs.objection(files, certificate, is_true=False))
    elif kept["kind"] == "proof refused":
        certificate.write_bytes(queries.Query(recipe["options"], limit=60).ask(files).certificate)
        assert files.check(certificate).verdict == "unsat"
    else:
        assert kept["kind"] != f"wrong: {queries.Query(**recipe).ask(files).verdict}"


@pytest.mark.parametrize("engine", ["input-bab", "relu-bab"])
def test_a_strict_property_with_room_is_certified_without_rationals(engine):
    """This was an overrun: the exact steps of a tie take exponential time."""
    model = mlp(random_layers(np.random.default_rng(0), [2, 4, 1]))
    result = verify(model, property_text(2, 1, [(-1, 1)] * 2, "(> Y_0 100)"), engine=engine, certificate=True)
    assert result.verdict == "unsat"
    assert EXACT not in decode("", result.certificate).steps.kinds


def test_the_oracles_read_a_network_as_onnxruntime_does():
    """But for the few that magnify their own rounding errors."""
    agreeing = 0
    for seed in range(60):
        graph = random_problem(Dice(seed), ("piecewise", "smooth", "wide")[seed % 3]).graph
        session = oracles.session_of(graph.model().SerializeToString(), is_optimised=False)
        outputs = np.vstack([oracles.executed(session, point) for point in graph.samples[0]])
        agreeing += np.abs(outputs - graph.samples[-1]).max() <= np.abs(outputs).max() / 100
    assert agreeing >= 54


def lower_the_chord(monkeypatch):
    def relax_relu(*arguments, sound=relaxation.relax_relu):
        low, high, intercept = sound(*arguments)
        return low, high, intercept * 0.9

    monkeypatch.setattr(relaxation, "relax_relu", relax_relu)


def forget_float32(monkeypatch):
    monkeypatch.setattr(decide, "precision_of", lambda *_: REAL)


def skip_the_replay(monkeypatch):
    monkeypatch.setattr(Replay, "witness", lambda _, inputs, outputs: Witness(tuple(inputs), tuple(outputs), ()))
    monkeypatch.setattr("nnverify.jobs.replay._margin", lambda *_: 0.0)


def check_with_a_tolerance(monkeypatch):
    def least(*arguments, sound=Relaxation.least):
        bound, slopes = sound(*arguments)
        return bound + 1e-9, slopes

    monkeypatch.setattr(Relaxation, "least", least)


@pytest.mark.parametrize(
    ("sabotage", "examine", "kind"),
    [
        (lower_the_chord, partial(queries.examine, family="piecewise"), "wrong: unsat"),
        (forget_float32, partial(queries.examine, family="float32"), "wrong: unsat"),
        (skip_the_replay, queries.examine, "wrong: sat"),
        (check_with_a_tolerance, proofs.examine, "forgery accepted"),
    ],
)
def test_an_injected_fault_is_caught(sabotage, examine, kind, monkeypatch, tmp_path):
    sabotage(monkeypatch)
    found = findings(examine, 200, tmp_path)
    assert any(finding.fault and finding.fault.kind == kind for finding, _ in found)


def test_a_failure_shrinks_to_its_cause():
    assert shrink((9, 4, 700, 3, 0, 8) * 5, lambda tape: max(tape, default=0) >= 100, tries=300) == (175,)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_dies_is_a_finding_and_the_next_seed_goes_on():
    def examine(dice, folder):
        if number := dice.below(100):
            os.kill(os.getpid(), number)
        return Finding()

    found = campaign.findings(examine, [(0,), (signal.SIGKILL,), (signal.SIGPROF,), (0,)])
    assert [finding.fault and finding.fault.kind for finding, _ in found] == [None, "crash: status -9", "overrun", None]


def test_the_script_counts_its_seeds(tmp_path):
    command = [sys.executable, ROOT / "scripts/fuzz", "list", "--seeds", "20", "--keep", tmp_path]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    assert ["20", "seeds"] in lines
    assert ["0", "faults"] in lines
