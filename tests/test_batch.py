"""`nnverify batch` on this machine."""

import gzip
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest
from batches import (
    ENDLESS,
    HOLDS,
    VIOLATED,
    journal,
    results,
    start_long_batch,
    table,
    verdicts,
    write_list,
    write_long_list,
    write_split_model,
)
from processes import children, is_alive, wait_for
from support import NNVERIFY, cli, parse_witness

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.jobs import instance
from nnverify.jobs.batch.expectations import read_expectations
from nnverify.jobs.batch.instances import read_instances
from nnverify.jobs.pool.dispatch import dispatch
from nnverify.jobs.pool.local import LocalVenue
from nnverify.jobs.pool.task import Request


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def batch(*options, out="out"):
    return cli("batch", "list.csv", "--out", out, *options)


def test_it_writes_a_result_for_each_row_and_the_competitions_table(tmp_path):
    write_list(".", f"{VIOLATED},60", f"{HOLDS},60", f"{HOLDS},30")
    done = batch()
    assert (done.returncode, done.stderr) == (0, "")
    assert "3 instances" in done.stdout
    assert "2 unsat, 1 sat" in done.stdout
    rows, files = results("out")
    assert rows == [[tmp_path.name, *row.split(",")] for row in (f"{VIOLATED},sat", *[f"{HOLDS},unsat"] * 2)]
    assert all(float(row[3]) >= 0 and float(row[5]) > 0 for row in table("out"))
    assert parse_witness(files.pop("textbook__textbook_violated.txt"))[1][0] <= -3.5
    assert files == {"textbook__textbook_holds.txt": "unsat\n", "textbook__textbook_holds+2.txt": "unsat\n"}


def test_bad_input_costs_its_own_row_only(tmp_path):
    os.mkfifo("pipe.onnx")
    bad = {
        "lost.onnx,textbook_holds.vnnlib,5": "lost.onnx: cannot be read",
        "textbook.onnx,textbook.onnx,5": "textbook.onnx: is not text",
        f"{HOLDS},soon": "list.csv: line 3: the time limit is 'soon'",
        f'{HOLDS},"1,000"': "list.csv: line 4: the time limit is '1,000'",
        "textbook.onnx": "list.csv: line 5: a row needs a model and a property",
        "pipe.onnx,textbook_holds.vnnlib,5": "pipe.onnx: is not a regular file",
        "=1+1.onnx,@x.vnnlib,5": "=1+1.onnx: cannot be read",
    }
    write_list(".", *bad, f"{HOLDS},60")
    done = batch()
    assert (done.returncode, verdicts("out")) == (0, ["error"] * len(bad) + ["unsat"])
    for message in bad.values():
        assert f"error: {message}" in done.stderr
    assert table("out")[6][1:3] == ["'=1+1.onnx", "'@x.vnnlib"]


