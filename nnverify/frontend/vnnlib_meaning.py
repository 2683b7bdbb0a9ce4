"""The meaning of a parsed VNN-LIB file: its formulas, and the declarations of 1.0."""

import math
import re
import sys
from fractions import Fraction
from functools import lru_cache, partial
from itertools import chain, combinations, islice, pairwise, repeat
from operator import mul
from typing import Any

import numpy as np
from lark import Token

from nnverify.ir.formula import (
    And,
    Atom,
    Form,
    Formula,
    Linear,
    Variable,
    add_multiple,
    all_of,
    any_of,
    at_most,
    negation,
)
from nnverify.ir.problem import Box, Model, Property

MAX_DEPTH = 5000

ParseTree = Any
"""A Lark tree. The grammar fixes which of its children are tokens, and which trees."""

_NAME = re.compile("([XY])_(0|[1-9][0-9]{0,8})")
_SIGNS = {"<=": 1.0, ">=": -1.0}
_PORTS = {"X": "input", "Y": "output"}
_SPACES_FOR_BRACKETS = str.maketrans("()", "  ")


class MeaningError(Exception):
    def __init__(self, cause: str, token: Token | None = None, text: str = "") -> None:
        """`text` is the place within a token that spans several lines."""
        self.cause, self.line = cause, token.line if token else None
        pattern = re.escape(text).replace(",", ", ?")
        if token and self.line and (found := re.search(rf"(?<=\s){pattern}(?![^\s()])", token)):
            self.line += token.count("\n", 0, found.start()) if text else 0


