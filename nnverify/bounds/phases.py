"""Linear bounds under a choice of ReLU phases, for the engines that split neurons.

A phase is a constraint on the input: a plane below −z (active) or z (inactive) must be at most 0. With those
planes and the clause's own as cuts, every bound is taken over a polytope and not just a box. The cuts
have no proof step, so they are left out where a proof is kept.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnverify.bounds.backward import Backward, add_row, begin, descend, read_plane
from nnverify.bounds.clause import atom_planes, bound_clause, relaxation_loss
from nnverify.bounds.journal import GOAL, add_step, is_kept
from nnverify.bounds.neurons import is_unstable, relax
from nnverify.bounds.planes import best_combination, clip, constrained_minimum
from nnverify.bounds.reduced import Reduced
from nnverify.bounds.system import RowErrors, System, assemble, find_repeats
from nnverify.bounds.tighten import BACKWARD, INTERVALS, MAX_LP_INPUTS, narrow, tighten
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import sparse
from nnverify.ir.proof import NO_PROOF, Proof
from nnverify.ir.query import Clause
from nnverify.ir.steps import BOUND
from nnverify.native import lanes
from nnverify.native.arrays import Flags, Indices, Vector
from nnverify.native.kernel import Kernel
from nnverify.native.marks import compiled


class _Space(NamedTuple):
    system: System
    errors: RowErrors
    state: Backward
    forms: Indices
    limits: Vector
    label: int
    lower: Vector
    upper: Vector
    imposed: Indices  # of each variable: 1 if it is chosen active, -1 if inactive, else 0
    losses: Vector
    margin: Vector  # one number


class PhaseBounds:
    """Of one clause. Bounds are vectors over the inputs, then the neurons."""

    def __init__(
        self,
        reduced: Reduced,
        clause: Clause,
        intervals_only: bool,
        tell: Callable[[str], None],
        proof: Proof = NO_PROOF,
    ) -> None:
        inputs, entries, self._proof = reduced.inputs, sparse(reduced.weights), proof
        system = assemble(
            inputs, len(reduced.bias) - reduced.unstable, entries, reduced.bias, reduced.layer, len(clause.forms)
        )
        system.origin[inputs:] = reduced.variables
        errors = RowErrors(np.zeros(len(entries.values)), np.append(np.zeros(inputs), reduced.slack))
        state = Backward.allocate(system, len(clause.forms), reduced.unstable + len(clause.forms), 1, int(bool(proof)))
        lower, upper = np.hstack([reduced.box, reduced.ranges])
        self._whole = lower.copy(), upper.copy()
        imposed, losses = np.zeros(system.size, np.int64), np.zeros(system.size)
        self._space = _Space(
            system,
            errors,
            state,
            clause.forms,
            clause.limits,
            clause.label,
            lower,
            upper,
            imposed,
            losses,
            np.zeros(1),
        )
        self._neurons = slice(inputs, system.first_form)
        KERNEL.prepare(tell)
        self._run = KERNEL.bind(self._space, INTERVALS if intervals_only else BACKWARD)
        self._layers = reduced.layer[: reduced.unstable]
        KERNEL(self._space, INTERVALS)  # computes the slack, for the whole box

    def priorities(self) -> Indices:
        """After `narrow`: the neurons, from the best to split to the worst.

        With few inputs the earliest layer comes first, since its cuts are exact and fix many later phases.
        """
        space = self._space
        first = self._layers if space.system.inputs <= MAX_LP_INPUTS else -space.losses[self._neurons]
        return np.lexsort((-space.state.gap[self._neurons], first))

    def choose(self, is_open: Flags) -> int:
        order = self.priorities()
        return int(order[is_open[order].argmax()])

    def narrow(self, bounds: Interval, phases: Indices, goal: int = 0) -> tuple[Interval, float, int]:
        """Tighter bounds on the clause's solutions, and a bound on their margin: above 0, there are none.

        Also what is left of the goal, which must have these bounds and phases.
        """
        space, known, journal = self._space, self._neurons.stop, self._space.state.journal
        space.lower[:], space.upper[:] = self._whole
        space.lower[:known], space.upper[:known] = bounds
        space.imposed[self._neurons] = phases
        np.maximum(space.lower, 0.0, out=space.lower, where=space.imposed > 0)
        np.minimum(space.upper, 0.0, out=space.upper, where=space.imposed < 0)
        journal.begin(self._proof)
        journal.counts[GOAL] = goal
        self._run()
        journal.hand_over(self._proof)
        margin, goal = float(space.margin[0]), int(journal.counts[GOAL])
        if margin > 0:
            self._proof.end(goal)
        return Interval(space.lower[:known].copy(), space.upper[:known].copy()), margin, goal


@compiled
def propagate_phases(space: _Space, methods: int) -> None:
    system, state, lower, upper = space.system, space.state, space.lower, space.upper
    if methods & INTERVALS:
        find_repeats(system)
    space.margin[0] = math.inf
    if methods & BACKWARD and not is_kept(state.journal) and not _cut(space):
        return
    tighten(system, space.errors, methods, state, lower, upper)
    for variable in range(system.first_form):
        if lower[variable] > upper[variable]:
            return
    if methods & BACKWARD:
        add_step(state.journal, BOUND, 0, 0.0)
        space.margin[0] = bound_clause(
            system, state, lower, upper, space.forms, space.limits, space.label, lower, upper
        )
    else:
        space.margin[0] = -math.inf
        for atom in range(len(space.forms)):
            space.margin[0] = max(space.margin[0], lower[system.first_form + space.forms[atom]] - space.limits[atom])
    for neuron in range(system.inputs, system.first_form):
        space.losses[neuron] = relaxation_loss(state, neuron) if is_unstable(system, lower, upper, neuron) else 0.0


@compiled
def _cut(space: _Space) -> bool:
    """Collect the cuts, and shrink the box to them. False if no point meets them all."""
    system, state, bundle, lower, upper = space.system, space.state, space.state.bundle, space.lower, space.upper
    for neuron in range(system.inputs, system.first_form):
        relax(system, state, lower, upper, neuron)
    count = atom_planes(system, state, space.forms, space.limits, _phase_planes(space))
    bundle.cuts[0] = 0
    if best_combination(bundle, count, lower, upper) > 0:
        return False
    for plane in range(count + 1):
        if not clip(bundle.planes[plane], lower, upper):
            return False
    bundle.cuts[0] = count
    for i in range(system.inputs if system.inputs <= MAX_LP_INPUTS else 0):
        narrow(lower, upper, i, _least_input(space, i, 1.0), -_least_input(space, i, -1.0))
        if lower[i] > upper[i]:
            return False
    return True


@compiled
def _phase_planes(space: _Space) -> int:
    system, state, count, lane = space.system, space.state, 0, 0
    for neuron in range(system.inputs, system.first_form + 1):
        if lane == lanes.WIDTH or (lane > 0 and neuron == system.first_form):
            descend(system, state, neuron)
            for done in range(lane):
                read_plane(system, state, done, state.bundle.planes[count + done])
            count, lane = count + lane, 0
        if neuron < system.first_form and space.imposed[neuron] != 0:
            if lane == 0:
                begin(system, state)
            add_row(system, state, neuron, lanes.only(lane, -1.0 * space.imposed[neuron]))
            lane += 1
    return count


@compiled
def _least_input(space: _Space, axis: int, sign: float) -> float:
    plane = space.state.bundle.planes[space.state.bundle.cuts[0]]
    for i in range(len(plane)):
        plane[i] = sign if i == axis else 0.0
    return constrained_minimum(space.state.bundle, space.lower, space.upper)


KERNEL = Kernel(propagate_phases)