PLAIN = "a.onnx,p.vnnlib,60\nb.onnx,q q.vnnlib,0.5\n"
SPELLINGS = {
    "header": "onnx,vnnlib,timeout\n" + PLAIN,
    "title": "My list,,\n\nModel,Property,Seconds\n" + PLAIN,
    "unknown header": "a,b,c\n" + PLAIN,
    "spreadsheet": "\ufeff" + PLAIN.replace("\n", ",\r\n,,,\r\n"),
    "spaces": PLAIN.replace(",", " , "),
    "semicolons": 'a.onnx;p.vnnlib;60\n"b.onnx";"q q.vnnlib";0,5',
    "reordered": "timeout,property,model\n60,p.vnnlib,a.onnx\n0.5,q q.vnnlib,b.onnx\n",
    "numbered": "# a comment\n#,onnx,vnnlib,timeout\n1,a.onnx,p.vnnlib,60\n2,b.onnx,q q.vnnlib,0.500\n",
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, spelling):
    content = SPELLINGS[spelling]
    (tmp_path / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert [row.request for row in read_instances("list.csv", Options())] == [
        Request("a.onnx", "p.vnnlib", Options(timeout=60)),
        Request("b.onnx", "q q.vnnlib", Options(timeout=0.5)),
    ]


def test_a_limit_that_can_be_read_in_two_ways_is_not_guessed(tmp_path):
    (tmp_path / "list.csv").write_text("a.onnx;p.vnnlib;1.200\n")
    assert "line 1: the time limit is '1.200', which can be read" in read_instances("list.csv", Options())[0].request


def test_paths_start_at_the_list_and_may_omit_gz_and_the_option_caps_the_limits(tmp_path):
    (tmp_path / "set" / "onnx").mkdir(parents=True)
    (tmp_path / "set" / "onnx" / "a.onnx.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "set" / "list.csv").write_text(
        "onnx/a.onnx,p.vnnlib,60\nonnx\\a.onnx,p.vnnlib,1\nonnx/a.onnx,p.vnnlib\n"
    )
    requests = [row.request for row in read_instances("set/list.csv", Options(timeout=5))]
    assert requests == [Request("set/onnx/a.onnx.gz", "set/p.vnnlib", Options(timeout=limit)) for limit in (5, 1, 5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("onnx,vnnlib\n", "lists no instance"),
        ('"a.onnx,p.vnnlib,1\nb.onnx,p.vnnlib,1\n', "not closed"),
    ],
)
def test_an_unusable_list_is_refused(tmp_path, content, message):
    (tmp_path / "list.csv").write_text(content)
    done = batch()
    assert (done.returncode, done.stdout, os.path.exists("out")) == (2, "", False)
    assert done.stderr.startswith("error: list.csv: ")
    assert message in done.stderr


def test_a_contradiction_gives_status_1(tmp_path):
    write_list(".", f"{HOLDS},60", f"{VIOLATED},60")
    (tmp_path / "known.csv").write_text(f"{HOLDS},holds\n{VIOLATED},unsat\n")
    done = batch("--expect", "known.csv")
    assert done.returncode == 1
    assert "CONTRADICTION: textbook.onnx, textbook_violated.vnnlib: sat, expected unsat" in done.stdout
    again = batch("--expect", "out/results.csv")
    assert again.returncode == 0
    assert "2 confirmed, 0 contradicted" in again.stdout


def test_known_verdicts_are_matched_by_category_and_the_ends_of_their_paths(tmp_path):
    def expected(text):
        (tmp_path / "known.csv").write_text(text)
        return read_expectations("known.csv", read_instances("list.csv", Options()), "mine")

    write_list(".", "x/a.onnx,p.vnnlib,1", "y/a.onnx,p.vnnlib,1")
    assert expected("mine,./all/y/a.onnx.gz,p.vnnlib,0,sat,1\nmine,x/a.onnx,p.vnnlib,0,timeout,1") == {1: "sat"}
    assert expected("family,onnx,vnnlib,verdict\nother,x/a.onnx,p.vnnlib,sat\nmine,x/a.onnx,p.vnnlib,UNSAT") == {
        0: "unsat"
    }
    for text, message in {
        "b.onnx,p.vnnlib,sat": "has no verdict for any instance",
        "a.onnx,p.vnnlib,unsta": "line 1: the verdict is 'unsta'",
        "a.onnx,p.vnnlib,sat\na.onnx,p.vnnlib,unsat": "lines 1 and 2: both sat and unsat",
    }.items():
        with pytest.raises(InputError, match=message):
            expected(text)


def test_resume_redoes_exactly_what_changed(tmp_path):
    def redone(*options):
        before = len(journal("out"))
        assert batch("--resume", *options).returncode == 0
        return sorted(record["file"] for record in journal("out")[before:])

    write_split_model(".", 1.0)
    write_list(".", f"{HOLDS},60", f"{VIOLATED},60", "split.onnx,textbook_holds.vnnlib,60")
    assert (len(redone()), verdicts("out")) == (3, ["unsat", "sat", "unsat"])
    with open("out/journal.jsonl", "a") as file:
        file.write('{"format": 1, "fi')
    assert (redone(), verdicts("out")) == ([], ["unsat", "sat", "unsat"])
    write_split_model(".", 2.0)
    violated = tmp_path / "textbook_violated.vnnlib"
    violated.write_text(violated.read_text().replace("-3.5", "-4.5"))
    assert redone() == ["split__textbook_holds.txt", "textbook__textbook_violated.txt"]
    assert verdicts("out") == ["unsat", "unsat", "sat"]
    (tmp_path / "out/results/textbook__textbook_holds.txt").write_text("")
    assert redone() == ["textbook__textbook_holds.txt"]
    assert len(redone("--arithmetic", "float32")) == 3


def test_a_fresh_batch_sets_earlier_results_aside(tmp_path):
    write_list(".", f"{HOLDS},60")
    batch()
    first = results("out")
    write_list(".", f"{VIOLATED},60")
    assert "out/earlier/1" in batch().stderr
    assert results("out/earlier/1") == first
    assert list(results("out")[1]) == ["textbook__textbook_violated.txt"]


def test_killing_a_worker_or_the_batch_changes_no_result(endless):
    wanted = write_long_list(".")
    batch("--jobs", "1", out="calm")
    assert verdicts("calm") == wanted

    running = start_long_batch(".")
    os.kill(children(running.pid)[0], signal.SIGKILL)
    running.communicate(timeout=100)
    assert (running.returncode, results("out")) == (0, results("calm"))

    os.rename("out", "first")
    running = start_long_batch(".")
    workers = children(running.pid)
    running.kill()
    running.communicate()
    wait_for(lambda: not any(map(is_alive, workers)))
    assert len(saved := journal("out")) < len(wanted)
    assert f"({len(saved)} kept from before)" in batch("--resume", "--jobs", "1").stdout
    assert results("out") == results("calm")


def test_a_hung_worker_costs_one_row_and_the_folder_is_held_meanwhile(endless):
    wanted = write_long_list(".")
    running = start_long_batch(".")
    os.kill(worker := children(running.pid)[0], signal.SIGSTOP)
    running.send_signal(signal.SIGSTOP)
    second = batch()
    running.send_signal(signal.SIGCONT)
    assert second.returncode == 2
    assert "another batch is writing" in second.stderr
    running.communicate(timeout=100)
    assert (verdicts("out"), is_alive(worker)) == (wanted, False)


def test_a_row_that_kills_its_workers_is_an_error_alone(endless):
    wanted = write_long_list(".")
    running = start_long_batch(".")
    os.kill(first := children(running.pid)[0], signal.SIGKILL)
    os.kill(wait_for(lambda: set(children(running.pid)) - {first}).pop(), signal.SIGKILL)
    _, complaint = running.communicate(timeout=100)
    assert verdicts("out") == [verdict.replace("timeout", "error") for verdict in wanted]
    assert "model.onnx, property.vnnlib: " in complaint
    assert "perhaps for lack of memory" in complaint


def test_an_interruption_leaves_no_process_and_shows_the_bar_on_a_terminal(endless):
    write_list(".", f"{HOLDS},60", f"{ENDLESS},600")
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    running = subprocess.Popen([*NNVERIFY, "batch", "list.csv", "--out", "out"], stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    while b"1 unsat" not in shown:
        shown += os.read(reader, 4096)
    workers = wait_for(lambda: children(running.pid))
    running.terminate()
    with suppress(OSError):
        while os.read(reader, 4096):
            pass
    os.close(reader)
    assert (running.wait(), verdicts("out")) == (128 + signal.SIGTERM, ["unsat"])
    wait_for(lambda: not any(map(is_alive, workers)))


def test_a_model_is_loaded_once_for_all_its_properties(monkeypatch):
    write_long_list(".")
    loads, load = [], instance.load_model
    monkeypatch.setattr(instance, "load_model", lambda path: loads.append(path) or load(path))

    class InThisProcess(LocalVenue):
        def answer(self, seat, task):
            return instance.instance(task, float("inf"), lambda event: None)

    pairs = [(model, f"{n}.vnnlib") for n in range(6) for model in ("textbook.onnx", "later.onnx")]
    answered = []
    requests = {number: Request(*pair, Options()) for number, pair in enumerate(pairs)}
    dispatch(requests, InThisProcess(len(pairs), 1, 1), lambda number, *_: answered.append(number))
    assert (sorted(answered), loads) == (list(requests), ["textbook.onnx", "later.onnx"])


def test_a_file_that_changes_during_its_verification_gets_no_verdict(tmp_path):
    class Meddling(LocalVenue):
        def answer(self, seat, task):
            answer = super().answer(seat, task)
            (tmp_path / "textbook_holds.vnnlib").write_text("other")
            return answer

    write_list(".")
    answers = []
    dispatch({0: Request(*HOLDS.split(","), Options())}, Meddling(1, 1, 1), lambda *item: answers.append(item[2]))
    assert answers[0].result[:2] == ("error", "textbook_holds.vnnlib: changed while it was being verified")
