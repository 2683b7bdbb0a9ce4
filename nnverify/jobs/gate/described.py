"""The properties that a check states itself, in place of VNN-LIB files."""

import os
from collections.abc import Iterator
from dataclasses import MISSING, fields, replace
from typing import Any

import numpy as np

from nnverify.data.samples import image_files
from nnverify.ir.errors import InputError
from nnverify.ir.options import unknown_key
from nnverify.jobs.gate.commands import not_an_option
from nnverify.jobs.inputs import run_inputs
from nnverify.properties.kinds import KINDS, Ready
from nnverify.properties.robustness import DataSet

Stated = Ready | DataSet


def read_stated(key: str, table: object, folder: str) -> Stated:
    """Its paths start from the folder."""
    kind: Any = KINDS.get(key, DataSet)
    known = [field.name for field in fields(kind)]
    required = [field.name for field in fields(kind) if field.default is MISSING]
    if not isinstance(table, dict):
        raise InputError("", f"it must be a table, with keys from {', '.join(known)}")
    for name in table.keys() - known:
        raise InputError("", unknown_key(name, known))
    if missing := [name for name in required + ["at_least"] * (kind is DataSet) if name not in table]:
        raise InputError("", f"it needs {' and '.join(missing)}")
    stated = kind(**table)
    return replace(stated, **{name: os.path.join(folder, path) for name, path in stated.paths().items()})


def files_read(stated: Stated) -> Iterator[str]:
    for key, path in stated.paths().items():
        if os.path.isdir(path):
            yield from (os.path.join(path, name) for name in image_files(path))
        else:
            yield from run_inputs([path], []) if key == "other" else [path]


def setting_words(stated: Stated) -> list[str]:
    """As the command line gives its settings."""
    words = []
    for field in fields(stated):
        flag, value = "--" + field.name.replace("_", "-"), getattr(stated, field.name)
        if isinstance(value, np.ndarray | tuple):
            value = ",".join(map(repr, np.ravel(value).tolist()))
        if not field.kw_only:
            words.append(not_an_option(value))
        elif value != field.default:
            words.append(flag if value is True else f"{flag}={value}")
    return words
