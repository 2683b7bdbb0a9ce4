"""Bounds a conjunction of atoms on a `System`."""

import math

from nnverify.bounds.backward import CONSTANT, PAID, WORK, Backward, add_row, begin, descend, read_plane
from nnverify.bounds.journal import is_kept, note_plane
from nnverify.bounds.neurons import aim, can_aim, relax
from nnverify.bounds.planes import best_combination, clip
from nnverify.bounds.system import System, evaluate
from nnverify.native import lanes
from nnverify.native.arrays import Indices, Vector
from nnverify.native.marks import apart, compiled

# The passes after the first: one on sums of the atoms, whose relaxations can cancel, and one with the slopes
# that suit the weakest point.
_MIX, _AIM = 0, 1


@compiled
def bound_clause(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    forms: Indices,
    limits: Vector,
    label: int,
    clipped_lower: Vector,
    clipped_upper: Vector,
) -> float:
    """A lower bound on the clause's margin. Unless that is above 0, also a box that holds all its solutions.

    Every solution has Σ γ·(form − limit) ≤ 0 for all weights γ ≥ 0, so a plane below any such sum cuts. It leaves
    the weakest point in `state.bundle`, and the multipliers of the best sum in lane 0. `tighten` comes first.
    In a proof, that sum is a row with this label, and no other plane clips.
    """
    atoms, bundle = len(forms), state.bundle
    count = atom_planes(system, state, forms, limits, bundle.cuts[0])
    margin = best_combination(bundle, count, lower, upper)
    for stage in range(_MIX if atoms > 1 else _AIM, _AIM + 1):
        if margin > 0:
            break
        if stage == _MIX:
            _mix_around_weights(state, atoms)
        else:
            _aim_slopes(system, state, lower, upper)
        count = _mixture_planes(system, state, forms, limits, count, lanes.WIDTH if atoms > 1 else 1)
        margin = best_combination(bundle, count, lower, upper)
    if is_kept(state.journal):
        note_plane(state.journal, system, label, bundle.weights[:count], lower, upper)
    for neuron in range(system.inputs, system.first_form if count > bundle.cuts[0] + atoms else 0):
        if can_aim(system, lower, upper, neuron):
            relax(system, state, lower, upper, neuron)  # for the next clause
    if margin > 0:
        return margin
    for i in range(system.inputs):
        clipped_lower[i], clipped_upper[i] = lower[i], upper[i]
    for plane in range(count, count - 1 if is_kept(state.journal) else -1, -1):
        if not clip(bundle.planes[plane], clipped_lower, clipped_upper):
            return math.inf
    return margin


@compiled
def atom_planes(system: System, state: Backward, forms: Indices, limits: Vector, count: int) -> int:
    """Append a plane below each atom's margin to the bundle's first `count`, and return how many it then has."""
    for first in range(0, len(forms), lanes.WIDTH):
        for atom in range(len(forms)):
            lanes.store(state.mixtures, atom, lanes.only(atom - first, 1.0))
        count = _mixture_planes(system, state, forms, limits, count, min(lanes.WIDTH, len(forms) - first))
    return count


@compiled
def relaxation_loss(state: Backward, neuron: int) -> float:
    """After `bound_clause`: the most that the neuron's relaxation costs the bound, |λ|·gap."""
    return abs(state.multipliers[neuron, 0]) * state.gap[neuron]


@compiled
def _mixture_planes(system: System, state: Backward, forms: Indices, limits: Vector, count: int, used: int) -> int:
    """One backward pass, whose first lanes become planes."""
    begin(system, state)
    totals = state.totals
    for atom in range(len(forms)):
        weight = lanes.load(state.mixtures, atom)
        if not lanes.is_zero(weight):
            add_row(system, state, system.first_form + forms[atom], weight)
            lanes.store(totals, CONSTANT, lanes.load(totals, CONSTANT) - weight * limits[atom])
            lanes.store(totals, PAID, lanes.load(totals, PAID) + weight * (system.gamma * abs(limits[atom])))
    descend(system, state, system.first_form)
    for lane in range(used):
        read_plane(system, state, lane, state.bundle.planes[count + lane])
        if is_kept(state.journal):
            _read_duals(system, state, forms, lane, state.journal.duals[count + lane])
    return count + used


@apart
def _read_duals(system: System, state: Backward, forms: Indices, lane: int, duals: Vector) -> None:
    """The multiplier that the last pass gave each row."""
    for row in range(system.inputs, system.size):
        multiplier = state.multipliers[row, lane] if row < system.first_form else 0.0
        duals[row] = multiplier * (state.lower_slope[row] if multiplier > 0 else state.upper_slope[row])
    for atom in range(len(forms)):
        duals[system.first_form + forms[atom]] += state.mixtures[atom, lane]


@compiled
def _mix_around_weights(state: Backward, atoms: int) -> None:
    """Lane 0 takes the LP's weights. The others step from there towards one atom each, by ever smaller steps."""
    step, weights = 1.0, state.bundle.weights[state.bundle.cuts[0] :]
    for lane in range(lanes.WIDTH):
        target = (lane - 1) % atoms
        if lane > 0 and target == 0:
            step /= 2
        share = step if lane > 0 else 0.0
        for atom in range(atoms):
            state.mixtures[atom, lane] = (1 - share) * weights[atom] + (share if atom == target else 0.0)


@compiled
def _aim_slopes(system: System, state: Backward, lower: Vector, upper: Vector) -> None:
    """Give each neuron the relaxation that is closest at the weakest point."""
    for i in range(system.inputs):
        lanes.store(state.values, i, lanes.filled(state.bundle.point[i]))
    state.counts[WORK] += evaluate(system, upper, state.values, 1)
    for neuron in range(system.inputs, system.first_form):
        if can_aim(system, lower, upper, neuron):
            aim(system, state, lower, upper, neuron)
