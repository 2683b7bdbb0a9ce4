"""The inputs of a counterexample, from any tool's result file. The outputs that it states are ignored."""

import math
import re

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.problem import Property
from nnverify.native.arrays import Vector

_PAIR = re.compile(r"\(\s*X_(\d{1,9})\s+(\(\s*-\s*[^\s()]+\s*\)|[^\s()]+)\s*\)")
_HEADER = re.compile(r"^[ \t]*(\S+)\s+[a-z]\w*\s+\[[\d,\s]*\]", re.MULTILINE)
_NO_WITNESS = ("unsat", "holds", "timeout", "timed-out", "unknown", "error")


def read_witness(path: str, text: str, prop: Property) -> Vector:
    """VNN-COMP's pairs `(X_0 0.25)`, or the assignments of VNN-LIB 2.0."""
    if (word := "".join(text.split(None, 1)[:1]).lower()) in _NO_WITNESS:
        raise InputError(path, f"says '{word}', and so holds nothing to check; `run --certificate` writes a proof")
    given = _assignments(path, text, prop) if prop.tensors and _HEADER.search(text) else _pairs(text)
    inputs = np.full(len(prop.box.lower), np.nan)
    for index, written, position in given:
        try:
            value = float(re.sub(r"[\s()]", "", written))
        except ValueError:
            value = math.nan
        if index >= len(inputs):
            cause = f"the model has {len(inputs):,} inputs, so there is no X_{index}"
        elif not math.isfinite(value):
            cause = f"the value of {prop.name(('X', index))}, '{written[:40]}', is not a finite number"
        elif not math.isnan(inputs[index]) and inputs[index] != value:
            cause = f"{prop.name(('X', index))} is given two values"
        else:
            inputs[index] = value
            continue
        raise InputError(path, cause, f"line {1 + text.count(chr(10), 0, position)}")
    if not given:
        raise InputError(path, "is neither a certificate nor a result with a witness")
    for index in np.flatnonzero(np.isnan(inputs)).tolist():
        raise InputError(path, f"gives no value for {prop.name(('X', index))}")
    return inputs


def _pairs(text: str) -> list[tuple[int, str, int]]:
    """Each input, its value as written, and where that is."""
    return [(int(pair[1]), pair[2], pair.start()) for pair in _PAIR.finditer(text)]


def _assignments(path: str, text: str, prop: Property) -> list[tuple[int, str, int]]:
    headers, given = list(_HEADER.finditer(text)), []
    tensors = {tensor.name: tensor for tensor in prop.tensors if tensor.kind == "X"}
    for header, end in zip(headers, [*(header.start() for header in headers[1:]), len(text)], strict=True):
        if tensor := tensors.get(header[1]):
            values = list(re.compile(r"\S+").finditer(text, header.end(), end))
            if len(values) != (size := math.prod(tensor.shape)):
                raise InputError(path, f"gives {len(values):,} values for {tensor.name}, which has {size:,}")
            given += [(tensor.start + offset, value[0], value.start()) for offset, value in enumerate(values)]
    return given
