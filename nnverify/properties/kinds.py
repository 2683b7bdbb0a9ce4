"""The ready-made properties, by the names that `nnverify spec` and a gate file know them by."""

import os
from dataclasses import MISSING, fields, replace
from typing import Any

from nnverify.ir.errors import InputError
from nnverify.ir.options import unknown_key
from nnverify.properties.regions import Equivalent, Monotone, Range
from nnverify.properties.robustness import DataSet, Robustness

Ready = Robustness | Range | Monotone | Equivalent
Stated = Ready | DataSet

KINDS: dict[str, type[Ready]] = {
    "robustness": Robustness,
    "range": Range,
    "monotone": Monotone,
    "equivalent": Equivalent,
}


def from_table(name: str, table: object, folder: str) -> Stated:
    """One of the kinds, or "certify", from its table in a gate file. Its paths start from the folder."""
    kind: Any = KINDS.get(name, DataSet)
    known = [field.name for field in fields(kind)]
    required = [field.name for field in fields(kind) if field.default is MISSING] + ["at_least"] * (kind is DataSet)
    if not isinstance(table, dict):
        raise InputError("", f"it must be a table, with keys from {', '.join(known)}")
    if unknown := [key for key in table if key not in known]:
        raise InputError("", unknown_key(unknown[0], known))
    if missing := [key for key in required if key not in table]:
        raise InputError("", f"it needs {' and '.join(missing)}")
    stated = kind(**table)
    return replace(stated, **{key: os.path.join(folder, path) for key, path in stated.paths().items()})
