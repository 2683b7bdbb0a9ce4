"""VNN-LIB 1.0 to `Property`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import lark

from nnverify.frontend.files import read_text
from nnverify.frontend.vnnlib_meaning import MeaningError, PropertyBuilder
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Atom
from nnverify.ir.problem import Model, Property
from nnverify.storage import cache_path

_GRAMMAR = Path(__file__).parent.parent / "grammars" / "vnnlib1.lark"
_EXPECTED = {
    "$END": "the end of the file",
    "LPAR": "'('",
    "RPAR": "')'",
    "ASSERT": "assert",
    "DECLARE_CONST": "declare-const",
    "CONNECTIVE": "and, or, not",
    "RELATION": "a comparison",
    "OPERATOR": "+, -, *, /",
    "NUMBER": "a number",
    "NAME": "a name",
}


def read_property(path: str, model: Model) -> Property:
    text = re.sub(";.*", "", read_text(path))
    if "\0" in text or "\ufffd" in text[:100]:
        raise InputError(path, "is not text, so it is no VNN-LIB property; give the model first, then the property")
    with _reporting(path, text):
        return PropertyBuilder(model).build(path, parser().parse(text, "start"))


def read_objective(text: str, model: Model) -> Atom:
    """A linear term, as the atom that says it is at most 0."""
    with _reporting("the objective", text):
        return PropertyBuilder(model).objective(parser().parse(text, "objective"))


@contextmanager
def _reporting(path: str, text: str) -> Iterator[None]:
    try:
        yield
    except lark.UnexpectedInput as error:
        raise _syntax_error(path, text, error) from None
    except MeaningError as error:
        raise InputError(path, error.cause, f"line {error.line}" if error.line else "") from None


@cache
def parser() -> lark.Lark:
    tables = cache_path("vnnlib1.lalr") or False
    return lark.Lark(
        _GRAMMAR.read_text("utf-8"), parser="lalr", start=["start", "objective"], cache=tables, maybe_placeholders=False
    )


def _syntax_error(path: str, text: str, error: lark.UnexpectedInput) -> InputError:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        return InputError(path, "a '(' here is never closed; is the file truncated?", f"line {_unclosed_line(text)}")
    start = error.pos_in_stream or 0
    found = re.match(r"[()]|[^\s()]{1,40}|", text[start : start + 40])
    assert found
    if "(vnnlib-version" in text[: start + 20] or found[0] == "declare-network":
        return InputError(path, "this is VNN-LIB 2.0; only 1.0 is supported", f"line {error.line}")
    allowed = error.expected if isinstance(error, lark.UnexpectedToken) else getattr(error, "allowed", ())
    expected = " or ".join(words for name, words in _EXPECTED.items() if name in allowed)
    return InputError(path, f"found {found[0]!r}, expected {expected}", f"line {error.line}, column {error.column}")


def _unclosed_line(text: str) -> int:
    opened: list[int] = []
    for bracket in re.finditer("[()]", text):
        if bracket[0] == "(":
            opened.append(bracket.start())
        else:
            opened.pop()
    return text.count("\n", 0, opened[0] if opened else 0) + 1
