"""Lists of instances, and what a batch makes of them."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import onnx
from processes import wait_for
from support import NNVERIFY, SPECS, mlp, property_text

HOLDS, VIOLATED = "textbook.onnx,textbook_holds.vnnlib", "textbook.onnx,textbook_violated.vnnlib"
ENDLESS = "model.onnx,property.vnnlib"  # as the `endless` fixture writes it


def write_list(folder, *rows):
    for path in SPECS.glob("textbook*"):
        shutil.copy(path, folder)
    Path(folder, "list.csv").write_text("".join(f"{row}\n" for row in rows))


def write_long_list(folder):
    """Six quick rows, one that lasts two seconds, and six more quick ones. Returns their verdicts."""
    shutil.copy(SPECS / "textbook.onnx", Path(folder, "later.onnx"))
    limits = [-5, -3, -4.5, -1, -6, -2]
    for n, limit in enumerate(limits):
        Path(folder, f"{n}.vnnlib").write_text(property_text(2, 1, [(-2, 2)] * 2, f"(<= Y_0 {limit})"))
    first, last = ([f"{model}.onnx,{n}.vnnlib,60" for n in range(6)] for model in ("textbook", "later"))
    write_list(folder, *first, f"{ENDLESS},2", *last)
    return ["unsat", "sat"] * 3 + ["timeout"] + ["unsat", "sat"] * 3


def write_split_model(folder, weight):
    """y = -weight·(X_0 + X_1), with its weights in a file of their own."""
    Path(folder, "split.data").unlink(missing_ok=True)
    model, path = mlp([([[-weight, -weight]], [0.0])]), str(Path(folder, "split.onnx"))
    onnx.save(model, path, save_as_external_data=True, location="split.data", size_threshold=0)


def table(out):
    return list(csv.reader(Path(out, "results.csv").read_text().splitlines()))


def verdicts(out):
    return [row[4] for row in table(out)]


def journal(out):
    path = Path(out, "journal.jsonl")
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}}")]


def results(out):
    """All but the times."""
    files = {path.name: path.read_text() for path in Path(out, "results").iterdir()}
    return [row[:3] + row[4:5] for row in table(out)], files


def start_long_batch(folder, *options):
    """Returns once it has reached the row that lasts."""
    command = [*NNVERIFY, "batch", "list.csv", "--out", "out", "--jobs", "1", *options]
    batch = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: len(journal(Path(folder, "out"))) >= 6)
    return batch