class FormulaBuilder:
    """What both versions share."""

    def __init__(self, inputs: int) -> None:
        self._declared: dict[str, Variable] = {}
        self._box = Box.everything(inputs)

    def build(self, path: str, tree: ParseTree) -> Property:
        asserted: list[Formula] = []
        for command in tree.children:
            match command.data, command.children:
                case "bounds", [run]:
                    asserted += self._tighten_box(run)
                case "assertion", [body]:
                    if len(formulas := self._formulas(body, 0)) > 1:
                        raise MeaningError("assert takes one formula; join them with and", body.children[0])
                    asserted += formulas
        if not any(command.data in ("bounds", "assertion") for command in tree.children):
            raise MeaningError("has no assert; is it truncated?")
        return Property(path, self._box, all_of(asserted))

    def _tighten_box(self, run: Token) -> list[Formula]:
        """Gives the bounds that are not on inputs."""
        words = _words(run)
        variables, numbers = self._variables(words[2::4], run), _numbers(words[3::4], run)
        indices, limits = np.array([index if kind == "X" else -1 for kind, index in variables]), np.array(numbers)
        is_upper = np.fromiter(map("<=".__eq__, words[1::4]), bool)
        upper, lower = (indices >= 0) & is_upper, (indices >= 0) & ~is_upper
        np.minimum.at(self._box.upper, indices[upper], limits[upper])
        np.maximum.at(self._box.lower, indices[lower], limits[lower])
        others = np.flatnonzero(indices < 0).tolist()
        return _bounds([words[4 * k + 1] for k in others], [variables[k] for k in others], limits[others].tolist())

    def _variables(self, names: list[str], token: Token) -> list[Variable]:
        try:
            return [self._declared[name] for name in names]
        except KeyError:
            return [self._declared.get(name) or self._unusual_variable(name, token) for name in names]

    def _unusual_variable(self, text: str, token: Token) -> Variable:
        raise MeaningError(f"{text} is not declared", token, text)

    def _formulas(self, tree: ParseTree, depth: int) -> list[Formula]:
        """One formula, or a run of plain comparisons or of their conjunctions."""
        head, *operands = tree.children
        if tree.data == "comparisons":
            return self._plain_atoms(head.split(")")[:-1], head)
        if tree.data == "conjunctions":
            groups = [text.split(")")[:-2] for text in head.split("(and")[1:]]
            atoms = iter(self._plain_atoms(list(chain.from_iterable(groups)), head))
            return [And(tuple(islice(atoms, len(group)))) if len(group) > 1 else next(atoms) for group in groups]
        if tree.data == "truth":
            return [all_of([]) if head == "true" else any_of([])]
        _check_depth(depth, head)
        if tree.data == "comparison":
            terms = [self._term(operand, depth + 1) for operand in operands]
            pairs = combinations(terms, 2) if head in ("distinct", "!=") else pairwise(terms)
            return [all_of([_compare(left, head, right) for left, right in pairs])]
        return [_connect(head, [part for operand in operands for part in self._formulas(operand, depth + 1)])]

    def _plain_atoms(self, texts: list[str], token: Token) -> list[Formula]:
        """A union of many boxes repeats most of its comparisons, so each is read once."""
        words = _words(" ".join(distinct := dict.fromkeys(texts)))
        atoms = _bounds(words[::3], self._variables(words[1::3], token), _numbers(words[2::3], token))
        return (
            atoms if len(atoms) == len(texts) else list(map(dict(zip(distinct, atoms, strict=True)).__getitem__, texts))
        )

    def _term(self, tree: ParseTree, depth: int) -> Linear:
        head, *operands = tree.children
        if tree.data == "number":
            return {None: Fraction(_numbers([head], head)[0])}
        if tree.data == "variable":
            return {self._variables([str(head)], head)[0]: Fraction(1)}
        _check_depth(depth, head)
        first, *others = [self._term(operand, depth + 1) for operand in operands]
        if head == "-" and not others:
            return add_multiple({}, -1, first)
        if head == "*":
            return self._multiplied([first, *others], head)
        for other in others:
            first = self._operate(first, head, other)
        return first

    def _multiplied(self, factors: list[Linear], operator: Token) -> Linear:
        """By halves, which keeps a power shallow and shows its squares."""
        if not (half := len(factors) // 2):
            return factors[0]
        left, right = self._multiplied(factors[:half], operator), self._multiplied(factors[half:], operator)
        return self._operate(left, operator, right)

    def _operate(self, left: Linear, operator: Token, right: Linear) -> Linear:
        if operator in ("+", "-"):
            return add_multiple(left, 1 if operator == "+" else -1, right)
        if operator == "*" and _is_constant(left):
            left, right = right, left
        if not _is_constant(right):
            if operator == "/":
                raise MeaningError("only linear terms can be a quotient: divide by constants", operator)
            return self._product(left, operator, right)
        factor = right.get(None, Fraction(0))
        if operator == "/" and not factor:
            raise MeaningError("division by zero", operator)
        return add_multiple({}, factor if operator == "*" else 1 / factor, left)

    def _product(self, left: Linear, operator: Token, right: Linear) -> Linear:
        raise MeaningError("only linear terms are supported in VNN-LIB 1.0; products need 2.0", operator)


class PropertyBuilder(FormulaBuilder):
    """VNN-LIB 1.0."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._sizes = {"X": model.network.nodes[0].size, "Y": model.network.nodes[-1].size}
        super().__init__(self._sizes["X"])

    def build(self, path: str, tree: ParseTree) -> Property:
        for command in tree.children:
            match command.data, command.children:
                case "declarations", [run]:
                    self._declare(_words(run)[1::3], run)
                case "declaration", [name, sort]:
                    if sort != "Real":
                        raise MeaningError(f"{name} is declared as {sort}; only Real is supported", sort)
                    self._declare([name], name)
        self._check_all_declared()
        return super().build(path, tree)

    def objective(self, tree: ParseTree) -> Atom:
        self._declared = {f"{kind}_{i}": (kind, i) for kind, size in self._sizes.items() for i in range(size)}
        if _is_constant(term := self._term(tree.children[0], 0)):
            raise MeaningError("it is a constant")
        return as_atom(term, Token("RELATION", "<="))

    def _declare(self, names: list[str], token: Token) -> None:
        for name in names:
            if not (match := _NAME.fullmatch(name)):
                raise MeaningError(f"{name} is neither an input (X_0, X_1, ...) nor an output (Y_0, ...)", token)
            kind, index = match[1], int(match[2])
            if index >= self._sizes[kind]:
                raise MeaningError(f"{name} is declared, but {self._describe_ports(kind)}", token, name)
            self._declared[str(name)] = kind, index

    def _check_all_declared(self) -> None:
        for kind, size in self._sizes.items() if len(self._declared) < sum(self._sizes.values()) else ():
            if missing := next((name for i in range(size) if (name := f"{kind}_{i}") not in self._declared), None):
                raise MeaningError(f"{missing} is never declared, but {self._describe_ports(kind)}")

    def _describe_ports(self, kind: str) -> str:
        size = self._sizes[kind]
        names = f"{kind}_0" + f" to {kind}_{size - 1}" * (size > 1)
        shapes = " and ".join(str(list(port.shape)) for port in getattr(self._model, f"{_PORTS[kind]}s"))
        return f"{self._model.path} has {size} {_PORTS[kind]}{'s' * (size != 1)} ({names}), of shape {shapes}"


def _words(run: str) -> list[str]:
    return run.replace(", ", ",").translate(_SPACES_FOR_BRACKETS).split()


def _numbers(texts: list[str], token: Token) -> list[float]:
    numbers = list(map(float, texts))
    if math.inf in numbers or -math.inf in numbers:
        text = next(text for text in texts if math.isinf(float(text)))
        raise MeaningError(f"{text[:40]} is too large for a double", token, text)
    return numbers


def _check_depth(depth: int, token: Token) -> None:
    if depth > MAX_DEPTH:
        raise MeaningError(f"the nesting is deeper than the limit of {MAX_DEPTH:,}", token)


def _connect(connective: Token, parts: list[Formula]) -> Formula:
    match str(connective), parts:
        case "and", _:
            return all_of(parts)
        case "or", _:
            return any_of(parts)
        case "not", [part]:
            return negation(part)
        case "=>", [*premises, conclusion] if premises:
            return any_of([*map(negation, premises), conclusion])
    raise MeaningError(f"{connective} cannot take {len(parts)} operands", connective)


def _compare(left: Linear, relation: Token, right: Linear) -> Formula:
    if any(abs(weight) > sys.float_info.max for weight in add_multiple(dict(left), -1, right).values()):
        raise MeaningError("a coefficient is too large for a double", relation)
    if relation in ("<", "<="):
        return at_most(left, right, relation == "<")
    if relation in (">", ">="):
        return at_most(right, left, relation == ">")
    equal = all_of([at_most(left, right), at_most(right, left)])
    return equal if relation in ("=", "==") else negation(equal)


def as_atom(term: Linear, token: Token) -> Atom:
    """Its excess is the term, which must not be constant."""
    atom = _compare(term, token.update(value="<="), {})
    assert isinstance(atom, Atom)
    return atom


@lru_cache(2**12)
def _unit_form(variable: Variable, sign: float) -> Form:
    return ((variable, sign),)


def _bounds(relations: list[str], variables: list[Variable], limits: list[float]) -> list[Formula]:
    signs = list(map(_SIGNS.__getitem__, relations))
    forms = map(_unit_form, variables, signs)
    fields = zip(forms, map(mul, signs, limits), repeat(False))
    return list(map(partial(tuple.__new__, Atom), fields))  # its own constructor would take twice as long


def _is_constant(term: Linear) -> bool:
    return not any(variable and weight for variable, weight in term.items())
