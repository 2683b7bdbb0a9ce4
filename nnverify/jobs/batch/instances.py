"""VNN-COMP's list of instances: `onnx,vnnlib,timeout`."""

import math
import os
import re
import sys
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from nnverify.ir.declared import listed_models
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.jobs.batch.table import Row, read_table
from nnverify.jobs.pool.task import Request
from nnverify.report.names import FileNames

_MAY_MARK_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class Instance(NamedTuple):
    name: str  # of its result file
    model: str  # as the list has it
    property: str
    request: Request | str  # or what is wrong with the row


def read_instances(path: str, options: Options) -> list[Instance]:
    """The time limit in the options caps those in the list."""
    names = FileNames()

    @cache
    def limited_to(seconds: float | None) -> Options:
        return replace(options, timeout=min((s for s in (seconds, options.timeout) if s is not None), default=None))

    def instance(row: Row) -> Instance:
        model, prop = (sys.intern(row.cells.get(column, "")) for column in ("model", "property"))
        request: Request | str
        try:
            if not model or not prop:
                raise ValueError("a row needs a model and a property, as in model.onnx,property.vnnlib,60")
            limit = _seconds(row.cells["timeout"], row.delimiter) if "timeout" in row.cells else None
            (_, first), *others = [
                (name, _locate(path, file)) for name, file in (listed_models(model) or {"": model}).items()
            ]
            request = Request(first, _locate(path, prop), limited_to(limit), networks=tuple(others))
        except ValueError as error:
            request = str(InputError(path, str(error), f"line {row.line}"))
        return Instance(names.for_pair(model, prop) + ".txt", model, prop, request)

    instances = list(map(instance, read_table(path, {3: ("model", "property", "timeout")})))
    if not instances:
        raise InputError(path, "lists no instance; a row reads model.onnx,property.vnnlib,60")
    return instances


def category_of(path: str) -> str:
    """The list's folder, or the one above where that only names a version of VNN-LIB."""
    above, folder = os.path.split(os.path.dirname(os.path.abspath(path)))
    return os.path.basename(above) if folder in ("1.0", "2.0") else folder


def _seconds(text: str, delimiter: str) -> float:
    """Spreadsheets that separate cells by semicolons write a decimal comma, and mark thousands by a point."""
    if (match := _MAY_MARK_THOUSANDS.fullmatch(text)) and (match[1] == "," or delimiter == ";"):
        raise ValueError(f"the time limit is {text!r}, which can be read in two ways; leave out a thousands mark")
    try:
        seconds = float(re.sub(r"\s(?=\d{3})", "", text).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"the time limit is {text[:40]!r}; give seconds, as in 60 or 0.5")
    return seconds


def _locate(list_path: str, name: str) -> str:
    """VNN-COMP lists its files without the .gz that they are stored with, and Windows writes backslashes."""
    spellings = [spelling + end for spelling in (name, name.replace("\\", "/")) for end in ("", ".gz")]
    paths = [os.path.join(os.path.dirname(list_path), spelling) for spelling in spellings]
    return sys.intern(next(filter(os.path.exists, paths), paths[0]))
