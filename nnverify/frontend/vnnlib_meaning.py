"""The meaning of a parsed VNN-LIB file: its formulas, and the declarations of 1.0."""

import math
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache, cached_property
from itertools import combinations, compress, pairwise, repeat
from typing import Any

import numpy as np
from lark import Token

from nnverify.frontend.conjunctions import Bounds, Conjunctions, bounding_atoms, common_box
from nnverify.ir.formula import Atom, Formula, Linear, Or, Variable, add_multiple, all_of, any_of, at_most, negation
from nnverify.ir.limits import MAX_VARIABLES
from nnverify.ir.problem import Model, Property
from nnverify.native.arrays import Indices, Vector

ParseTree = Any
"""A Lark tree. The grammar fixes which of its children are tokens, and which trees."""

_NAME = re.compile("([XY])_(0|[1-9][0-9]{0,8})")
_RELATIONS = np.array([">=", "<=", ">", "<"], object)
_PORTS = {"X": "input", "Y": "output"}
_SPACES_FOR_BRACKETS = str.maketrans("()", "  ")
_OPERANDS_ONLY = str.maketrans(")", " ", "(<>=")
_TRUE = all_of([])


class MeaningError(Exception):
    def __init__(self, cause: str, token: Token | None = None, text: str = "") -> None:
        """`text` is the place within a token that spans several lines."""
        self.cause, self.line = cause, token.line if token else None
        pattern = re.escape(text).replace(",", ", ?")
        if token and self.line and (found := re.search(rf"(?<=\s){pattern}(?![^\s()])", token)):
            self.line += token.count("\n", 0, found.start()) if text else 0


class FormulaBuilder:
    """What both versions share."""

    def __init__(self, inputs: int, outputs: int) -> None:
        if inputs + outputs > MAX_VARIABLES:
            raise MeaningError(f"its {inputs + outputs:,} variables are over the limit of {MAX_VARIABLES:,}")
        self._inputs = inputs
        self._declared: dict[str, Variable] = {}

    def build(self, path: str, tree: ParseTree) -> Property:
        asserted: list[Formula] = []
        runs: list[Bounds] = []
        for command in tree.children:
            match command.data, command.children:
                case "bounds", [run]:
                    runs.append((table := self._table(run)).bounds)
                    asserted += [rest for rest in table.rests if rest is not _TRUE]
                case "assertion", [body]:
                    if len(formulas := self._formulas(body)) > 1:
                        raise MeaningError("assert takes one formula; join them with and", body.children[0])
                    asserted += formulas
        if not runs and not asserted:
            raise MeaningError("has no assert; is it truncated?")
        return Property(path, common_box(runs, self._inputs), all_of(asserted))

    def _table(self, run: Token) -> Conjunctions:
        """Of a run of plain comparisons. Each `assert` or `and` starts a row."""
        text = np.frombuffer((plain := _with_signs(run)).encode(), np.uint8)
        brackets = np.flatnonzero(text == ord("("))
        starts_row = text[brackets + 1] == ord("a")
        rows, places = starts_row.cumsum()[~starts_row] - 1, brackets[~starts_row]
        is_upper, is_strict = text[places + 1] == ord("<"), text[places + 2] != ord("=")
        words = _words(plain.replace("(assert", "").replace("(and", ""), _OPERANDS_ONLY)
        names, operands = words[::2], words[1::2]
        inputs = np.fromiter(map(self._input_numbers.get, names, repeat(-1)), np.int64, len(names))
        limits = _limits(operands, run)
        is_bound = (inputs >= 0) & ~np.isnan(limits)
        columns = rows, 2 * inputs + is_upper, np.where(is_upper, limits, -limits), is_strict
        is_other = (~is_bound).tolist()
        relations = _RELATIONS[(is_upper + 2 * is_strict)[~is_bound]].tolist()
        others = self._plain_atoms(relations, list(compress(names, is_other)), list(compress(operands, is_other)), run)
        rests = _conjoined(others, np.bincount(rows[~is_bound], minlength=np.count_nonzero(starts_row)))
        return Conjunctions(Bounds(*(column[is_bound] for column in columns)), rests)

    @cached_property
    def _input_numbers(self) -> dict[str, int]:
        return {name: index for name, (kind, index) in self._declared.items() if kind == "X"}

    def _variables(self, names: list[str], token: Token) -> list[Variable]:
        try:
            return [self._declared[name] for name in names]
        except KeyError:
            return [self._declared.get(name) or self._unusual_variable(name, token) for name in names]

    def _unusual_variable(self, text: str, token: Token) -> Variable:
        raise MeaningError(f"{text} is not declared", token, text)

    def _formulas(self, tree: ParseTree) -> list[Formula]:
        """One formula, or a run of plain comparisons or of their conjunctions."""
        head, *operands = tree.children
        if tree.data == "comparisons":
            words = _words(_with_signs(head))
            return self._plain_atoms(words[::3], words[1::3], words[2::3], head)
        if tree.data == "conjunctions":
            return list(self._table(head))
        if tree.data == "truth":
            return [all_of([]) if head == "true" else any_of([])]
        if tree.data == "comparison":
            terms = [self._term(operand) for operand in operands]
            pairs = combinations(terms, 2) if head in ("distinct", "!=") else pairwise(terms)
            return [all_of([_compare(left, head, right) for left, right in pairs])]
        if head == "or" and {operand.data for operand in operands} == {"conjunctions"}:
            table = Conjunctions.joining([self._table(operand.children[0]) for operand in operands])
            return [
                Or(table)
                if len(table) > 1 and len(table.bounds.rows)
                else any_of(table.rests if len(table) > 1 else table)
            ]
        return [_connect(head, [part for operand in operands for part in self._formulas(operand)])]

    def _plain_atoms(self, relations: list[str], names: list[str], operands: list[str], token: Token) -> list[Formula]:
        """Each compares a variable with a number, or with another variable."""
        variables = self._variables(names, token)
        with suppress(ValueError):
            return bounding_atoms(variables, relations, _numbers(operands, token))

        @cache
        def atom(variable: Variable, relation: str, operand: str) -> Formula:
            if not operand[0].isalpha():
                return bounding_atoms([variable], [relation], _numbers([operand], token))[0]
            (other,) = self._variables([operand], token)
            return _compare({variable: Fraction(1)}, token.update(value=relation), {other: Fraction(1)})

        return list(map(atom, variables, relations, operands))

    def _term(self, tree: ParseTree) -> Linear:
        head, *operands = tree.children
        if tree.data == "number":
            return {None: Fraction(_numbers([head], head)[0])}
        if tree.data == "variable":
            return {self._variables([str(head)], head)[0]: Fraction(1)}
        first, *others = [self._term(operand) for operand in operands]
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
        super().__init__(self._sizes["X"], self._sizes["Y"])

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
        if _is_constant(term := self._term(tree.children[0])):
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


