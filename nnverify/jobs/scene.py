"""Gathers what a report shows beside a witness, while the model and the property are at hand."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from nnverify.ir.formula import Assignment, Atom, Form, Number, atoms, reasons, with_products
from nnverify.ir.problem import Problem, Property, hull
from nnverify.ir.result import Comparison, Scene, Witness
from nnverify.solvers.exact import nearest_double

_MOST_TERMS = 2000  # every counterexample pays for their exact evaluation, with or without a report


def scene_of(witness: Witness, problem: Problem) -> Scene:
    prop = problem.property
    point, values = np.array(witness.inputs), with_products({"X": witness.inputs, "Y": witness.outputs}, prop.products)
    around = (case for case in problem.cases if case.box.admits(point).all())
    found = ((case, met) for case in around if (met := reasons(case.formula, values)) is not None)
    (box, formula), met = next(found, ((hull(problem.cases), problem.property.formula), []))
    met.sort(key=lambda atom: atom.is_on_inputs)
    chosen = dict.fromkeys([*_first(sorted(met, key=lambda atom: len(atom.form))), *_first(atoms(formula))])
    comparisons = tuple(_comparison(atom, values, prop, len(witness.outputs)) for atom in chosen)
    tensors = prop.tensors or problem.model.tensors
    return Scene(tensors, box.lower.tobytes(), box.upper.tobytes(), comparisons, _centre(met, tensors[0].part.stop))


def _centre(constraints: list[Atom], size: int) -> tuple[float, ...]:
    """An L1 ball's box may be the whole valid range, but its constraints ±(x − c) ≤ t tell c."""
    ends: dict[tuple[int, Number], Number] = {}
    for form, limit, _ in constraints:
        match form:
            case ((("X", i), sign), (("X", t), -1)) if i < size <= t:
                ends[i, sign] = limit * sign
    if all((i, 1) in ends and ends[i, 1] == ends.get((i, -1)) for i in range(size)):
        return tuple(float(ends[i, 1]) for i in range(size))
    return ()


def _first(constraints: Iterable[Atom]) -> Iterator[Atom]:
    terms = 0
    for atom in constraints:
        yield atom
        if (terms := terms + len(atom.form)) >= _MOST_TERMS:
            return


def _comparison(atom: Atom, values: Assignment, prop: Property, output_count: int) -> Comparison:
    """Its sides are those of its text."""

    def total(terms: Form) -> float:
        return sum(float(weight) * nearest_double(Fraction(values[kind][index])) for (kind, index), weight in terms)

    positive, negative = (tuple(term for term in atom.form if term[1] * sign > 0) for sign in (1, -1))
    limit, excess = float(atom.limit), atom.excess(values)
    sides = (total(positive), limit - total(negative)) if positive else (-total(negative), -limit)
    relation = ("≤<" if positive else "≥>")[atom.strict]
    outputs = tuple(index for (kind, index), _ in atom.form if kind == "Y" and index < output_count)
    threshold = limit / float(atom.form[0][1]) if len(atom.form) == len(outputs) == 1 else None
    is_met = excess < 0 or (excess == 0 and not atom.strict)
    return Comparison(atom.text(prop.name), sides, relation, nearest_double(-excess), is_met, outputs, threshold)
