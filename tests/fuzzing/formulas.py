"""Formulas over a network's ports, which are its inputs followed by its outputs, and their text."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fuzzing.graph import Array

# Of `form ≤ limit`, and of `form < limit`.
SPELLINGS = (
    ("(<= {form} {limit})", "(< {form} {limit})"),
    ("(>= {limit} {form})", "(> {limit} {form})"),
    ("(not (> {form} {limit}))", "(not (<= {limit} {form}))"),
    ("(>= 0.0 (- {form} {limit}))", "(< (- {limit}) (- {form}))"),
)


class Atom(NamedTuple):
    form: Array  # a weight for each port
    limit: float
    is_strict: bool = False
    spelling: int = 0


class Junction(NamedTuple):
    word: str  # "and" or "or"
    parts: Sequence["Formula"]


Formula = Atom | Junction


def atoms(formula: Formula) -> Iterator[Atom]:
    if isinstance(formula, Atom):
        yield formula
    else:
        for part in formula.parts:
            yield from atoms(part)


def with_atoms(formula: Formula, change: Callable[[Atom], Atom]) -> Formula:
    if isinstance(formula, Atom):
        return change(formula)
    return formula._replace(parts=[with_atoms(part, change) for part in formula.parts])


def margin(formula: Formula, of_atom: Callable[[Atom], Array]) -> Array:
    """At most 0 where the formula is met, if that is so of its atoms."""
    if isinstance(formula, Atom):
        return of_atom(formula)
    return (np.max if formula.word == "and" else np.min)([margin(part, of_atom) for part in formula.parts], axis=0)


def is_met(formula: Formula, inputs: Sequence[float], outputs: Sequence[float], doubt: Fraction = Fraction(0)) -> bool:
    """In rationals. It must be so even if each output is off by `doubt`."""
    ports = [*map(Fraction, inputs), *map(Fraction, outputs)]

    def is_missed(atom: Atom) -> bool:
        value = sum(Fraction(weight) * port for weight, port in zip(atom.form, ports, strict=True) if weight)
        value += doubt and doubt * Fraction(np.abs(atom.form[len(inputs) :]).sum())
        return value >= Fraction(atom.limit) if atom.is_strict else value > Fraction(atom.limit)

    return not margin(formula, is_missed)


def sum_text(weights: Array, names: Sequence[str], number: Callable[[float], str]) -> str:
    terms = [
        name if w == 1 else f"(* {number(w)} {name})" for w, name in zip(weights.tolist(), names, strict=True) if w
    ]
    return f"(+ {' '.join(terms)})" if len(terms) > 1 else "".join(terms) or "0.0"


def formula_text(formula: Formula, names: Sequence[str], number: Callable[[float], str] = repr) -> str:
    if isinstance(formula, Atom):
        spelling = SPELLINGS[formula.spelling][formula.is_strict]
        return spelling.format(form=sum_text(formula.form, names, number), limit=number(float(formula.limit)))
    parts = [formula_text(part, names, number) for part in formula.parts]
    return parts[0] if len(parts) == 1 else f"({formula.word} {' '.join(parts)})"
