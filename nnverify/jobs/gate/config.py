"""The gate file: `nnverify.toml`, or `[tool.nnverify]` in `pyproject.toml`."""

import glob
import os
import tomllib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from nnverify.frontend.files import read_text
from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_GATE_BYTES
from nnverify.ir.options import Options, option_mistakes
from nnverify.storage import write_atomically

if TYPE_CHECKING:
    from nnverify.properties.kinds import Stated

CONFIG_FORMAT = 1
OWN_FILE, SHARED_FILE = "nnverify.toml", "pyproject.toml"

_DEFAULTS: dict[str, Any] = {"timeout": 60.0, "arithmetic": "float32"}
_FILES = ("models", "properties")
_STATED = ("robustness", "range", "monotone", "equivalent", "certify")
_STARTER = f"""\
# `nnverify gate` passes only when every model of every check is proved against each of the check's properties.
format = {CONFIG_FORMAT}

# Defaults, which a check may override.
timeout = 60            # seconds, for one model and one property
arithmetic = "float32"  # or "real"

# Paths start from this file's folder. A pattern that matches nothing fails the gate.
[checks.safety]
models = ["models/*.onnx"]
properties = ["properties/*.vnnlib"]

# A check can also state a property itself: robustness, range, monotone, equivalent or certify.
# [checks.accuracy]
# models = ["models/*.onnx"]
# certify = {{ data = "test.npz", epsilon = 0.01, valid_range = [0, 1], at_least = 0.9 }}
"""

_Table = dict[str, Any]


class Check(NamedTuple):
    name: str
    models: list[str]  # a pattern that matches nothing is listed as it is
    properties: list[str]
    options: Options
    mistakes: list[str]  # with any, the check fails and is not run
    stated: Sequence[tuple[str, "Stated"]] = ()  # the properties that it states itself, each with its key


def write_starter(path: str | None) -> str:
    if path is None and os.path.exists(SHARED_FILE) and _section(SHARED_FILE) is not None:
        raise InputError(SHARED_FILE, "has a [tool.nnverify] section already")
    if os.path.lexists(path := path or OWN_FILE):
        raise InputError(path, "cannot be created (File exists)")
    try:
        write_atomically(path, _STARTER.encode())
    except OSError as error:
        raise InputError(path, f"cannot be created ({error.strerror})") from None
    return path


def find_config() -> str:
    is_shared = os.path.exists(SHARED_FILE) and _section(SHARED_FILE) is not None
    if is_shared and os.path.exists(OWN_FILE):
        raise InputError(OWN_FILE, f"{SHARED_FILE} has a [tool.nnverify] section too; keep one, or name one")
    if not is_shared and not os.path.exists(OWN_FILE):
        cause = f"it is not here, nor is [tool.nnverify] in {SHARED_FILE}; `nnverify gate --init` writes one"
        raise InputError(OWN_FILE, cause)
    return SHARED_FILE if is_shared else OWN_FILE


def read_checks(path: str) -> list[Check]:
    """A mistake outside the checks is a mistake in each, since it may have been meant for them all."""
    table = _section(path) or {}
    if (version := table.get("format", CONFIG_FORMAT)) != CONFIG_FORMAT:
        raise InputError(path, f"its format is {version!r}, and this version of nnverify reads {CONFIG_FORMAT}")
    settings = {key: value for key, value in table.items() if key not in ("format", "checks")}
    shared = [str(InputError(path, cause)) for cause in option_mistakes(settings, ["format", "checks"])]
    checks = table.get("checks")
    if not checks or not isinstance(checks, dict):
        heading = "tool.nnverify." * (os.path.basename(path) == SHARED_FILE) + "checks.NAME"
        raise InputError(
            path, "; ".join([*option_mistakes(settings, ["checks"]), f"it has no check, headed [{heading}]"])
        )
    return [_check(path, name, own, settings, shared) for name, own in checks.items()]


def _section(path: str) -> _Table | None:
    try:
        document = tomllib.loads(read_text(path, MAX_GATE_BYTES) if _has_content(path) else "")
    except (ValueError, RecursionError) as error:  # a number with thousands of digits is a plain ValueError
        raise InputError(path, f"it is not valid TOML: {error}") from None
    if os.path.basename(path) != SHARED_FILE:
        return document
    section = tools.get("nnverify") if isinstance(tools := document.get("tool"), dict) else None
    return section if isinstance(section, dict) else None


def _has_content(path: str) -> bool:
    return not os.path.isfile(path) or os.path.getsize(path) > 0


def _check(path: str, name: str, table: object, defaults: _Table, shared_mistakes: list[str]) -> Check:
    if not isinstance(table, dict):
        cause = f"it is a value, where a check is expected; put it under a heading such as [checks.{name}]"
        return Check(name, [], [], Options(), [str(InputError(path, cause, f"checks.{name}"))])
    settings = {key: value for key, value in table.items() if key not in _FILES + _STATED}
    causes = list(option_mistakes(settings, _FILES + _STATED))
    stated, faults = _stated(os.path.dirname(path), {key: table[key] for key in table if key in _STATED})
    causes += faults
    files: dict[str, list[str]] = {key: [] for key in _FILES}
    for key, found in files.items():
        if key == "properties" and key not in table and (stated or faults):
            continue
        patterns = [value] if isinstance(value := table.get(key), str) else value
        if not patterns or not isinstance(patterns, list) or not all(isinstance(p, str) and p for p in patterns):
            causes.append(f'{key} must list files or patterns, as in {key} = ["{key}/*"]')
            continue
        for pattern in patterns:
            matches = _matches(os.path.dirname(path), pattern)
            causes += [] if matches else [f"{key}: {pattern!r} matches no file"]
            found += matches or [os.path.join(os.path.dirname(path), pattern)]
    valid = {key: value for key, value in (defaults | settings).items() if not any(option_mistakes({key: value}, []))}
    mistakes = shared_mistakes + [str(InputError(path, cause, f"checks.{name}")) for cause in causes]
    models, properties = (list(dict.fromkeys(files[key])) for key in _FILES)
    return Check(name, models, properties, Options(**_DEFAULTS | valid), mistakes, stated)


def _stated(folder: str, tables: _Table) -> tuple[list[tuple[str, "Stated"]], list[str]]:
    """Each key has a table, or a list of them. Gives their mistakes too."""
    stated, causes = [], []
    for key, value in tables.items():
        from nnverify.properties.kinds import from_table  # a gate of files alone is spared NumPy

        for table in value if value and isinstance(value, list) else [value]:
            try:
                stated.append((key, from_table(key, table, folder)))
            except InputError as error:
                causes.append(f"{key}: {error}")
    return stated, causes


def _matches(folder: str, pattern: str) -> list[str]:
    if os.path.isfile(literal := os.path.join(folder, pattern)):
        return [literal]
    found = glob.glob(pattern, root_dir=folder or None, recursive=True) if "\0" not in pattern else []
    return sorted(path for name in found if not os.path.isdir(path := os.path.join(folder, name)))