def _conjoined(atoms: list[Formula], counts: Indices) -> list[Formula]:
    """So many at a time. Nearly always, that is one each or none."""
    if (counts == 1).all():
        return atoms
    if not atoms:
        return [_TRUE] * len(counts)
    return [
        all_of(atoms[start:end]) if start < end else _TRUE for start, end in pairwise([0, *counts.cumsum().tolist()])
    ]


def _with_signs(run: str) -> str:
    """(- 1) becomes -1, with a closing bracket to spare."""
    return re.sub(r"\(-\s+", "-", run)


def _words(run: str, translation: Mapping[int, int | None] = _SPACES_FOR_BRACKETS) -> list[str]:
    return (run.replace(", ", ",") if "," in run else run).translate(translation).split()


def _numbers(texts: list[str], token: Token) -> list[float]:
    numbers = list(map(float, texts))
    if math.inf in numbers or -math.inf in numbers:
        raise _too_large(next(text for text in texts if math.isinf(float(text))), token)
    return numbers


def _limits(operands: list[str], token: Token) -> Vector:
    """NaN for a variable."""
    try:
        limits = np.fromiter(map(float, operands), np.float64, len(operands))
    except ValueError:
        limits = np.array([math.nan if text[0].isalpha() else float(text) for text in operands])
    for index in np.flatnonzero(np.isinf(limits)):
        raise _too_large(operands[index], token)
    return limits


def _too_large(text: str, token: Token) -> MeaningError:
    return MeaningError(f"{text[:40]} is too large for a double", token, text)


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


def _is_constant(term: Linear) -> bool:
    return not any(variable and weight for variable, weight in term.items())
