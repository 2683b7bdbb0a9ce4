"""A full disk, an unwritable path, a signal and a lost worker, for the commands that write files."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from batches import ENDLESS, HOLDS, VIOLATED, table, verdicts, write_list
from processes import children, is_alive, start, wait_for
from support import NNVERIFY, cli

from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.pool import runner
from nnverify.jobs.pool.dispatch import dispatch
from nnverify.jobs.pool.local import LocalVenue
from nnverify.jobs.pool.task import Request
from nnverify.jobs.supervisor import Worker
from nnverify.search.memory import allowed_bytes

WRITERS = {
    "run": "run textbook.onnx textbook_violated.vnnlib --result OUT",
    "export": "export textbook.onnx textbook_holds.vnnlib -o OUT",
    "spec": "spec range textbook.onnx --lower 0 --upper 1 --max 1 -o OUT",
    "verify": "verify textbook_violated.vnnlib --network f=textbook.onnx --serialise-assignments OUT",
    "batch": "batch list.csv --out OUT",
    "gate": "gate holds.toml --out OUT",
    "init": "gate --init OUT",
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python 3.11 would keep bytecode that `disk_of` cuts short
    write_list(".", f"{HOLDS},60")
    for name, pair in {"holds": HOLDS, "endless": ENDLESS}.items():
        Path(f"{name}.toml").write_text('[checks.one]\nmodels = "{}"\nproperties = "{}"\n'.format(*pair.split(",")))


def disk_of(size):
    """No file can grow past it."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_named_and_leaves_no_partial_file(name):
    before = files()
    done = cli(*WRITERS[name].replace("OUT", "out").split(), preexec_fn=disk_of(3))
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:10], line[-16:]) == (2, "error: out", "(File too large)")
    empty_tables = {"out/journal.jsonl": b"", "out/results.csv": b""} if name == "batch" else {}
    assert files() == before | empty_tables


@pytest.mark.parametrize("name", ["run", "export", "spec", "batch", "gate", "init"])
def test_an_unwritable_path_is_named(name):
    before = files()
    done = cli(*WRITERS[name].replace("OUT", "list.csv/out").split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line[:19], line[-17:]) == (2, "error: list.csv/out", "(Not a directory)")
    assert files() == before


def test_a_batch_that_fills_the_disk_keeps_whole_rows_and_resumes():
    write_list(".", *[f"{HOLDS},60", f"{VIOLATED},60"] * 3)
    done = cli("batch", "list.csv", "--out", "out", "--jobs", 1, preexec_fn=disk_of(3000))
    assert done.returncode == 2
    assert done.stderr == "error: out/journal.jsonl: the results cannot be written (File too large)\n"
    saved = [json.loads(line) for line in Path("out/journal.jsonl").read_text().splitlines()]
    assert 0 < len(saved) == len(table("out")) < 6
    assert f"({len(saved)} kept from before)" in cli("batch", "list.csv", "--out", "out", "--resume").stdout
    assert verdicts("out") == ["unsat", "sat"] * 3


@pytest.mark.parametrize("name", ["run", "export", "batch", "gate"])
def test_an_answer_that_cannot_be_printed_is_an_error(name):
    command = WRITERS[name].replace("-o OUT", "").replace("OUT", "out").split()
    with open("/dev/full", "w") as full:
        done = subprocess.run([*NNVERIFY, *command], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: stdout: the output cannot be written (No space left on device)\n"


def test_an_answer_that_is_cut_short_is_an_error_also_when_unbuffered():
    with open("out", "w") as out:
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        done = subprocess.run([*NNVERIFY, "--version"], stdout=out, env=environment, preexec_fn=disk_of(3))
    assert done.returncode == 2


def test_a_reader_that_has_seen_enough_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*NNVERIFY, "export", *HOLDS.split(",")], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("command", ["gate endless.toml", "batch list.csv"])
def test_sigterm_leaves_no_process_and_no_verdict(endless, command):
    write_list(".", f"{ENDLESS},600")
    running, worker = start(*command.split(), "--out", "out")
    running.terminate()
    assert (running.communicate(timeout=60), running.returncode) == (("", "interrupted\n"), 128 + signal.SIGTERM)
    assert not any(content for path, content in files().items() if path.startswith("out"))
    wait_for(lambda: not is_alive(worker))


def test_sigterm_ends_the_compilers_of_a_warmup():
    assert cli("warmup").stdout.startswith("The kernels are compiled")
    running, worker = start("warmup", env=os.environ | {"NNVERIFY_CACHE": "cold"})
    compilers = wait_for(lambda: children(worker))
    running.terminate()
    assert running.communicate(timeout=60) == ("", "interrupted\n")
    wait_for(lambda: not any(map(is_alive, compilers)))
    assert not list(Path("cold").glob("*.o"))


def test_a_gate_whose_workers_are_killed_fails(endless):
    running, first = start("gate", "endless.toml", "--out", "out")
    os.kill(first, signal.SIGKILL)
    os.kill(wait_for(lambda: set(children(running.pid)) - {first}).pop(), signal.SIGKILL)
    assert "the worker process was killed" in "".join(running.communicate(timeout=60))
    assert running.returncode == 2
    assert "the worker process was killed" in Path("out/junit.xml").read_text()


def test_a_batch_whose_worker_cannot_start_ends_at_once():
    write_list(".", *[f"{HOLDS},60"] * 50)
    os.mkdir("broken")
    Path("broken/onnxruntime.py").write_text("open('starts', 'a').write('.')\nraise ImportError('a bad installation')")
    path = os.pathsep.join(["broken", *filter(None, [os.environ.get("PYTHONPATH")])])
    done = cli("batch", "list.csv", "--out", "out", "--jobs", 1, env=os.environ | {"PYTHONPATH": path})
    (line,) = done.stderr.splitlines()
    assert (done.returncode, table("out"), len(Path("starts").read_text()) < 10) == (2, [], True)
    assert line.startswith("error: a worker could not start: ")
    assert line.endswith("a bad installation")


def test_a_worker_collects_the_garbage_of_earlier_requests():
    script = """
import gc, weakref
from nnverify.jobs.worker import _answer
class Cycle: pass
_answer(lambda: ["unknown"], print)
cycle = Cycle(); cycle.itself = cycle; watch = weakref.ref(cycle); del cycle
_answer(lambda: ["unknown"], print)
gc.collect()
print(watch())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "None\n"


def test_jobs_share_the_memory_unless_a_limit_is_given(monkeypatch):
    class Echo(Worker):
        def call(self, job, arguments, *_):
            return Result(Verdict.UNKNOWN, *(str(task.options.memory_limit) for task in arguments))

    monkeypatch.setattr(runner, "Worker", Echo)
    requests = {n: Request(*HOLDS.split(","), Options(memory_limit=limit)) for n, limit in enumerate([None, 0.5])}
    seen = {}
    dispatch(requests, LocalVenue(2, 2, 1), lambda n, _, answer: seen.update({n: float(answer.result.reason)}))
    assert seen == {0: allowed_bytes() / 2**31, 1: 0.5}
