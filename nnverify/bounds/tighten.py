"""Bounds on every neuron of a `System` that is still unstable, recomputed for a new box."""

import math

from nnverify.bounds.backward import MINIMUM, WORK, Backward, add_row, begin, descend, minimise, read_plane
from nnverify.bounds.journal import is_kept, note_narrowing, shortened
from nnverify.bounds.neurons import is_unstable, relax
from nnverify.bounds.planes import constrained_minimum
from nnverify.bounds.relaxation import row_slack
from nnverify.bounds.system import FACTOR, PRODUCT, RELU, UNUSED, RowErrors, System
from nnverify.ir.rounding import TINY
from nnverify.native import lanes
from nnverify.native.arrays import Vector
from nnverify.native.marks import compiled
from nnverify.native.rows import copy

BATCH = lanes.WIDTH // 2  # neurons in one pass: a lane for each end
MAX_LP_INPUTS = 48  # above it, an LP over the cuts for each bound costs more than it gains

# The methods of `tighten`, which add up. The first also computes the slack, so it is for a whole network's system.
INTERVALS, BACKWARD = 1, 2


@compiled
def extent(state: Backward, variable: int) -> float:
    """A bound on |h|."""
    return max(state.most[variable], -state.least[variable])


@compiled
def tighten(system: System, errors: RowErrors, methods: int, state: Backward, lower: Vector, upper: Vector) -> None:
    """Narrow the bounds in place, layer by layer, and leave each neuron's relaxation in `state`.

    The bounds start with the box, and must hold on entry. If `state` has cuts, they come out valid only for the
    points that meet those.
    """
    copy(lower, state.least, system.inputs)
    copy(upper, state.most, system.inputs)
    if is_kept(state.journal):
        copy(lower, state.journal.earlier[0], system.size)
        copy(upper, state.journal.earlier[1], system.size)
    if methods & INTERVALS:
        state.underflow[0] = TINY
        for variable in range(system.inputs):
            state.underflow[0] += TINY * extent(state, variable)
    count = 0
    for row in range(system.inputs, system.size):
        layer = system.layer[row]
        if count == BATCH or (count > 0 and layer != system.layer[state.batch[0]] and layer != UNUSED):
            _bound_batch(system, state, lower, upper, count)
            count = 0
        kind = system.kind[row]
        if methods & INTERVALS and kind != PRODUCT:
            for operand in range(row, row + 1 + (kind == FACTOR)):
                _bound_by_intervals(system, errors, state, lower, upper, operand)
        if row < system.first_form and layer != UNUSED:
            if methods & BACKWARD and is_unstable(system, lower, upper, row):
                state.batch[count] = row
                count += 1
            else:
                relax(system, state, lower, upper, row)
    if is_kept(state.journal):
        note_narrowing(state.journal, system, lower, upper)


@compiled
def _bound_by_intervals(
    system: System, errors: RowErrors, state: Backward, lower: Vector, upper: Vector, row: int
) -> None:
    """Compute the row's slack, and with it an interval bound."""
    least = most = system.bias[row]
    size, error = abs(system.bias[row]), errors.bias[row]
    for entry in range(system.starts[row], system.starts[row + 1]):
        column, weight = system.columns[entry], system.weights[entry]
        low, high = state.least[column], state.most[column]
        least += min(weight * low, weight * high)
        most += max(weight * low, weight * high)
        size += abs(weight) * max(-low, high)
        error += errors.weights[entry] * max(-low, high)
    slack = row_slack(error, size, system.gamma)
    system.slack[row] = slack
    state.underflow[0] += TINY * (size + error)
    state.counts[WORK] += 3 * int(system.starts[row + 1] - system.starts[row])
    narrow(lower, upper, row, least - slack + least * 0.0, most + slack + most * 0.0)
    if system.kind[row] > RELU and 0 <= least < 2 * slack:
        narrow(lower, upper, row, _least_positive_sum(system, errors, state, row), math.inf)


@compiled
def _least_positive_sum(system: System, errors: RowErrors, state: Backward, row: int) -> float:
    """If no term is below 0, errors are relative to the sum itself. Slack would hide that its root is defined."""
    total = system.bias[row] - errors.bias[row]
    is_positive = total >= 0
    for entry in range(system.starts[row], system.starts[row + 1]):
        column, weight = system.columns[entry], system.weights[entry]
        factor = abs(weight) - errors.weights[entry]
        nearest = state.least[column] if weight > 0 else -state.most[column]
        is_positive &= factor >= 0 and nearest >= 0
        total += factor * nearest
    return max(total * (1 - system.gamma) - TINY, 0.0) if is_positive and total < math.inf else -math.inf


@compiled
def _bound_batch(system: System, state: Backward, lower: Vector, upper: Vector, count: int) -> None:
    begin(system, state)
    for lane in range(count):
        add_row(system, state, state.batch[lane], lanes.only(lane, 1.0) - lanes.only(lane + BATCH, 1.0))
    descend(system, state, state.batch[0])
    minimise(system, state, lower, upper)
    for lane in range(count):
        neuron = state.batch[lane]
        least, most = state.totals[MINIMUM, lane], -state.totals[MINIMUM, lane + BATCH]
        if is_kept(state.journal):
            least, most = shortened(least), -shortened(-most)
        narrow(lower, upper, neuron, least, most)
        if state.bundle.cuts[0] > 0 and system.inputs <= MAX_LP_INPUTS and is_unstable(system, lower, upper, neuron):
            least = _minimum_within_cuts(system, state, lower, upper, lane)
            most = -_minimum_within_cuts(system, state, lower, upper, lane + BATCH) if least < 0 else math.inf
            narrow(lower, upper, neuron, least, most)
        relax(system, state, lower, upper, neuron)
        for i in range(system.inputs if is_unstable(system, lower, upper, neuron) else 0):
            state.sensitivity[neuron, i] = abs(state.multipliers[i, lane]) + abs(state.multipliers[i, lane + BATCH])


@compiled
def _minimum_within_cuts(system: System, state: Backward, lower: Vector, upper: Vector, lane: int) -> float:
    read_plane(system, state, lane, state.bundle.planes[state.bundle.cuts[0]])
    return constrained_minimum(state.bundle, lower, upper)


@compiled
def narrow(lower: Vector, upper: Vector, variable: int, least: float, most: float) -> None:
    """A NaN changes nothing."""
    if least > lower[variable]:
        lower[variable] = least
    if most < upper[variable]:
        upper[variable] = most
