"""What describes a property: a table of settings, from which the command line and the gate's keys follow."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from nnverify.ir.errors import InputError

_Class = TypeVar("_Class")


class Kind(NamedTuple):
    metavar: str
    demand: str
    convert: Callable[[Any], Any]  # raises ValueError or TypeError
    may_be_file: bool = False


def setting(kind: Kind, summary: str, *, default: Any = MISSING, kw_only: bool = True) -> Any:
    """Unless it is `kw_only`, it is given by position, on the command line and in Python."""
    return field(default=default, kw_only=kw_only, metadata={"kind": kind, "help": summary})


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting,))
def described(kind: type[_Class]) -> type[_Class]:
    return dataclass(frozen=True, eq=False)(kind)


@described
class Settings:
    """Takes each value as a person gives it, be it text, TOML or an array, and holds it converted."""

    def __post_init__(self) -> None:
        for each in fields(self):
            kind, value = each.metadata["kind"], getattr(self, each.name)
            try:
                if value is not None or each.default is not None:
                    object.__setattr__(self, each.name, kind.convert(value))
            except (ValueError, TypeError, ZeroDivisionError, OverflowError):
                raise InputError("", f"{each.name} is {value!r:.60}, but must be {kind.demand}") from None

    def paths(self) -> dict[str, str]:
        """The settings that name files."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.metadata["kind"].may_be_file}
        return {name: value for name, value in values.items() if isinstance(value, str)}

    def flags(self) -> list[str]:
        """The settings that are not given by position, as the command line takes them."""
        words = []
        for each in fields(self):
            flag, value = "--" + each.name.replace("_", "-"), getattr(self, each.name)
            if isinstance(value, np.ndarray | tuple):
                value = ",".join(map(repr, np.ravel(value).tolist()))
            if each.kw_only and value != each.default:
                words.append(flag if value is True else f"{flag}={value}")
        return words


def _number(value: Any) -> float:
    """The nearest double, also of a quotient such as 8/255."""
    if isinstance(value, bool):
        raise TypeError
    if isinstance(value, str) and "/" in value:
        numerator, denominator = (Fraction(repr(float(part))) for part in value.split("/"))
        return float(numerator / denominator)
    return _checked(number := float(value), not math.isnan(number))


def _checked(value: Any, is_valid: Any) -> Any:
    if not is_valid:
        raise ValueError
    return value


def _finite(value: Any) -> float:
    return _checked(number := _number(value), math.isfinite(number))


def _size(value: Any) -> float:
    return _checked(number := _number(value), 0 <= number < math.inf)


def _share(value: Any) -> float:
    is_percent = isinstance(value, str) and value.endswith("%")
    return _checked(number := _number(f"{value[:-1]}/100" if is_percent else value), 0 < number <= 1)


def _whole(value: Any) -> int:
    return _checked(int(number := _size(value)), number.is_integer())


def _list(value: Any) -> Any:
    items = re.split(r"\s*,\s*|\s+", value.strip("[]() ")) if isinstance(value, str) else value
    if isinstance(items, list | tuple) and any(isinstance(item, str | bool) for item in items):
        items = list(map(_number, items))
    return _checked(array := np.asarray(items, np.float64), array.size and not np.isnan(array).any())


def _numbers(value: Any) -> Any:
    is_file = isinstance(value, os.PathLike) or (isinstance(value, str) and re.search(r"\.[A-Za-z]\w*[A-Za-z]$", value))
    return _path(value) if is_file else _list(value)


def _pair(value: Any) -> tuple[float, float]:
    lower, upper = _list(value).tolist()
    return _checked((lower, upper), lower < upper)


def _path(value: Any) -> str:
    return _checked(path := os.fspath(value), isinstance(path, str) and path and "\0" not in path)


def _source(value: Any) -> Any:
    return _path(value) if isinstance(value, str | os.PathLike) else np.array(value)


def choice(*words: str) -> Kind:
    return Kind("|".join(words), f"one of {', '.join(words)}", lambda value: _checked(str(value), str(value) in words))


NUMBER = Kind("X", "a number", _finite)
SIZE = Kind("X", "a number of at least 0, such as 0.03 or 8/255", _size)
SHARE = Kind("SHARE", "above 0 and at most 1, such as 0.9 or 90%", _share)
WHOLE = Kind("N", "a whole number of at least 0", _whole)
NUMBERS = Kind("X,...", "a number, a list of numbers, or a .npy or CSV file", _numbers, may_be_file=True)
PAIR = Kind("LOW,HIGH", "two numbers, the lower first, such as 0,1", _pair)
FLAG = Kind("", "true or false", lambda value: _checked(bool(value), isinstance(value, bool | np.bool_)))
TEXT = Kind("NAME", "text", lambda value: _checked(value, isinstance(value, str)))
FILE = Kind("FILE", "the path of a file", _path, may_be_file=True)
MODEL = FILE._replace(convert=lambda value: value if hasattr(value, "SerializeToString") else _path(value))
SOURCE = Kind("FILE", "the path of a file, or an array", _source, may_be_file=True)
