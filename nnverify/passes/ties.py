"""Merges the inputs that a query over several networks asserts to be equal, so that the search splits them as one."""

from fractions import Fraction
from itertools import combinations

import numpy as np

from nnverify.ir.compose import after, picking
from nnverify.ir.formula import And, Atom, Formula, Linear, Variable, substituted
from nnverify.ir.problem import Box, Case, Model, Problem
from nnverify.native.arrays import Flags, Indices, Vector


def tie_inputs(problem: Problem) -> Problem:
    """Each input is replaced by its leader, the first that it equals. The others are left unread, and fixed at 0."""
    model = problem.model
    if len(model.parts) < 2:
        return problem
    leaders = _leaders(problem.property.formula, model)
    places = {"X": leaders.tolist(), "Y": _output_leaders(model, leaders).tolist()}

    def meaning(variable: Variable) -> Linear:
        return {(variable[0], places[variable[0]][variable[1]]): Fraction(1)}

    boxes = [_merged(case.box, leaders) for case in problem.cases]
    cases = tuple(
        Case(box, substituted(case.formula, meaning))
        for box, case in zip(boxes, problem.cases, strict=True)
        if not box.empty_ranges().any()
    )
    network = unsquashed = after(picking(leaders, len(leaders)), model.network)
    if model.unsquashed is not model.network:
        unsquashed = after(picking(leaders, len(leaders)), model.unsquashed)
    return Problem(model._replace(network=network, unsquashed=unsquashed), problem.property, cases, leaders)


def _leaders(formula: Formula, model: Model) -> Indices:
    types = [port.dtype for port in model.inputs for _ in range(port.size)]
    ordered = set()
    for part in formula.parts if isinstance(formula, And) else ():
        if isinstance(part, Atom) and len(part.form) == 2 and part.limit == 0 and not part.strict:
            ((_, i), weight), ((kind, j), other) = part.form  # X sorts before Y
            if kind == "X" and weight == -other and types[i] == types[j]:
                ordered.add((i, j) if weight > 0 else (j, i))
    leaders = np.arange(len(types))
    equal = np.array([(i, j) for i, j in ordered if (j, i) in ordered], int).reshape(-1, 2).T
    while (leaders[equal[0]] != leaders[equal[1]]).any():
        np.minimum.at(leaders, equal[0], leaders[equal[1]])
        leaders = leaders[leaders]
    return leaders


def _output_leaders(model: Model, leaders: Indices) -> Indices:
    """One file, run twice on the same inputs, gives the same outputs."""
    places = np.arange(model.network.nodes[-1].size)
    inputs, outputs = (
        np.split(whole, np.cumsum([part.network.nodes[end].size for part in model.parts]))
        for whole, end in ((leaders, 0), (places, -1))
    )
    for (i, first), (j, second) in combinations(enumerate(model.parts), 2):
        if (first.content, first.outputs) == (second.content, second.outputs) and first.path == second.path:
            outputs[j][:] = outputs[i] if np.array_equal(inputs[i], inputs[j]) else outputs[j]
    return places


def _merged(box: Box, leaders: Indices) -> Box:
    def least(ends: Vector, is_open: Flags) -> tuple[Vector, Flags]:
        merged, merged_open = np.where(leaders == np.arange(len(ends)), np.inf, 0.0), np.zeros(len(ends), bool)
        np.minimum.at(merged, leaders, ends)
        merged_open[leaders[is_open & (ends == merged[leaders])]] = True
        return merged, merged_open

    (lower, lower_open), (upper, upper_open) = least(-box.lower, box.lower_open), least(box.upper, box.upper_open)
    return Box(0.0 - lower, upper, lower_open, upper_open)
