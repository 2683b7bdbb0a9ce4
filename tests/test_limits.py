"""Input past a stated limit is refused, under a cap on memory far below what it asks for."""

import gzip
import os
import resource
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from batches import HOLDS, write_list, write_split_model
from support import ROOT, SPECS, cli, load, mlp, model_of, node, property_text

from nnverify.frontend import cases
from nnverify.frontend.files import read_file
from nnverify.frontend.onnx_model import read_model
from nnverify.ir import limits
from nnverify.ir.errors import InputError
from nnverify.jobs.pool.snapshot import take_snapshot

MODEL, PROPERTY = HOLDS.split(",")
CLASSIFIER = "digits.onnx"
HUGE = [10**5, 10**5]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread reserves memory
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    write_list(".", f"{HOLDS},60")
    shutil.copy(SPECS / "digits" / CLASSIFIER, ".")


def capped(*arguments):
    return cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 2**29, 3 * 2**29)))


def refusal(*arguments):
    done = capped(*arguments)
    assert done.returncode == 2
    return done.stdout + done.stderr


def sparse_file(name, size):
    with open(name, "wb") as file:
        file.truncate(size)
    return name


def test_an_ordinary_run_fits_under_the_cap():
    assert capped("run", MODEL, PROPERTY, "--workers", 1).stdout == "unsat\n"


@pytest.mark.parametrize(
    ("command", "size", "limit"),
    [
        (f"run big {PROPERTY}", 2**31, "2 GiB"),
        (f"run {MODEL} big", 2**29, "512 MiB"),
        ("batch big", 2**29, "512 MiB"),
        ("gate big", 2**22, "4 MiB"),
        (f"certify {CLASSIFIER} big --epsilon 1", 2**31, "2 GiB"),
    ],
)
def test_a_file_that_is_too_large(command, size, limit):
    sparse_file("big", size + 1)
    assert f"big: is larger than the limit of {limit}" in refusal(*command.split())


def test_a_file_that_unpacks_to_too_much():
    Path("big.gz").write_bytes(gzip.compress(bytes(2**24)) * 1000)
    assert "big.gz: is larger than the limit of 512 MiB once decompressed" in refusal("run", MODEL, "big.gz")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_is_read_whole_up_to_its_limit(pack):
    Path("file").write_bytes(pack(content := b"0123456789abcdef" * 2**17))
    assert read_file("file", len(content)) == content
    with pytest.raises(InputError, match="larger than the limit"):
        read_file("file", len(content) - 1)
    with pytest.raises(InputError, match="larger than the limit of 2 MiB"):
        read_file("/dev/zero", len(content))


def test_a_list_that_is_too_long():
    write_list(".", *["a,b,1"] * (limits.MAX_LINES + 1))
    assert "list.csv: is longer than the limit of 2,000,000 lines" in refusal("batch", "list.csv")


