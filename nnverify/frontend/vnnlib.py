"""VNN-LIB, 1.0 or 2.0, to `Property`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import lark
import numpy as np

from nnverify.frontend.files import read_text
from nnverify.frontend.vnnlib_meaning import MeaningError, ParseTree, PropertyBuilder
from nnverify.frontend.vnnlib_networks import DeclaredNetwork, declared_networks, model_paths
from nnverify.frontend.vnnlib_tensors import TensorBuilder
from nnverify.ir.declared import Models, model_files
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Atom
from nnverify.ir.limits import MAX_DEPTH
from nnverify.ir.problem import Model, Property
from nnverify.storage import cache_path

_GRAMMARS = Path(__file__).parent.parent / "grammars"
_STRETCH = 2**18
_STARTS = {1: ["start", "objective"], 2: ["start"]}
_VERSION_2 = re.compile(r"\s*\(\s*(vnnlib-version|declare-network)")
_EXPECTED = {
    "$END": "the end of the file",
    "LPAR": "'('",
    "RPAR": "')'",
    "ASSERT": "assert",
    "_DECLARE_CONST": "declare-const",
    "_VNNLIB_VERSION": "vnnlib-version",
    "VERSION": "<2.0>",
    "_DECLARE_NETWORK": "declare-network",
    "EQUIVALENCE": "equal-to, isomorphic-to",
    "_DECLARE_INPUT": "declare-input",
    "_DECLARE_HIDDEN": "declare-hidden",
    "_DECLARE_OUTPUT": "declare-output",
    "SHAPE": "a shape such as [1,5]",
    "STRING": "the name of a tensor in double quotes",
    "ELEMENT": "a variable",
    "CONNECTIVE": "and, or, not",
    "RELATION": "a comparison",
    "OPERATOR": "+, -, *, /",
    "NUMBER": "a number",
    "NAME": "a name",
}


class PropertyFile:
    """Parsed, but not yet given a meaning: a 2.0 query first says how its models are to be read."""

    def __init__(self, path: str) -> None:
        text = read_text(path)
        if ";" in text:
            text = re.sub('("[^"\n]*")|;.*', r"\1", text) if '"' in text else re.sub(";.*", "", text)
        if "\0" in text or "\ufffd" in text[:100]:
            raise InputError(path, "is not text, so it is no VNN-LIB property; give the model first, then the property")
        self._path, self._text, version = path, text, 2 if _VERSION_2.match(text) else 1
        with _reporting(path, text):
            self._tree = _parse(text, version, "start")
            self.networks: list[DeclaredNetwork] = declared_networks(self._tree) if version == 2 else []

    def model_paths(self, models: Models) -> list[str]:
        """For each of its networks. In 1.0 there is one, which has no name."""
        with _reporting(self._path, self._text):
            if self.networks:
                return model_paths(self.networks, models)
            if len(paths := model_files(models)) != 1:
                raise MeaningError(f"is in VNN-LIB 1.0, so it takes one model, not {len(paths)}")
            return paths

    def meaning(self, models: Sequence[Model]) -> Property:
        with _reporting(self._path, self._text):
            if not self.networks:
                return PropertyBuilder(models[0]).build(self._path, self._tree)
            for network, model in zip(self.networks, models, strict=True):
                network.check(model)
            tensors = [tensor for network in self.networks for tensor in network.inputs + network.outputs]
            return TensorBuilder(tensors).build(self._path, self._tree)


def read_property(path: str, model: Model) -> Property:
    """One that is about this model's own inputs and outputs. `jobs.load` reads any."""
    file = PropertyFile(path)
    is_plain = len(file.networks) < 2 and not any(network.hidden for network in file.networks)
    if not is_plain or (prop := file.meaning([model])).products:
        raise InputError(path, "has several networks, hidden nodes or products, which this command does not take")
    return prop


def read_objective(text: str, model: Model) -> Atom:
    """A linear term, as the atom that says it is at most 0."""
    with _reporting("the objective", text):
        return PropertyBuilder(model).objective(_parse(text, 1, "objective"))


def _parse(text: str, version: int, start: str) -> ParseTree:
    """The depth is checked first, since parsing takes a thousand times as long for each bracket."""
    depth = 0
    for offset in range(0, len(text), _STRETCH):
        stretch = np.frombuffer(text[offset : offset + _STRETCH].encode("ascii", "replace"), np.uint8)
        brackets = np.flatnonzero((stretch == ord("(")) | (stretch == ord(")")))
        depths = np.cumsum(np.append(depth, np.where(stretch[brackets] == ord("("), 1, -1)))
        if depths.max() > MAX_DEPTH:
            line = text.count("\n", 0, offset + brackets[np.argmax(depths > MAX_DEPTH) - 1]) + 1
            raise MeaningError(
                f"the nesting is deeper than the limit of {MAX_DEPTH:,}", lark.Token("LPAR", "(", line=line)
            )
        depth = depths[-1]
    return parser(version).parse(text, start)


@contextmanager
def _reporting(path: str, text: str) -> Iterator[None]:
    try:
        yield
    except lark.UnexpectedInput as error:
        raise _syntax_error(path, text, error) from None
    except MeaningError as error:
        raise InputError(path, error.cause, f"line {error.line}" if error.line else "") from None
    except MemoryError:
        raise InputError(path, "it does not fit in memory") from None


@cache
def parser(version: int) -> lark.Lark:
    grammar, tables = str(_GRAMMARS / f"vnnlib{version}.lark"), cache_path(f"vnnlib{version}.lalr") or False
    return lark.Lark.open(grammar, parser="lalr", start=_STARTS[version], cache=tables, maybe_placeholders=False)


def _syntax_error(path: str, text: str, error: lark.UnexpectedInput) -> InputError:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        if _VERSION_2.match(text) and text.count("(") == text.count(")"):
            return InputError(path, "has no declare-network; is the file truncated?", f"line {error.line}")
        return InputError(path, "a '(' here is never closed; is the file truncated?", f"line {_unclosed_line(text)}")
    start = error.pos_in_stream or 0
    found = re.match(r"[()]|[^\s()]{1,40}|", text[start : start + 40])
    assert found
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
