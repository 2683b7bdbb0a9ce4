"""Bounds one clause on one box: refutes it, or else clips the box and says where to look and where to split."""

import math
from typing import NamedTuple

import numpy as np

from nnverify.bounds.backward import (
    CONSTANT,
    PAID,
    VISITS,
    WORK,
    Backward,
    add_row,
    begin,
    descend,
)
from nnverify.bounds.planes import Minimax, clip, combine, lower_bound, minimax
from nnverify.bounds.system import System, evaluate
from nnverify.bounds.tighten import is_unstable, relax
from nnverify.ir.query import Conditions
from nnverify.native import lanes
from nnverify.native.arrays import Table, Vector
from nnverify.native.marks import compiled

# The passes after the first: one on sums of the atoms, whose relaxations can cancel, and one with the slopes
# that suit the weakest point.
_MIX, _AIM = 0, 1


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


class Bundle(NamedTuple):
    """Planes that lie below a clause's margin."""

    planes: Table
    weights: Vector
    mixtures: Table  # each atom's weight in each lane
    lp: Minimax
    values: Table  # of the system at some points

    @staticmethod
    def allocate(atoms: int, inputs: int, size: int) -> "Bundle":
        count = atoms + 2 * lanes.WIDTH + 1
        return Bundle(
            np.zeros((count, inputs + 1)),
            np.zeros(count),
            lanes.allocate(atoms),
            Minimax.allocate(count, inputs),
            lanes.allocate(size),
        )


@compiled
def bound_clause(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    sensitivity: Table,
    conditions: Conditions,
    first_atom: int,
    atoms: int,
    bundle: Bundle,
    findings: Findings,
    node: int,
) -> None:
    """Every solution has Σ γ·(form − limit) ≤ 0 for all weights γ ≥ 0, so a plane below any such sum cuts."""
    for neuron in range(system.inputs, system.first_form):
        relax(state, lower, upper, neuron, system.gamma)
    for first in range(0, atoms, lanes.WIDTH):
        for atom in range(atoms):
            lanes.store(bundle.mixtures, atom, lanes.only(atom - first, 1.0))
        used = min(lanes.WIDTH, atoms - first)
        _bound_mixtures(system, state, lower, upper, conditions, first_atom, atoms, bundle, first, used)
    point, count = findings.point[node], atoms
    findings.margin[node] = _best_combination(bundle, count, lower, upper, point)
    for stage in range(_MIX if atoms > 1 else _AIM, _AIM + 1):
        if findings.margin[node] > 0:
            return
        if stage == _MIX:
            _mix_around_weights(bundle, atoms)
        else:
            _aim_slopes(system, state, lower, upper, point, bundle.values)
        used = lanes.WIDTH if atoms > 1 else 1
        _bound_mixtures(system, state, lower, upper, conditions, first_atom, atoms, bundle, count, used)
        count += used
        findings.margin[node] = _best_combination(bundle, count, lower, upper, point)
    if findings.margin[node] > 0:
        return
    for i in range(system.inputs):
        findings.lower[node, i], findings.upper[node, i] = lower[i], upper[i]
    for plane in range(count, -1, -1):
        if not clip(bundle.planes[plane], findings.lower[node], findings.upper[node]):
            findings.margin[node] = math.inf
            return
    findings.paid[node] = state.totals[PAID, 0]
    _share_loss(system, state, lower, upper, sensitivity, findings.scores[node])


@compiled
def _aim_slopes(system: System, state: Backward, lower: Vector, upper: Vector, point: Vector, values: Table) -> None:
    """Give each unstable neuron the lower line that is exact at the point."""
    for i in range(system.inputs):
        lanes.store(values, i, lanes.filled(point[i]))
    state.counts[WORK] += evaluate(system, upper, values)
    for neuron in range(system.inputs, system.first_form):
        if is_unstable(lower, upper, neuron):
            state.lower_slope[neuron] = 1.0 if values[neuron, 0] > 0 else 0.0


@compiled
def _bound_mixtures(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    conditions: Conditions,
    first_atom: int,
    atoms: int,
    bundle: Bundle,
    first_plane: int,
    used: int,
) -> None:
    """One backward pass, whose first lanes become planes."""
    begin(system, state)
    totals, gamma = state.totals, system.gamma
    for atom in range(atoms):
        weight, limit = lanes.load(bundle.mixtures, atom), conditions.limits[first_atom + atom]
        if not lanes.is_zero(weight):
            add_row(system, state, system.first_form + conditions.forms[first_atom + atom], weight)
            lanes.store(totals, CONSTANT, lanes.load(totals, CONSTANT) - weight * limit)
            lanes.store(totals, PAID, lanes.load(totals, PAID) + weight * (gamma * abs(limit)))
    descend(system, state, system.first_form)
    for lane in range(used):
        plane = bundle.planes[first_plane + lane]
        for i in range(system.inputs):
            plane[i] = state.multipliers[i, lane]
        plane[system.inputs] = totals[CONSTANT, lane] - totals[PAID, lane]


@compiled
def _best_combination(bundle: Bundle, count: int, lower: Vector, upper: Vector, point: Vector) -> float:
    """Append the best weighted sum of the planes, and return its lower bound."""
    minimax(bundle.planes, count, lower, upper, bundle.lp, bundle.weights, point)
    combine(bundle.planes, count, bundle.weights, lower, upper, bundle.planes[count])
    bound = lower_bound(bundle.planes[count], lower, upper)
    return -math.inf if math.isnan(bound) else bound


@compiled
def _mix_around_weights(bundle: Bundle, atoms: int) -> None:
    """Lane 0 takes the LP's weights. The others step from there towards one atom each, by ever smaller steps."""
    step = 1.0
    for lane in range(lanes.WIDTH):
        target = (lane - 1) % atoms
        if lane > 0 and target == 0:
            step /= 2
        share = step if lane > 0 else 0.0
        for atom in range(atoms):
            bundle.mixtures[atom, lane] = (1 - share) * bundle.weights[atom] + (share if atom == target else 0.0)


@compiled
def _share_loss(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    sensitivity: Table,
    scores: Vector,
) -> None:
    """An unstable neuron loses up to |λ|·t. Share that among the inputs by how much each widens its range."""
    for i in range(system.inputs):
        scores[i] = 0.0
    for position in range(state.counts[VISITS]):
        neuron = state.visited[position]
        if not is_unstable(lower, upper, neuron):
            continue
        loss, spread = abs(state.multipliers[neuron, 0]) * state.intercept[neuron], 0.0
        for i in range(system.inputs):
            spread += sensitivity[neuron, i] * (upper[i] - lower[i])
        if spread > 0:
            for i in range(system.inputs):
                scores[i] += loss / spread * (sensitivity[neuron, i] * (upper[i] - lower[i]))
