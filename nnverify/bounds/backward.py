"""The compiled backward pass: sixteen linear bounds on a `System` at once, one in each lane.

A pass goes `begin`, then `add_row` for what each lane bounds, then `descend`. Afterwards lane k says
    (the sum of its rows) ≥ Σ multipliers[i, k]·x_i + totals[CONSTANT, k] − totals[PAID, k],
with room left in PAID for the rounding of evaluating the right side.
"""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.journal import Journal
from nnverify.bounds.planes import Bundle
from nnverify.bounds.system import PRODUCT, System
from nnverify.native import lanes
from nnverify.native.arrays import Indices, Table, Vector
from nnverify.native.lanes import Lanes
from nnverify.native.marks import compiled

CONSTANT, PAID, MINIMUM = 0, 1, 2  # rows of `totals`
VISITS, WORK = 0, 1  # entries of `counts`


class Backward(NamedTuple):
    """The memory of backward passes, and of what is built on them."""

    lower_slope: Vector  # the relaxation of each neuron
    upper_slope: Vector
    lower_offset: Vector
    upper_offset: Vector
    gap: Vector  # about how far its lines are from it
    least: Vector  # the range of each variable's h
    most: Vector
    multipliers: Table  # of each variable's h
    totals: Table
    visited: Indices  # the neurons with a nonzero multiplier, last first
    counts: Indices
    underflow: Vector  # one number: what all the underflows of a pass can add up to
    batch: Indices  # the rows of the pass under way
    sensitivity: Table  # of an unstable neuron: |a| + |a'|, the slopes of its two bounds in each input
    mixtures: Table  # each atom's weight in each lane
    values: Table  # of the system at some points
    bundle: Bundle
    journal: Journal

    @staticmethod
    def allocate(system: System, atoms: int, cuts: int = 0, clauses: int = 1, proof_nodes: int = 0) -> "Backward":
        """`proof_nodes` is how many subproblems the journal should have room for."""
        size, inputs, planes = system.size, system.inputs, cuts + atoms + 2 * lanes.WIDTH
        return Backward(
            lower_slope=np.zeros(size),
            upper_slope=np.zeros(size),
            lower_offset=np.zeros(size),
            upper_offset=np.zeros(size),
            gap=np.zeros(size),
            least=np.zeros(size),
            most=np.zeros(size),
            multipliers=lanes.allocate(size),
            totals=lanes.allocate(3),
            visited=np.zeros(size, np.int64),
            counts=np.zeros(2, np.int64),
            underflow=np.zeros(1),
            batch=np.zeros(lanes.WIDTH, np.int64),
            sensitivity=np.zeros((size, inputs)),
            mixtures=lanes.allocate(atoms),
            values=lanes.allocate(size),
            bundle=Bundle.allocate(planes, inputs),
            journal=Journal.allocate(size, clauses, planes, proof_nodes) if proof_nodes else Journal.allocate(),
        )


@compiled
def begin(system: System, state: Backward) -> None:
    zero = lanes.filled(0.0)
    for position in range(state.counts[VISITS]):
        lanes.store(state.multipliers, state.visited[position], zero)
    for variable in range(system.inputs):
        lanes.store(state.multipliers, variable, zero)
    lanes.store(state.totals, CONSTANT, zero)
    lanes.store(state.totals, PAID, lanes.filled(state.underflow[0]))


@compiled
def add_row(system: System, state: Backward, row: int, weight: Lanes) -> None:
    """Add weight·z_row to what each lane bounds."""
    _charge(system, state, row, weight)
    _hand_down(system, state, row, weight)


@compiled
def descend(system: System, state: Backward, end: int) -> None:
    """Replace each neuron before `end` by its lower line where its multiplier is positive, else by its upper."""
    visits, waiting, waiting_weight = 0, -1, lanes.filled(0.0)
    for neuron in range(end - 1, system.inputs - 1, -1):
        # Stores are the bottleneck, so a row waits for another with the same columns, to share them.
        if waiting >= 0 and not system.repeats[neuron + 1]:
            _hand_down(system, state, waiting, waiting_weight)
            waiting = -1
        multiplier = lanes.load(state.multipliers, neuron)
        if lanes.is_zero(multiplier):
            continue
        state.visited[visits] = neuron
        visits += 1
        positive = lanes.positive_part(multiplier)
        negative = multiplier - positive
        weight = positive * state.lower_slope[neuron] + negative * state.upper_slope[neuron]
        offset = positive * state.lower_offset[neuron] + negative * state.upper_offset[neuron]
        lanes.store(state.totals, CONSTANT, lanes.load(state.totals, CONSTANT) + offset)
        if system.kind[neuron] == PRODUCT:  # its factor's line holds the plane's other slope
            lanes.store(state.multipliers, neuron - 1, multiplier)
        if lanes.is_zero(weight):
            continue
        _charge(system, state, neuron, weight)
        if waiting < 0:
            waiting, waiting_weight = neuron, weight
        else:
            _hand_down_pair(system, state, neuron, weight, waiting, waiting_weight)
            waiting = -1
    if waiting >= 0:
        _hand_down(system, state, waiting, waiting_weight)
    state.counts[VISITS] = visits
    state.counts[WORK] += end // 2


@compiled
def _charge(system: System, state: Backward, row: int, weight: Lanes) -> None:
    totals = state.totals
    lanes.store(totals, CONSTANT, lanes.load(totals, CONSTANT) + weight * system.bias[row])
    lanes.store(totals, PAID, lanes.load(totals, PAID) + abs(weight) * system.slack[row])
    state.counts[WORK] += int(system.starts[row + 1] - system.starts[row]) // 3 + 4


@compiled
def _hand_down(system: System, state: Backward, row: int, weight: Lanes) -> None:
    for entry in range(system.starts[row], system.starts[row + 1]):
        column = system.columns[entry]
        lanes.store(state.multipliers, column, lanes.load(state.multipliers, column) + weight * system.weights[entry])


@compiled
def _hand_down_pair(system: System, state: Backward, row: int, weight: Lanes, twin: int, twin_weight: Lanes) -> None:
    start, end = system.starts[row], system.starts[row + 1]
    columns, own, others = (system.columns[start:end], system.weights[start:], system.weights[system.starts[twin] :])
    for entry in range(len(columns)):
        total = lanes.load(state.multipliers, columns[entry]) + weight * own[entry] + twin_weight * others[entry]
        lanes.store(state.multipliers, columns[entry], total)


@compiled
def read_plane(system: System, state: Backward, lane: int, plane: Vector) -> None:
    for i in range(system.inputs):
        plane[i] = state.multipliers[i, lane]
    plane[system.inputs] = state.totals[CONSTANT, lane] - state.totals[PAID, lane]


@compiled
def minimise(system: System, state: Backward, lower: Vector, upper: Vector) -> None:
    """Put each lane's lower bound over the box in totals[MINIMUM]. An overflow gives NaN, never +∞."""
    total = lanes.load(state.totals, CONSTANT) - lanes.load(state.totals, PAID)
    for variable in range(system.inputs):
        slope = lanes.load(state.multipliers, variable)
        positive = lanes.positive_part(slope)
        total = total + positive * lower[variable] + (slope - positive) * upper[variable]
    lanes.store(state.totals, MINIMUM, total + total * 0.0)
