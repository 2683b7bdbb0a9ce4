"""Looks for a counterexample where the bounds are weakest, by evaluating the system at sixteen points."""

import math

from nnverify.bounds.backward import WORK, Backward
from nnverify.bounds.system import System, evaluate
from nnverify.engines.input_bab.formula import fold_margins
from nnverify.ir.query import CLAUSE, Conditions
from nnverify.native import lanes
from nnverify.native.arrays import Flags, Indices, Table, Vector
from nnverify.native.marks import compiled


@compiled
def probe(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    conditions: Conditions,
    case: int,
    closed: Flags,
    clause: int,
    point: Vector,
    margins: Vector,
    deciding: Indices,
) -> float:
    """Move `point` to the best of the points around it for the clause, and return the formula's margin there."""
    values = state.values
    _spread_points(system.inputs, lower, upper, point, values)
    state.counts[WORK] += evaluate(system, upper, values, lanes.WIDTH)
    first, end = conditions.case_starts[case], conditions.case_starts[case + 1]
    best, least = 0, math.inf
    for lane in range(lanes.WIDTH):
        margin = _clause_margin(system, conditions, first + clause, values, lane)
        if margin < least:
            best, least = lane, margin
    for i in range(system.inputs):
        point[i] = values[i, best]
    for node in range(end - first):
        is_open_clause = conditions.kinds[first + node] == CLAUSE and not closed[node]
        margins[node] = _clause_margin(system, conditions, first + node, values, best) if is_open_clause else math.inf
    fold_margins(conditions, case, margins, deciding)
    return margins[0]


@compiled
def _spread_points(inputs: int, lower: Vector, upper: Vector, point: Vector, values: Table) -> None:
    """The point, three more on the way to the centre, and then the point with some inputs moved there."""
    for i in range(inputs):
        start, centre = min(max(point[i], lower[i]), upper[i]), lower[i] / 2 + upper[i] / 2
        for lane in range(lanes.WIDTH):
            share = lane / 3 if lane < 4 else float(((lane * 0x9E3779B1) >> (8 + i % 24)) & 1)
            values[i, lane] = start + share * (centre - start)


@compiled
def _clause_margin(system: System, conditions: Conditions, node: int, values: Table, lane: int) -> float:
    margin = -math.inf
    for atom in range(conditions.atom_starts[node], conditions.atom_starts[node + 1]):
        own = values[system.first_form + conditions.forms[atom], lane] - conditions.limits[atom]
        margin = math.inf if math.isnan(own) else max(margin, own)
    return margin
