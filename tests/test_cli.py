"""The command line, run as users run it."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import processes, start, wait_for
from support import (
    NNVERIFY,
    ROOT,
    SPECS,
    cli,
    mlp,
    model_of,
    node,
    parse_witness,
)

MODEL, HOLDS, VIOLATED = (SPECS / f"textbook{end}" for end in (".onnx", "_holds.vnnlib", "_violated.vnnlib"))


def test_unsat_says_its_arithmetic(tmp_path):
    for arithmetic in ("real", "float32"):
        done = cli("run", MODEL, HOLDS, "--result", tmp_path / "out", "--arithmetic", arithmetic)
        assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (0, "unsat\n", "unsat\n")
        assert "real arithmetic" in done.stderr
        assert ("float32" in done.stderr) == (arithmetic == "float32")


def test_sat_gives_a_witness_and_explains_it(tmp_path):
    done = cli("run", MODEL, VIOLATED, "--result", tmp_path / "out")
    assert (done.returncode, done.stdout) == (1, (tmp_path / "out").read_text())
    assert done.stdout.startswith("sat\n((X_0 ")
    (a, b), (y,) = parse_witness(done.stdout)
    assert y == pytest.approx(-max(a + b, 0) - max(a - b, 0))
    assert y <= -3.5
    assert "meets Y_0 <= -3.5, by" in done.stderr


def test_json_is_one_document():
    document = json.loads(cli("run", MODEL, VIOLATED, "--json", "--no-attack").stdout)
    assert (document["format"], document["verdict"], document["engine"]) == (1, "sat", "input-bab")
    assert document["witness"]["constraints"][0]["margin"] == -3.5 - document["witness"]["outputs"][0]
    assert document["statistics"]["subproblems"] > 0
    assert json.loads(cli("run", "missing.onnx", HOLDS, "--json").stdout)["verdict"] == "error"


def test_a_timeout_reports_how_far_it_got(endless, tmp_path):
    done = cli("run", *endless, "--timeout", 3, "--result", tmp_path / "out")
    assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (3, "timeout\n", "timeout\n")
    assert "time limit of 3 s" in done.stderr
    assert "best bound -" in done.stderr


def test_the_limit_holds_when_the_worker_cannot_answer(endless):
    command, worker = start("run", *endless, "--timeout", 2)
    os.kill(worker, signal.SIGSTOP)
    assert command.communicate(timeout=60)[0] == "timeout\n"
    assert worker not in [pid for pid, _, _ in processes()]


def test_a_killed_worker_is_an_error(endless, tmp_path):
    command, worker = start("run", *endless, "--result", tmp_path / "out")
    os.kill(worker, signal.SIGKILL)
    output, complaint = command.communicate(timeout=60)
    assert (command.returncode, output, (tmp_path / "out").read_text()) == (2, "error\n", "error\n")
    assert "worker process was killed" in complaint


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_process_and_no_stale_result(endless, tmp_path, number):
    (tmp_path / "out").write_text("unsat\n")
    cold = os.environ | {"NNVERIFY_CACHE": str(tmp_path / "cache")}
    command, worker = start(
        "run",
        *endless,
        "--engine=input-bab",
        "--result",
        tmp_path / "out",
        env=cold,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert "first run" in command.stderr.readline()  # so the compiler is running too
    command.send_signal(number)
    assert command.communicate(timeout=60) == ("", "interrupted\n")
    assert command.returncode == 128 + number
    assert not (tmp_path / "out").exists()
    wait_for(lambda: worker not in [group for _, _, group in processes()])
    assert not list((tmp_path / "cache").glob("*.o"))


def test_a_worker_does_not_outlive_a_killed_supervisor(endless):
    command, worker = start("run", *endless)
    command.kill()
    command.communicate()
    wait_for(lambda: worker not in [pid for pid, _, _ in processes()])


def test_a_first_run_keeps_its_limit_and_its_compilation_reaches_the_cache(endless, tmp_path):
    cold = os.environ | {"NNVERIFY_CACHE": str(tmp_path / "cache")}
    first = cli("run", *endless, "--engine", "input-bab", "--timeout", 3, env=cold)
    assert first.stdout == "timeout\n"
    assert "first run is slower" in first.stderr
    wait_for(lambda: list((tmp_path / "cache").glob("*.o")))
    second = cli("run", MODEL, HOLDS, env=cold)
    assert second.stdout == "unsat\n"
    assert "first run" not in second.stderr


def test_it_runs_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    done = cli("run", MODEL, HOLDS, env=os.environ | {"NNVERIFY_CACHE": str(tmp_path / "file" / "cache")})
    assert done.stdout == "unsat\n"
    assert "no writable cache" in done.stderr


def test_a_compiler_with_no_cache_ends_with_its_parent():
    orphan = [sys.executable, "-m", "nnverify.native.compiler", "nnverify.engines.input_bab.kernel", "explore", "", "0"]
    done = subprocess.run(orphan, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"")


def test_the_progress_line_shows_on_a_terminal_only(endless):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    command = subprocess.Popen(
        [*NNVERIFY, "run", *endless], stdout=subprocess.DEVNULL, stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = b""
    while b"best bound" not in shown:
        shown += os.read(reader, 4096)
    command.terminate()
    command.wait()
    os.close(reader)
    assert b"of the region proved" in shown
    assert len(cli("run", *endless, "--timeout", 1).stderr.splitlines()) == 2


BAD_MODELS = {
    "is empty": b"",
    "is not an ONNX model, or is truncated": MODEL.read_bytes()[:100],
    "the gzip data is truncated": gzip.compress(MODEL.read_bytes())[:-9],
    "is a VNN-LIB property": HOLDS.read_bytes(),
    "node 'y' (Novel): the operator Novel is not supported, and onnxruntime": model_of([node("Novel", "x")], [2]),
    "node 'y' (Gemm): its weights hold NaN": mlp([([[np.nan, 1.0]], [0.0])]),
    "node 'y' (Gemm): its weights hold an infinity": mlp([([[1.0, 1.0]], [np.inf])]),
    "node 'y' (Div): it divides by zero": model_of([node("Div", "x,c")], [2], c=0.0),
    "node 'y' (MatMul): it is malformed (it multiplies": model_of([node("MatMul", "x,w")], [1, 2], w=np.eye(3)),
    "node 'y' (Reshape): it is malformed": model_of([node("Reshape", "x,s")], [2], s=[3]),
    "node 'y' (Relu): the tensor 'lost' is not defined": model_of([node("Relu", "lost")], [2]),
    "input 'x': its type is complex64": model_of([node("Relu", "x")], [2], dtype=np.complex64),
    "input 'x': a tensor of shape (1000000, 1000000) is over": model_of([node("Relu", "x")], [10**6] * 2),
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_bad_model_is_named_with_its_cause(tmp_path, message):
    content, path = BAD_MODELS[message], tmp_path / "bad.onnx"
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    (tmp_path / "out").write_text("unsat\n")
    done = cli("run", path, HOLDS, "--result", tmp_path / "out")
    assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (2, "error\n", "error\n")
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: {path}: {message}")


def test_a_missing_or_binary_property_is_named(tmp_path):
    assert f"{tmp_path / 'no'}: cannot be read" in cli("run", MODEL, tmp_path / "no").stderr
    assert f"{MODEL}: is not text" in cli("run", MODEL, MODEL).stderr


def test_the_result_file_never_replaces_an_input(tmp_path):
    copy = tmp_path / "model.onnx"
    copy.write_bytes(MODEL.read_bytes())
    assert cli("run", copy, HOLDS, "--result", copy).returncode == 2
    assert cli("run", "--result", copy, HOLDS).returncode == 2
    assert copy.read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize(
    "mistake",
    [["--timeout", "soon"], ["--timeout", "nan"], ["--workers", "0"], ["--what"], ["--timeout"], ["--json=1"]],
)
def test_a_mistyped_command_removes_a_stale_result(tmp_path, mistake):
    (tmp_path / "out").write_text("unsat\n")
    assert cli("run", MODEL, HOLDS, *mistake, "--result", tmp_path / "out").returncode == 2
    assert not (tmp_path / "out").exists()


def test_an_unwritable_result_is_an_error(tmp_path):
    for path in (tmp_path / "no" / "out", tmp_path):
        done = cli("run", MODEL, HOLDS, "--result", path)
        assert done.returncode == 2
        assert "the result cannot be written" in done.stderr


def test_streams_serve_as_files():
    done = cli("run", MODEL, "/dev/stdin", "--result", "/dev/stdout", input=HOLDS.read_text())
    assert done.stdout == "unsat\nunsat\n"


def test_a_closed_stdout_does_not_change_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*NNVERIFY, "run", MODEL, HOLDS], stdout=writer, stderr=writer).returncode == 0
    os.close(writer)


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "2>/dev/full"])
def test_a_missing_stream_does_not_change_the_status(redirection):
    assert subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *NNVERIFY, "run", MODEL, HOLDS]).returncode == 0


def test_a_cached_run_never_imports_numba():
    script = "import sys; from nnverify.jobs import decide, warmup; warmup.warm_up(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "llvmlite" in modules
    assert not {"numba", "scipy", "rich"} & set(modules)


def test_the_examples_are_what_their_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "make_specs", tmp_path], check=True)
    assert list(tmp_path.iterdir())
    for path in tmp_path.iterdir():
        assert path.read_bytes() == Path(SPECS, path.name).read_bytes()
