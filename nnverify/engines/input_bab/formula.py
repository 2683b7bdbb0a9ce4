"""Combines what is known of a case's clauses along its formula."""

import math
from typing import NamedTuple

import numpy as np

from nnverify.ir.query import ALL, CLAUSE, Conditions
from nnverify.native.arrays import Flags, Indices, Table, Vector
from nnverify.native.marks import compiled


class Findings(NamedTuple):
    """For each node of a case's formula, by its number from the root."""

    margin: Vector  # a lower bound; above 0 refutes the node
    lower: Table  # a box that holds all the node's solutions
    upper: Table
    point: Table  # of a clause: where its bounds are weakest
    scores: Table  # of a clause: how much of its relaxation loss each input causes
    paid: Vector  # of a clause: the slack in its margin

    @staticmethod
    def allocate(nodes: int, inputs: int) -> "Findings":
        lower, upper, point, scores = np.zeros((4, nodes, inputs))
        return Findings(np.zeros(nodes), lower, upper, point, scores, np.zeros(nodes))


@compiled
def fold_margins(conditions: Conditions, case: int, margins: Vector, deciding: Indices) -> None:
    """From the clauses' margins, those of all nodes, and for each node the clause that decides its margin."""
    first, end = conditions.case_starts[case], conditions.case_starts[case + 1]
    for node in range(end - first):
        deciding[node] = node if conditions.kinds[first + node] == CLAUSE else -1
    for node in range(end - first - 1, 0, -1):
        parent = conditions.parents[first + node]
        takes_greatest = conditions.kinds[first + parent] == ALL
        if deciding[parent] < 0 or (margins[node] > margins[parent]) == takes_greatest:
            margins[parent], deciding[parent] = margins[node], deciding[node]


@compiled
def close_refuted(conditions: Conditions, case: int, margins: Vector, closed: Flags) -> None:
    """A refuted node closes, and everything below it."""
    first, end = conditions.case_starts[case], conditions.case_starts[case + 1]
    for node in range(end - first):
        closed[node] = margins[node] > 0 or (node > 0 and closed[conditions.parents[first + node]])


@compiled
def fold_boxes(conditions: Conditions, case: int, closed: Flags, findings: Findings) -> bool:
    """A conjunction intersects its parts' boxes, and a disjunction takes their hull. False if the root's is empty."""
    first, end = conditions.case_starts[case], conditions.case_starts[case + 1]
    lower, upper = findings.lower, findings.upper
    for node in range(end - first):
        kind = conditions.kinds[first + node]
        if kind != CLAUSE:
            for i in range(lower.shape[1]):
                lower[node, i], upper[node, i] = (-math.inf, math.inf) if kind == ALL else (math.inf, -math.inf)
    for node in range(end - first - 1, 0, -1):
        parent = conditions.parents[first + node]
        for i in range(0 if closed[node] else lower.shape[1]):
            if conditions.kinds[first + parent] == ALL:
                lower[parent, i] = max(lower[parent, i], lower[node, i])
                upper[parent, i] = min(upper[parent, i], upper[node, i])
            else:
                lower[parent, i] = min(lower[parent, i], lower[node, i])
                upper[parent, i] = max(upper[parent, i], upper[node, i])
    is_occupied = True
    for i in range(lower.shape[1]):
        is_occupied &= lower[0, i] <= upper[0, i]
    return is_occupied
