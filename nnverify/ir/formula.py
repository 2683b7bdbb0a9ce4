"""Boolean formulas over linear constraints, in negation normal form. All arithmetic on them is exact."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

Number = float | Fraction
"""Stands for its exact value. Convert to Fraction before computing with one."""

Variable = tuple[str, int]
"""("X", i) is element i of the flattened inputs, and ("Y", j) element j of the outputs."""

Form = tuple[tuple[Variable, Number], ...]
"""Σ coefficient·variable, sorted by variable, with no zero coefficient."""

Linear = dict[Variable | None, Fraction]
"""The coefficient of each variable, and the constant under None."""

Assignment = Mapping[str, Sequence[Number]]
"""The values of "X" and of "Y"."""


class Atom(NamedTuple):
    """form ≤ limit, or form < limit."""

    form: Form
    limit: Number
    strict: bool

    def excess(self, values: Assignment) -> Fraction:
        products = (Fraction(weight) * Fraction(values[kind][index]) for (kind, index), weight in self.form)
        return sum(products, -Fraction(self.limit))

    @property
    def is_on_inputs(self) -> bool:
        return all(kind == "X" for (kind, _), _ in self.form)

    def __str__(self) -> str:
        return self.text(lambda variable: f"{variable[0]}_{variable[1]}")

    def text(self, name: Callable[[Variable], str]) -> str:
        """As a person would write it: Y_0 >= 2, Y_1 <= Y_0."""
        left, right = (
            [
                f"{'' if abs(w) == 1 else f'{abs(float(w))}*'}{name(variable)}"
                for variable, w in self.form
                if w * sign > 0
            ]
            for sign in (1, -1)
        )
        equal = "" if self.strict else "="
        if not left:
            return f"{' + '.join(right)} >{equal} {0 - float(self.limit)}"
        right += [str(0 + float(self.limit))] if self.limit or not right else []
        return f"{' + '.join(left)} <{equal} {' + '.join(right).replace('+ -', '- ')}"


Factors = tuple[Atom, Atom]
"""The product of their excesses."""


class And(NamedTuple):
    parts: tuple["Formula", ...]


class Or(NamedTuple):
    parts: Sequence["Formula"]  # a long union of boxes makes them on demand


Formula = Atom | And | Or


def all_of(parts: Iterable[Formula]) -> Formula:
    """Of no parts, true."""
    return _joined(And, parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    """Of no parts, false."""
    return _joined(Or, parts)


def _joined(kind: type[And] | type[Or], parts: Iterable[Formula]) -> Formula:
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, Atom):
            flat.append(part)
        elif isinstance(part, kind):
            flat.extend(part.parts)
        elif part.parts:
            flat.append(part)
        else:
            return part  # false in a conjunction, or true in a disjunction
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def add_multiple(total: Linear, factor: Fraction | int, term: Linear) -> Linear:
    """In place, so that a long sum takes linear time."""
    for variable, weight in term.items():
        total[variable] = total.get(variable, 0) + factor * weight
    return total


def at_most(smaller: Linear, larger: Linear, strict: bool = False) -> Formula:
    difference = add_multiple(dict(smaller), -1, larger)
    limit = -difference.pop(None, Fraction(0))
    if form := sorted((name, _simplest(weight)) for name, weight in difference.items() if name and weight):
        return Atom(tuple(form), _simplest(limit), strict)
    return all_of([]) if limit > 0 or (limit == 0 and not strict) else any_of([])


def _simplest(value: Fraction) -> Number:
    return float(value) if abs(value) <= sys.float_info.max and float(value) == value else value


def substituted(formula: Formula, meaning: Callable[[Variable], Linear]) -> Formula:
    if isinstance(formula, Atom):
        total: Linear = {}
        for variable, weight in formula.form:
            add_multiple(total, Fraction(weight), meaning(variable))
        return at_most(total, {None: Fraction(formula.limit)}, formula.strict)
    return _joined(type(formula), [substituted(part, meaning) for part in formula.parts])


def with_atoms(formula: Formula, rewrite: Callable[[Atom], Formula]) -> Formula:
    if isinstance(formula, Atom):
        return rewrite(formula)
    return _joined(type(formula), [with_atoms(part, rewrite) for part in formula.parts])


def on_inputs(formula: Formula) -> Formula:
    """What it requires of the inputs alone: each atom that reads an output is taken as true."""
    if isinstance(formula, Atom):
        return formula if formula.is_on_inputs else all_of([])
    return _joined(type(formula), [on_inputs(part) for part in formula.parts])


def is_false(formula: Formula) -> bool:
    return isinstance(formula, Or) and not formula.parts


def negation(formula: Formula) -> Formula:
    if isinstance(formula, Atom):
        form = tuple((variable, -weight) for variable, weight in formula.form)
        return Atom(form, -formula.limit, not formula.strict)
    parts = tuple([negation(part) for part in formula.parts])
    return Or(parts) if isinstance(formula, And) else And(parts)


def atoms(formula: Formula) -> Iterator[Atom]:
    pending = [iter([formula])]
    while pending:
        if (part := next(pending[-1], None)) is None:
            pending.pop()
        elif isinstance(part, Atom):
            yield part
        else:
            pending.append(iter(part.parts))


def independent_parts(formula: Formula) -> list[Formula]:
    """Conjuncts that share no variable, so that each can be solved alone. Those on outputs come first."""
    if not isinstance(formula, And):
        return [formula]
    parents: dict[Variable, Variable] = {}

    def root(variable: Variable) -> Variable:
        while (parent := parents.get(variable, variable)) != variable:
            parents[variable] = parents.get(parent, parent)
            variable = parent
        return variable

    reads = [[variable for atom in atoms(part) for variable, _ in atom.form] or [("", 0)] for part in formula.parts]
    for first, *others in reads:
        for other in others:
            lesser, greater = sorted([root(first), root(other)])
            parents[lesser] = greater
    groups: dict[Variable, list[Formula]] = {}
    for part, (first, *_) in zip(formula.parts, reads, strict=True):
        groups.setdefault(root(first), []).append(part)
    return [all_of(groups[key]) for key in sorted(groups, reverse=True)]


def reasons(formula: Formula, values: Assignment) -> list[Atom] | None:
    """Atoms that hold and together make the formula true; None if it is false."""
    if isinstance(formula, Atom):
        excess = formula.excess(values)
        return [formula] if excess < 0 or (excess == 0 and not formula.strict) else None
    found: list[Atom] = []
    for part in formula.parts:
        met = reasons(part, values)
        if (met is None) == isinstance(formula, And):
            return met
        found += met or []
    return found if isinstance(formula, And) else None


def with_products(values: Assignment, products: Sequence[Factors]) -> Assignment:
    """Each product is a further element of "Y", and may read those before it."""
    outputs = list(values["Y"])
    extended = {"X": values["X"], "Y": outputs}
    for left, right in products:
        outputs.append(left.excess(extended) * right.excess(extended))
    return extended


def double_above(number: Number) -> float:
    """The least double that is at least the number, which must be within their range."""
    nearest = float(number)
    return nearest if nearest >= number else math.nextafter(nearest, math.inf)