def test_arrays_that_unpack_to_too_much():
    with zipfile.ZipFile("big.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 2**34  # as its directory will say
    assert "big.npz: is larger than the limit of 2 GiB once" in refusal(
        "certify", CLASSIFIER, "big.npz", "--epsilon", 1
    )


@pytest.mark.parametrize("side", [10_000, 100_000])
def test_an_image_is_refused_by_its_header(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    Path("big.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    (line,) = refusal("certify", CLASSIFIER, "big.png", "--epsilon", 1).splitlines()
    assert line.startswith("error: big.png: ")
    assert f"{side} wide" in line or "exceeds limit" in line


def test_nesting_is_refused_before_it_is_parsed():
    Path("deep").write_text(property_text(2, 1, []) + "(assert\n" + "(not " * 10**7)
    assert "deep: line 5: the nesting is deeper than the limit of 5,000" in refusal("run", MODEL, "deep")


@pytest.mark.parametrize("opening", ["(and", "( and"])
def test_the_number_of_boxes_is_limited(monkeypatch, opening):
    def text(count, inputs=2):
        boxes = " ".join(f"{opening} (>= X_0 {k}) (>= Y_0 {y}))" for k in range(count) for y in (1, 2))
        return property_text(inputs, 1, [], f"(or {boxes})")

    with pytest.raises(InputError, match="more input boxes than the limit of 6,710 for 20,000 inputs"):
        load(model_of([node("ReduceSum", "x")], [20_000]), text(6711, 20_000))
    monkeypatch.setattr(cases, "MAX_CASES", 10)
    assert len(load(mlp([([[1.0, 1.0]], [0.0])]), text(10)).cases) == 10
    with pytest.raises(InputError, match=r"property.vnnlib: it has more input boxes than the limit of 10$"):
        load(mlp([([[1.0, 1.0]], [0.0])]), text(11))


def chain(operator, operands, length, **attributes):
    """From t0 to y."""
    names = [*(f"t{k}" for k in range(length)), "y"]
    return [node(operator, operands.replace("t", names[k]), names[k + 1], **attributes) for k in range(length)]


def expanded(shape, *nodes, **constants):
    return model_of([node("Expand", "x,s", "t0"), *nodes], [1, 1], s=shape, **constants)


OVERSIZED = {
    "Expand": model_of([node("Expand", "x,s")], [1, 1], s=HUGE),
    "Tile": model_of([node("Tile", "x,s")], [1, 1], s=HUGE),
    "ConstantOfShape": model_of([node("ConstantOfShape", "s", "c"), node("Add", "x,c")], [1], s=HUGE),
    "Gather": expanded([1, 10**5], node("Gather", "t0,i"), i=np.zeros(10**5, int)),
    "GatherND": expanded([1, 10**5], node("GatherND", "t0,i"), i=np.zeros((10**5, 1), int)),
    "Concat": expanded([1, 10**6], node("Concat", ",".join(["t0"] * 1000), axis=0)),
    "doubling": expanded([1, 1], *chain("Concat", "t,t", 40, axis=0)),
    "many tensors": expanded([10**4, 10**4], *chain("Relu", "t", 100)),
    "broadcast": expanded([1, 10**5], node("Transpose", "t0", "t1"), node("Add", "t0,t1")),
    "on constants": model_of([node("Range", "a,b,c", "r"), node("Add", "x,r")], [1], a=0.0, b=1e10, c=1.0),
    "unsupported": model_of([node("Hardmax", "x", "h"), node("Tan", "h", "t"), node("Tile", "t,s")], [1, 1], s=HUGE),
    "unneeded": model_of([node("Tile", "x,s", "unread"), node("Relu", "x")], [1, 1], s=HUGE),
    "inputs": model_of([node("Relu", "x")], {name: [10**8] for name in "xabc"}),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_small_graph_that_asks_for_too_much(name):
    before = resource.getrlimit(resource.RLIMIT_AS)
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 2**30, before[1]))
    try:
        with pytest.raises(InputError, match=r"model.onnx: .* over the limit of"):
            load(OVERSIZED[name])
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def with_weights_at(location, length=True):
    os.mkdir("models")
    write_split_model("models", 1.0)
    os.rename("models/split.data", "outside.data")
    model = onnx.load("models/split.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
        if not length:
            del tensor.external_data[1:]
    Path("models/split.onnx").write_bytes(model.SerializeToString())
    return "models/split.onnx"


@pytest.mark.parametrize(
    "location", ["../outside.data", "a/../../outside.data", "/outside.data", "link", "up/outside.data"]
)
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    path = with_weights_at(f"{tmp_path}{location}" if location.startswith("/") else location)
    os.symlink("../outside.data", "models/link")
    os.symlink("..", "models/up")
    for read in (read_model, lambda path: take_snapshot(path, is_model=True)):
        with pytest.raises(
            InputError, match=r"split.onnx: tensor 'w0': its external data, .* lies outside the model's"
        ):
            read(path)


def test_external_data_that_is_too_large():
    path = with_weights_at("big", length=False)
    sparse_file("models/big", 2**32)
    assert "its external data is larger than the limit of 2 GiB" in refusal("run", path, PROPERTY)


def test_the_manual_states_every_limit():
    manual = (ROOT / "docs" / "inputs.md").read_text()
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            assert (limits.over_size(limit).split(" of ")[1] if "BYTES" in name else f"{limit:,}") in manual
