"""Bounds one clause on one box: refutes it, or else clips the box and says where to look and where to split."""

import math
from typing import NamedTuple

import numpy as np

from nnverify.bounds.backward import (
    CONSTANT,
    MINIMUM,
    PAID,
    VISITS,
    Backward,
    add_row,
    begin,
    descend,
    minimise,
)
from nnverify.bounds.planes import Minimax, clip, combine, lower_bound, minimax
from nnverify.bounds.relaxation import pass_gamma
from nnverify.bounds.system import System
from nnverify.bounds.tighten import is_unstable
from nnverify.ir.query import Conditions
from nnverify.native import lanes
from nnverify.native.arrays import Table, Vector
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


class Bundle(NamedTuple):
    """Planes that lie below a clause's margin."""

    planes: Table
    weights: Vector
    mixtures: Table  # each atom's weight in each lane
    lp: Minimax

    @staticmethod
    def allocate(atoms: int, inputs: int) -> "Bundle":
        count = atoms + lanes.WIDTH + 1
        return Bundle(
            np.zeros((count, inputs + 1)),
            np.zeros(count),
            lanes.allocate(atoms),
            Minimax.allocate(count, inputs),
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
    for first in range(0, atoms, lanes.WIDTH):
        for atom in range(atoms):
            lanes.store(bundle.mixtures, atom, lanes.only(atom - first, 1.0))
        used = min(lanes.WIDTH, atoms - first)
        _bound_mixtures(system, state, lower, upper, conditions, first_atom, atoms, bundle, first, used)
    count = atoms
    findings.margin[node] = _best_combination(bundle, count, lower, upper, findings.point[node])
    if atoms > 1 and not findings.margin[node] > 0:
        # Summing the atoms before the pass, not their planes after it, lets their relaxations cancel.
        _mix_around_weights(bundle, atoms)
        used = lanes.WIDTH
        _bound_mixtures(system, state, lower, upper, conditions, first_atom, atoms, bundle, count, used)
        count += used
        findings.margin[node] = _best_combination(bundle, count, lower, upper, findings.point[node])
    else:
        used = 1
    if findings.margin[node] > 0:
        return
    for i in range(system.inputs):
        findings.lower[node, i], findings.upper[node, i] = lower[i], upper[i]
    for plane in range(count, -1, -1):
        if not clip(bundle.planes[plane], findings.lower[node], findings.upper[node]):
            findings.margin[node] = math.inf
            return
    lane = 0
    for other in range(used):
        if state.totals[MINIMUM, other] > state.totals[MINIMUM, lane]:
            lane = other
    findings.paid[node] = state.totals[PAID, lane]
    _share_loss(system, state, lower, upper, sensitivity, lane, findings.scores[node])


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
    totals, gamma = state.totals, pass_gamma(system.size + atoms)
    for atom in range(atoms):
        weight, limit = lanes.load(bundle.mixtures, atom), conditions.limits[first_atom + atom]
        if not lanes.is_zero(weight):
            add_row(system, state, system.first_form + conditions.forms[first_atom + atom], weight)
            lanes.store(totals, CONSTANT, lanes.load(totals, CONSTANT) - weight * limit)
            lanes.store(totals, PAID, lanes.load(totals, PAID) + weight * (gamma * abs(limit)))
    descend(system, state, system.first_form)
    minimise(system, state, lower, upper)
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
            bundle.mixtures[atom, lane] = (1 - share) * bundle.weights[atom] + (
                share if atom == target else 0.0
            )


@compiled
def _share_loss(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    sensitivity: Table,
    lane: int,
    scores: Vector,
) -> None:
    """An unstable neuron loses up to |λ|·t. Share that among the inputs by how much each widens its range."""
    for i in range(system.inputs):
        scores[i] = 0.0
    for position in range(state.counts[VISITS]):
        neuron = state.visited[position]
        if not is_unstable(lower, upper, neuron):
            continue
        loss, spread = abs(state.multipliers[neuron, lane]) * state.intercept[neuron], 0.0
        for i in range(system.inputs):
            spread += sensitivity[neuron, i] * (upper[i] - lower[i])
        if spread > 0:
            for i in range(system.inputs):
                scores[i] += loss / spread * (sensitivity[neuron, i] * (upper[i] - lower[i]))
