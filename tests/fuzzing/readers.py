"""Damaged files, each of which must be read cleanly or refused with a message of our own."""

import math
import shutil
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from support import SPECS

from fuzzing.damage import damaged
from fuzzing.dice import Dice
from fuzzing.finding import Fault, Finding
from fuzzing.problems import random_problem
from fuzzing.queries import Files, Query
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.jobs.batch.instances import read_instances
from nnverify.jobs.gate.config import read_checks
from nnverify.jobs.spec import spec
from nnverify.properties.robustness import DataSet
from nnverify.report.result_file import result_text

_LONGEST_MESSAGE = 1000
_EXAMPLES = "controller/good.onnx", "controller/in_range.vnnlib", "digits/digits.onnx", "digits/test.npz"
_HOLDS, _VIOLATED = (
    Files((f"{SPECS}/textbook.onnx", f"{SPECS}/textbook_{name}.vnnlib")) for name in ("holds", "violated")
)

_TWO_NETWORKS = b"""(vnnlib-version <2.0>)
(declare-network f (declare-input X float32 [1,2]) (declare-output Y float32 [1,1]))
(declare-network g (equal-to f) (declare-input U float32 [1,2]) (declare-output V float32 [1,1]))
(assert (and (<= 0.0 X[0,0]) (<= X[0,0] U[0,0]) (<= U[0,0] 1.0)))  ; a comment
(assert (and (<= 0.0 X[0,1] 1.0) (== X[0,1] U[0,1])))
(assert (=> (!= X[0,0] 0.5) (> (* Y[0,0] X[0,1]) (+ (/ V[0,0] 2.0) 0.01))))
"""

_LISTS = (
    b"good.onnx,in_range.vnnlib,60\ndigits.onnx,in_range.vnnlib,0.5\n",
    b'timeout;onnx;vnnlib\r\n1,5;"good.onnx";in_range.vnnlib\r\n# a comment\r\n2;good.onnx;in_range.vnnlib\r\n',
    b"\"[('f', 'good.onnx'), ('g', 'digits.onnx')]\",in_range.vnnlib,100\n",
)

_GATES = (
    b"""format = 1
timeout = 60
arithmetic = "real"
[checks.files]
models = ["g*.onnx"]
properties = "in_range.vnnlib"
engine = "input-bab"
attack = false
workers = 1
""",
    b"""[checks.regions]
models = ["good.onnx"]
range = { lower = 0, upper = [100, 30], min = -0.5, max = 1.5 }
monotone = { lower = 0, upper = [100, 30], feature = 1, tolerance = 0.05 }
equivalent = { other = "good.onnx", region = "in_range.vnnlib", tolerance = 0.05 }
""",
    b"""[checks.samples]
models = ["digits.onnx"]
robustness = [{ sample = "test.npz", index = 0, epsilon = "2e-2", valid_range = [0, 1] }]
certify = { data = "test.npz", epsilon = 0.05, at_least = 0.75 }
""",
)


class Reader(NamedTuple):
    file: str
    original: Callable[[Dice, Path], bytes]  # it may write a model beside the file
    read: Callable[[Path], object]


def _property(dice: Dice, folder: Path) -> bytes:
    if dice.one_in(4):
        shutil.copy(SPECS / "controller/good.onnx", folder / "model.onnx")
        return _TWO_NETWORKS
    return Files.of(random_problem(dice, "piecewise"), folder).contents["property.vnnlib"]


def _verify(path: Path) -> None:
    """A reading is clean only if the verifier can take it."""
    Query({"workers": 1}).ask(Files((str(path.with_name("model.onnx")), str(path))))


def _read_gate(path: Path) -> None:
    """With the properties that it states, short of verifying them."""
    for example in _EXAMPLES:
        shutil.copy(SPECS / example, path.parent)
    for check in read_checks(str(path)):
        if check.mistakes:
            raise InputError(check.mistakes[0])
        for _, stated in check.stated:
            if not isinstance(stated, DataSet):
                spec(check.models[0], stated, arithmetic=check.options.arithmetic)


def _evidence(files: Files, dice: Dice, _: Path) -> bytes:
    options = {"engine": dice.pick(("input-bab", "planet")), "certificate": True, "workers": 1}
    result = Query(options, limit=math.inf).ask(files)
    return result.certificate or result_text(result).encode()


def _check(files: Files, path: Path) -> None:
    if (result := files.check(path)).verdict == "unknown":
        raise InputError(result.reason)


READERS = {
    "vnnlib": Reader("property.vnnlib", _property, _verify),
    "list": Reader(
        "instances.csv", lambda dice, _: dice.pick(_LISTS), lambda path: read_instances(str(path), Options())
    ),
    "gate": Reader("nnverify.toml", lambda dice, _: dice.pick(_GATES), _read_gate),
    "certificate": Reader("certificate", partial(_evidence, _HOLDS), partial(_check, _HOLDS)),
    "witness": Reader("result.txt", partial(_evidence, _VIOLATED), partial(_check, _VIOLATED)),
}


def examine(name: str, dice: Dice, folder: Path) -> Finding:
    reader = READERS[name]
    (folder / reader.file).write_bytes(damaged(dice, reader.original(dice, folder)))
    return try_reading(name, folder)


def try_reading(name: str, folder: Path) -> Finding:
    reader = READERS[name]
    try:
        reader.read(folder / reader.file)
    except InputError as error:
        if 0 < len(str(error)) < _LONGEST_MESSAGE:
            return Finding(Counter({f"{name}: refused": 1}))
        kind, detail = "unclear refusal", str(error)[:_LONGEST_MESSAGE]
    except Exception as error:
        kind, detail = f"crash: {type(error).__name__}", traceback.format_exc(-4)
    else:
        return Finding(Counter({f"{name}: read": 1}))
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name in (reader.file, "model.onnx")}
    return Finding(fault=Fault(kind, detail, files, {"reader": name}))
