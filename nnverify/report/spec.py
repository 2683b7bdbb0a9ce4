"""A stated property as VNN-LIB that people can read."""

import math
from collections.abc import Iterator

import numpy as np

from nnverify import __version__
from nnverify.ir.errors import InputError
from nnverify.ir.formula import And, Atom, Formula, Number, double_above, negation
from nnverify.ir.problem import Box, Model
from nnverify.properties.statement import Statement
from nnverify.report.words import printable

NETWORKS = ("f", "g")


def spec_text(statement: Statement, version: str = "2.0", arithmetic: str = "float32") -> str:
    writer = _Version1(statement.models) if version == "1.0" else _Version2(statement, arithmetic)
    meaning = "This file describes a counterexample, so unsat means that the property holds."
    lines = [*map(_comment, [*statement.comments, meaning, f"Written by nnverify {__version__}."]), ""]
    lines += [*writer.declarations(), "", "; The limits of the inputs.", *writer.limits(statement.box)]
    for comment, formulas in statement.sections:
        lines += ["", _comment(comment)] if formulas else []
        lines += [f"(assert {writer.formula(formula)})" for formula in formulas]
    return "\n".join([*lines, ""])


def _comment(text: str) -> str:
    return "; " + printable(text).replace('"', "'")


def _number(value: Number) -> str:
    """With no exponent, which 2.0 lacks, and digits enough to give the same double."""
    if float(value) != value:
        raise InputError("", f"the region has the coefficient {value}, which no decimal gives exactly")
    text = repr(float(value) + 0.0)
    return np.format_float_positional(float(value), trim="0") if "e" in text else text


def _sum(terms: list[str]) -> str:
    return terms[0] if len(terms) == 1 else f"(+ {' '.join(terms)})"


class _Writer:
    names: dict[str, list[str]]  # of each X and each Y
    equals: str

    def limits(self, box: Box) -> Iterator[str]:
        for name, lower, upper, *are_open in zip(self.names["X"], *(part.tolist() for part in box), strict=True):
            for relation, limit, is_open in zip("><", (lower, upper), are_open, strict=True):
                if math.isfinite(limit):
                    yield f"(assert ({relation}{'' if is_open else '='} {name} {_number(limit)}))"

    def formula(self, formula: Formula, depth: int = 1) -> str:
        if isinstance(formula, Atom):
            return self._comparison(formula)
        match formula:
            case And([Atom(limit=float(), strict=False) as atom, other]) if negation(other) == atom._replace(
                strict=True
            ):
                return self._comparison(atom, self.equals)
        indent = "\n" + "    " * depth
        parts = "".join(indent + self.formula(part, depth + 1) for part in formula.parts)
        return f"({'and' if isinstance(formula, And) else 'or'}{parts})"

    def _comparison(self, atom: Atom, relation: str = "") -> str:
        """Each term goes to the side where it is positive."""
        left, right = ([self._product(w * sign, *name) for name, w in atom.form if w * sign > 0] for sign in (1, -1))
        limit, equal = double_above(atom.limit), "" if atom.strict else "="
        if not left:
            return f"({relation or '>' + equal} {_sum(right)} {_number(-limit)})"
        if right and limit < 0:
            right = [f"(- {_sum(right)} {_number(-limit)})"]
        elif limit or not right:
            right.append(_number(limit))
        return f"({relation or '<' + equal} {_sum(left)} {_sum(right)})"

    def _product(self, weight: Number, kind: str, index: int) -> str:
        return self.names[kind][index] if weight == 1 else f"(* {_number(weight)} {self.names[kind][index]})"


class _Version1(_Writer):
    equals = "="

    def __init__(self, models: tuple[Model, ...]) -> None:
        if len(models) > 1:
            raise InputError("", "this property takes two networks, or two copies of one, which VNN-LIB 1.0 cannot say")
        ports = {"X": models[0].inputs, "Y": models[0].outputs}
        self.names = {kind: [f"{kind}_{i}" for i in range(sum(port.size for port in ports[kind]))] for kind in ports}

    def declarations(self) -> Iterator[str]:
        return (f"(declare-const {name} Real)" for names in self.names.values() for name in names)


class _Version2(_Writer):
    equals = "=="

    def __init__(self, statement: Statement, arithmetic: str) -> None:
        self._networks, self._is_real = (
            list(zip(statement.models, statement.tensors(), strict=True)),
            arithmetic == "real",
        )
        self.names = {"X": [], "Y": []}
        for model, tensors in self._networks:
            for tensor, port in tensors:
                self.names[tensor.kind] += map(tensor.element, range(port.size))
                if not self._is_real and (port.dtype != statement.models[0].inputs[0].dtype or port.dtype == "float16"):
                    cause = f"{port.name} has type {port.dtype}, which a float32 query cannot declare"
                    raise InputError(model.path, f"{cause}; use real arithmetic")

    def declarations(self) -> Iterator[str]:
        yield "(vnnlib-version <2.0>)"
        for number, (model, tensors) in enumerate(self._networks):
            is_copy = number > 0 and model is self._networks[0][0]
            yield ""
            yield _comment(f"{NETWORKS[number]} is {f'a copy of {NETWORKS[0]}' if is_copy else model.path}")
            yield f"(declare-network {NETWORKS[number]}" + f" (equal-to {NETWORKS[0]})" * is_copy
            for tensor, port in tensors:
                role, dtype = "input" if tensor.kind == "X" else "output", "real" if self._is_real else port.dtype
                yield f"    (declare-{role} {tensor.name} {dtype} {list(port.shape)})  {_comment(port.name)}"
            yield ")"
