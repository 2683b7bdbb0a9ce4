"""Damages a file as editors, transfers and slips of the hand do, and in worse ways."""

import gzip
import re
from collections.abc import Callable

from fuzzing.dice import Dice

_TOKEN = re.compile(rb"[\w.+-]+|\"[^\"\n]*\"|\S")
_NUMBER = re.compile(rb"(?<![A-Za-z])-?\d+(\.\d*)?(e[-+]?\d+)?")
_NUMBERS = [
    *("0", "-1", "-0.0", "2", "0.5", "1e308", "-1e308", "1e999", "5e-324", "1e-999", "4294967296", "9" * 30),
    *("1e", "1,5", "1_0", "0x10", "nan", "inf", "-inf", "٣", "²", "0." + "0" * 400 + "1", "9" * 5000),
]
_WORDS = [
    *"()[]{}\"';#,=-.\\~*\0\n\r\t\ufeff\u2028é",
    *("()", "[]", "{}", "[[0]]", '""', '"\\u0000"', "1979-05-27", "(" * 6000, "[" * 6000),
    *("true", "false", "null", "not", "and", "or", "=>", "distinct"),
]


def damaged(dice: Dice, content: bytes) -> bytes:
    for _ in range(dice.pick((1, 1, 2, 4))):
        content = dice.pick(_HARMS)(dice, content)
    return content


def _span(dice: Dice, content: bytes, pattern: re.Pattern[bytes] = _TOKEN) -> slice:
    return slice(*dice.pick([match.span() for match in pattern.finditer(content)] or [(0, 0)]))


def _with(content: bytes, span: slice, new: bytes) -> bytes:
    return content[: span.start] + new + content[span.stop :]


def _cut_off(dice: Dice, content: bytes) -> bytes:
    return content[: dice.below(len(content) + 1)]


def _byte_changed(dice: Dice, content: bytes) -> bytes:
    place = dice.below(len(content) + 1)
    return _with(content, slice(place, place + 1), bytes([dice.below(256)]))


def _token_changed(dice: Dice, content: bytes) -> bytes:
    """For nothing, for a word, or for another token; or one of those is put before it."""
    span, new = _span(dice, content), dice.pick((b"", dice.pick(_WORDS).encode(), content[_span(dice, content)]))
    return _with(content, span, new + (b" " + content[span]) * dice.below(2))


def _number_changed(dice: Dice, content: bytes) -> bytes:
    return _with(content, _span(dice, content, _NUMBER), dice.pick(_NUMBERS).encode())


def _part_changed(dice: Dice, content: bytes) -> bytes:
    """A line, an innermost bracket or a value is dropped, doubled or replaced by another, so it may still parse."""
    pattern = re.compile(dice.pick((rb".*\n", rb"\([^()]*\)|\[[^][]*\]", rb"(?<== )(\[[^][]*\]|[^,}\n]+)")))
    span = _span(dice, content, pattern)
    return _with(content, span, dice.pick((b"", content[span] * 2, content[_span(dice, content, pattern)])))


def _saved_otherwise(dice: Dice, content: bytes) -> bytes:
    encoding = dice.pick(("utf-8-sig", "utf-16", "utf-32-be", "gzip"))
    return gzip.compress(content, mtime=0) if encoding == "gzip" else content.decode(errors="replace").encode(encoding)


_HARMS: list[Callable[[Dice, bytes], bytes]] = [
    *(_token_changed, _number_changed, _part_changed) * 3,
    _byte_changed,
    _cut_off,
    _saved_otherwise,
]
