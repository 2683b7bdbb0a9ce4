"""`--scheduler`, with a real Dask cluster on loopback."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from batches import (
    ENDLESS,
    HOLDS,
    journal,
    results,
    start_long_batch,
    verdicts,
    write_list,
    write_long_list,
    write_split_model,
)
from distributed import Client
from processes import children, wait_for
from support import NNVERIFY, SPECS, cli, mlp, parse_witness, property_text, random_layers, save

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.jobs.spread import spread


class Loopback:
    """Its processes run in a folder of their own, where the tests' relative paths lead nowhere."""

    def __init__(self, folder):
        self._folder, self.workers = folder, {}
        self.scheduler = self._start("scheduler", "--port", "0")
        self.client = Client(scheduler_file=folder / "scheduler.json", set_as_default=False, timeout=60)
        self.option = ["--scheduler", self.client.scheduler.address]

    def _start(self, *arguments):
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *shared, "--scheduler-file", "scheduler.json"]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        return subprocess.Popen(command, cwd=self._folder, env=environment, stderr=subprocess.DEVNULL)

    def staff(self, count):
        while len(self.workers) < count:
            process = self._start("worker", "--nthreads", "1", "--no-nanny")
            self.workers[process.pid] = process
        wait_for(lambda: len(self.client.nthreads()) == count)
        self._pids = self.client.run(os.getpid)

    def busy(self):
        return [self._pids[address] for address, tasks in self.client.processing().items() if tasks]

    def kill_a_busy_worker(self):
        worker = self.workers.pop(wait_for(self.busy)[0])
        worker.kill()
        worker.wait()

    def close(self):
        self.client.close()
        for process in [self.scheduler, *self.workers.values()]:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Loopback(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared_cluster.staff(2)
    return shared_cluster


def twins(folder, gap):
    """Two copies of one network differ by less than any gap, which takes many subproblems to prove."""
    (w1, b1), (w2, b2), (w3, _) = random_layers(np.random.default_rng(0), [5, 30, 30, 1])
    layers = [(np.vstack([w1, w1]), np.tile(b1, 2)), (np.kron(np.eye(2), w2), np.tile(b2, 2))]
    model = mlp([*layers, (np.hstack([w3, -w3]), [0.0])])
    return save(folder, model, property_text(5, 1, [(-1, 1)] * 5, f"(>= Y_0 {gap})"))


def test_files_travel_with_their_tasks_and_errors_name_the_users_own(cluster):
    write_split_model(".", 2.0)
    write_list(".", f"{HOLDS},60", "split.onnx,textbook_holds.vnnlib,60", "textbook.onnx,./textbook.onnx,60")
    done = cli("batch", "list.csv", "--out", "out", *cluster.option)
    assert (done.returncode, verdicts("out")) == (0, ["unsat", "sat", "error"])
    assert done.stderr.startswith("error: ./textbook.onnx: is not text")


def test_samples_and_second_networks_travel_too(cluster):
    model, data = SPECS / "digits/digits.onnx", SPECS / "digits/test.npz"
    done = cli("certify", model, data, "--epsilon=0.05", "--valid-range=0,1", "--first=10", *cluster.option)
    assert "certified  70.00%" in done.stdout
    good, regressed = (SPECS / f"controller/{name}.onnx" for name in ("good", "regressed"))
    cli("spec", "equivalent", good, regressed, "--lower=0", "--upper=100,30", "--tolerance=0.1", "-o", "same.vnnlib")
    write_list(".", *(f"\"[('f', '{good}'), ('g', '{other}')]\",same.vnnlib,60" for other in (good, regressed)))
    assert (cli("batch", "list.csv", "--out", "out", *cluster.option).returncode, verdicts("out")) == (
        0,
        ["unsat", "sat"],
    )


def test_killing_a_dask_worker_or_the_batch_changes_no_result(cluster, endless):
    wanted = write_long_list(".")
    cli("batch", "list.csv", "--out", "calm", "--workers", "1")
    assert verdicts("calm") == wanted

    running = start_long_batch(".", *cluster.option)
    cluster.kill_a_busy_worker()
    running.communicate(timeout=100)
    assert (running.returncode, results("out")) == (0, results("calm"))

    os.rename("out", "first")
    running = start_long_batch(".", *cluster.option)
    running.kill()
    running.communicate()
    assert len(saved := journal("out")) < len(wanted)
    assert f"({len(saved)} kept" in cli("batch", "list.csv", "--out", "out", "--resume", *cluster.option).stdout
    assert results("out") == results("calm")


def test_a_killed_batch_frees_the_cluster(cluster, endless):
    write_list(".", f"{ENDLESS},600")
    running = subprocess.Popen([*NNVERIFY, "batch", "list.csv", *cluster.option])
    host = wait_for(lambda: [pid for pid in cluster.busy() if children(pid)])[0]
    running.kill()
    running.wait()
    wait_for(lambda: not children(host))


def test_a_search_redoes_the_work_of_a_lost_worker(cluster):
    files = twins(".", 0.08)
    calm = json.loads(cli("run", *files, "--json", "--engine", "input-bab").stdout)
    before = len(cluster.client.get_task_stream())
    running = subprocess.Popen([*NNVERIFY, "run", *files, "--json", *cluster.option], stdout=subprocess.PIPE)
    wait_for(lambda: len({task["worker"] for task in cluster.client.get_task_stream()[before + 5 :]}) == 2)
    cluster.kill_a_busy_worker()
    disturbed = json.loads(running.communicate(timeout=100)[0])
    assert disturbed["verdict"] == calm["verdict"] == "unsat"
    assert disturbed["statistics"]["subproblems"] == calm["statistics"]["subproblems"]


def test_a_spread_search_finds_a_witness_and_keeps_its_limit(cluster, endless):
    done = cli("run", SPECS / "textbook.onnx", SPECS / "textbook_violated.vnnlib", *cluster.option)
    assert done.returncode == 1
    assert parse_witness(done.stdout)[1][0] <= -3.5
    assert cli("run", *endless, "--timeout", 3, *cluster.option).stdout == "timeout\n"
    wait_for(lambda: not cluster.busy())


def test_a_search_that_input_splitting_cannot_do_stays_at_home(cluster):
    files = save(".", mlp([(np.ones((1, 500)), [0])]), property_text(500, 1, [(0, 1)] * 500, "(>= Y_0 501)"))
    done = cli("run", *files, *cluster.option)
    assert (done.stdout, "stays on this machine" in done.stderr) == ("unsat\n", True)


def test_a_lost_scheduler_is_an_error_and_loses_no_row(tmp_path, endless, monkeypatch):
    (tmp_path / "cluster").mkdir()
    write_list(tmp_path, *[f"{HOLDS},60"] * 6, f"{ENDLESS},600")
    cluster = Loopback(tmp_path / "cluster")
    try:
        cluster.staff(1)
        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
        running = start_long_batch(tmp_path, *cluster.option)
        cluster.client.close()
        cluster.scheduler.kill()
        _, complaint = running.communicate(timeout=100)
    finally:
        cluster.close()
    assert (running.returncode, verdicts(tmp_path / "out")) == (2, ["unsat"] * 6)
    assert "the connection to the scheduler was lost" in complaint


def test_an_address_without_a_scheduler_is_named():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        hasty = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        done = cli("run", SPECS / "textbook.onnx", SPECS / "textbook_holds.vnnlib", "--scheduler", address, env=hasty)
    assert (done.returncode, done.stdout) == (2, "error\n")
    assert f"{address}: no Dask scheduler can be reached" in done.stderr


def test_only_input_bab_can_be_spread():
    with pytest.raises(InputError, match="only input-bab can be spread over a cluster, and planet cannot"):
        spread("model", "property", Options(engine="planet"), "", 0.0, print)
