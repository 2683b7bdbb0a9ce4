"""Proof steps, as kernels write them: into fixed tables, which Python then moves to the `Proof`."""

import math
from typing import NamedTuple

import numpy as np

from nnverify.bounds.system import System
from nnverify.ir.proof import Entry, Proof
from nnverify.ir.steps import NARROW, Steps
from nnverify.native.arrays import IndexTable, Indices, Table, Vector
from nnverify.native.marks import apart, compiled

# Entries of `counts`. Step k has the children FIRST_CHILD + 2k and the next, and GOAL is the one in hand.
_STEPS, _ROWS, _VALUES, _FIRST_CHILD, GOAL = range(5)
_KIND, _GOAL, _SUBJECT, _ROW_COUNT = range(4)
_STEPS_OF_A_NODE, _NARROWINGS = 4, 2


class Journal(NamedTuple):
    steps: IndexTable
    points: Vector
    rows: IndexTable  # the label and the length of each
    indices: Indices
    values: Vector
    counts: Indices
    node_rows: int  # the most that one subproblem writes; 0 if no proof is kept
    earlier: Table  # the lower and the upper bounds before a narrowing
    duals: Table  # for each plane of the bundle, the multiplier of each row

    @staticmethod
    def allocate(size: int = 0, clauses: int = 0, planes: int = 0, nodes: int = 0) -> "Journal":
        """With room for one subproblem at least, and for so many small ones. By default, one that keeps nothing."""
        node_rows = (2 * _NARROWINGS + clauses) * bool(nodes)
        steps, rows, values = nodes * _STEPS_OF_A_NODE, node_rows + 4 * nodes, node_rows * size + 256 * nodes
        return Journal(
            steps=np.zeros((steps, 4), np.int64),
            points=np.zeros(steps),
            rows=np.zeros((rows, 2), np.int64),
            indices=np.zeros(values, np.int64),
            values=np.zeros(values),
            counts=np.zeros(5, np.int64),
            node_rows=node_rows,
            earlier=np.zeros((2, size)),
            duals=np.zeros((planes, size)),
        )

    def begin(self, proof: Proof) -> None:
        if proof:
            self.counts[:_FIRST_CHILD], self.counts[_FIRST_CHILD] = 0, proof.goals(2 * len(self.steps))[0]

    def hand_over(self, proof: Proof) -> None:
        if proof:
            count, rows, values, first, _ = self.counts
            (kinds, goals, subjects, row_counts), (labels, lengths) = self.steps[:count].T, self.rows[:rows].T
            of_rows = labels, lengths, lengths.cumsum() - lengths, self.indices[:values], self.values[:values]
            steps = Steps._make(map(np.array, (kinds, subjects, self.points[:count], row_counts, *of_rows)))
            proof.add(Entry(goals.copy(), first + np.arange(2 * count).reshape(-1, 2), steps))


@compiled
def is_kept(journal: Journal) -> bool:
    return journal.node_rows > 0


@compiled
def is_full(journal: Journal) -> bool:
    return is_kept(journal) and (
        journal.counts[_STEPS] + _STEPS_OF_A_NODE > len(journal.steps)
        or journal.counts[_ROWS] + journal.node_rows > len(journal.rows)
        or journal.counts[_VALUES] + journal.node_rows * journal.earlier.shape[1] > len(journal.values)
    )


@compiled
def add_step(journal: Journal, kind: int, subject: int, point: float) -> None:
    """On the goal in hand, which its first child then replaces."""
    if is_kept(journal):
        step = journal.counts[_STEPS]
        own, journal.points[step] = journal.steps[step], point
        own[_KIND], own[_GOAL], own[_SUBJECT], own[_ROW_COUNT] = kind, journal.counts[GOAL], subject, 0
        journal.counts[_STEPS], journal.counts[GOAL] = step + 1, journal.counts[_FIRST_CHILD] + 2 * step


@apart
def shortened(bound: float) -> float:
    """A lower bound, rounded down to twelve bits. That costs a search nothing, and halves its certificate."""
    if not 2.0**-900 < abs(bound) < math.inf:
        return bound
    unit = 2.0 ** (np.floor(math.log2(abs(bound))) - 11)
    return min(bound, np.floor(bound / unit) * unit)


@apart
def note_narrowing(journal: Journal, system: System, lower: Vector, upper: Vector) -> None:
    """The neurons' bounds that differ from `earlier`, up to the first that cross."""
    add_step(journal, NARROW, 0, 0.0)
    for end in range(2):
        _add_row(journal, end)
        for neuron in range(system.inputs, system.first_form):
            bound = upper[neuron] if end else lower[neuron]
            if bound != journal.earlier[end, neuron]:
                _add_value(journal, system.origin[neuron], bound)
            if lower[neuron] > upper[neuron]:
                break


@apart
def note_plane(journal: Journal, system: System, label: int, weights: Vector, lower: Vector, upper: Vector) -> None:
    """A weighted sum of planes, as a row of the last step. A stable neuron's multiplier goes without saying."""
    _add_row(journal, label)
    for row in range(system.inputs, system.size):
        is_form, total = row >= system.first_form, 0.0
        if is_form or lower[row] < 0 < upper[row]:
            for plane in range(len(weights)):
                total += weights[plane] * journal.duals[plane, row] if weights[plane] > 0 else 0.0
            if total != 0 or not is_form:
                _add_value(journal, system.origin[row], total)


@compiled
def _add_row(journal: Journal, label: int) -> None:
    row = journal.counts[_ROWS]
    journal.rows[row, 0], journal.rows[row, 1], journal.counts[_ROWS] = label, 0, row + 1
    journal.steps[journal.counts[_STEPS] - 1, _ROW_COUNT] += 1


@compiled
def _add_value(journal: Journal, variable: int, value: float) -> None:
    place = journal.counts[_VALUES]
    journal.indices[place], journal.values[place], journal.counts[_VALUES] = variable, value, place + 1
    journal.rows[journal.counts[_ROWS] - 1, 1] += 1
