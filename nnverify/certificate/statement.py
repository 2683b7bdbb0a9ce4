"""What a certificate proves: that no input in a case's box meets all the atoms of any of its clauses."""

import hashlib
import math
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from nnverify.certificate.arithmetic import Enclosure, System
from nnverify.ir.compose import as_executed, continued_to
from nnverify.ir.errors import InputError
from nnverify.ir.formula import And, Atom, Form, Formula
from nnverify.ir.network import Affine, Relu
from nnverify.ir.piecewise import first_curved
from nnverify.ir.problem import Box, Problem, hull
from nnverify.ir.query import MAX_CLAUSES
from nnverify.ir.rounding import Precision
from nnverify.native.arrays import Floats

Clause = tuple[Atom, ...]


class Statement(NamedTuple):
    system: System
    cases: list[tuple[Box, list[Clause]]]
    forms: dict[Form, int]  # the variable of each
    ranges: Floats  # a row of lower ends and one of upper ends, which hold in all cases


def state(problem: Problem, precision: Precision) -> Statement:
    model, prop = problem.model.path, problem.property.path
    if obstacle := first_curved(problem.model.network):
        raise InputError(model, f"a certificate needs a piecewise-linear network, but found {obstacle}")
    cases = [(box, clauses) for box, formula in problem.cases if (clauses := _multiplied_out(formula, prop))]
    forms = list(dict.fromkeys(atom.form for _, clauses in cases for clause in clauses for atom in clause))
    network = continued_to(forms, as_executed(problem.model.network, precision))
    nodes = [node.executed_in(precision) if isinstance(node, Affine) else node for node in network.nodes]
    system = System([*nodes, Relu(len(nodes) - 1, len(forms), "")], len(nodes))

    ranges = np.array([[-np.inf], [np.inf]]).repeat(system.size, axis=1)
    ranges[:, system.spans[0]] = hull(problem.cases)[:2] if cases else 0.0
    if not np.isfinite(ranges[:, system.spans[0]]).all():
        raise InputError(prop, "a certificate needs a lower and an upper bound on every input")
    enclosure = Enclosure(system, ranges[None])
    if not enclosure.largest[0] < min(precision.largest, 1e300):
        raise InputError(model, "a certificate needs interval bounds that rule out overflow")
    variables = {form: system.size - len(forms) + row for row, form in enumerate(forms)}
    return Statement(system, cases, variables, enclosure.ranges[0])


def _multiplied_out(formula: Formula, path: str) -> list[Clause]:
    """Conjunctions, whose disjunction is the formula."""
    if isinstance(formula, Atom):
        return [(formula,)]
    parts, is_and = [_multiplied_out(part, path) for part in formula.parts], isinstance(formula, And)
    if (math.prod if is_and else sum)(map(len, parts)) > MAX_CLAUSES:
        raise InputError(path, f"a certificate takes at most {MAX_CLAUSES:,} conjunctions for one box")
    return [tuple(chain(*choice)) for choice in product(*parts)] if is_and else list(chain(*parts))


def digests(problem: Problem, statement: Statement) -> dict[str, str]:
    """Of the model's bytes, and of the property's meaning, which its layout and comments do not change."""
    model, meaning = hashlib.sha256(), hashlib.sha256()
    for part in problem.model.parts or [problem.model]:
        model.update(part.content)
    for box, clauses in statement.cases:
        meaning.update((np.array(box, "<f8") + 0.0).tobytes())
        for clause in clauses:
            for form, limit, strict in clause:
                terms = (f"{kind}{index} {weight.as_integer_ratio()} " for (kind, index), weight in form)
                meaning.update(f"{''.join(terms)}{'<' if strict else '<='} {limit.as_integer_ratio()},".encode())
            meaning.update(b";")
    return {"model": model.hexdigest(), "property": meaning.hexdigest()}
