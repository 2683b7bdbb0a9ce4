"""Bounds on every neuron of a `System` that is still unstable, recomputed for a new box."""

import math

from nnverify.bounds.backward import MINIMUM, WORK, Backward, add_row, begin, descend, minimise, read_plane
from nnverify.bounds.planes import constrained_minimum
from nnverify.bounds.relaxation import relax_relu, row_slack
from nnverify.bounds.system import UNUSED, RowErrors, System
from nnverify.ir.rounding import TINY
from nnverify.native import lanes
from nnverify.native.arrays import Vector
from nnverify.native.marks import compiled

BATCH = lanes.WIDTH // 2  # neurons in one pass: a lane for each end
MAX_LP_INPUTS = 48  # above it, an LP over the cuts for each bound costs more than it gains

# The methods of `tighten`, which add up. The first also computes the slack, so it is for a whole network's system.
INTERVALS, BACKWARD = 1, 2


@compiled
def is_unstable(lower: Vector, upper: Vector, neuron: int) -> bool:
    return lower[neuron] < 0 < upper[neuron]


@compiled
def extent(system: System, lower: Vector, upper: Vector, variable: int) -> float:
    """A bound on |h|."""
    return max(upper[variable], -lower[variable] if variable < system.inputs else 0.0)


@compiled
def tighten(system: System, errors: RowErrors, methods: int, state: Backward, lower: Vector, upper: Vector) -> None:
    """Narrow the bounds in place, layer by layer, and leave each neuron's relaxation in `state`.

    The bounds start with the box, and must hold on entry. If `state` has cuts, they come out valid only for the
    points that meet those.
    """
    if methods & INTERVALS:
        state.underflow[0] = TINY
        for variable in range(system.inputs):
            state.underflow[0] += TINY * extent(system, lower, upper, variable)
    count = 0
    for row in range(system.inputs, system.size):
        layer = system.layer[row]
        if count == BATCH or (count > 0 and layer != system.layer[state.batch[0]] and layer != UNUSED):
            _bound_batch(system, state, lower, upper, count)
            count = 0
        if methods & INTERVALS:
            _bound_by_intervals(system, errors, state, lower, upper, row)
        if row < system.first_form and layer != UNUSED:
            if methods & BACKWARD and is_unstable(lower, upper, row):
                state.batch[count] = row
                count += 1
            else:
                relax(state, lower, upper, row, system.gamma)


@compiled
def _bound_by_intervals(
    system: System, errors: RowErrors, state: Backward, lower: Vector, upper: Vector, row: int
) -> None:
    """Compute the row's slack, and with it an interval bound."""
    least = most = system.bias[row]
    size, error = abs(system.bias[row]), errors.bias[row]
    for entry in range(system.starts[row], system.starts[row + 1]):
        column, weight = system.columns[entry], system.weights[entry]
        floor = lower[column] if column < system.inputs else 0.0
        low, high = max(lower[column], floor), max(upper[column], floor)
        least += min(weight * low, weight * high)
        most += max(weight * low, weight * high)
        size += abs(weight) * max(-low, high)
        error += errors.weights[entry] * max(-low, high)
    slack = row_slack(error, size, system.gamma)
    system.slack[row] = slack
    state.underflow[0] += TINY * (size + error)
    state.counts[WORK] += 3 * int(system.starts[row + 1] - system.starts[row])
    narrow(lower, upper, row, least - slack + least * 0.0, most + slack + most * 0.0)


@compiled
def _bound_batch(system: System, state: Backward, lower: Vector, upper: Vector, count: int) -> None:
    begin(system, state)
    for lane in range(count):
        add_row(system, state, state.batch[lane], lanes.only(lane, 1.0) - lanes.only(lane + BATCH, 1.0))
    descend(system, state, state.batch[0])
    minimise(system, state, lower, upper)
    for lane in range(count):
        neuron = state.batch[lane]
        narrow(lower, upper, neuron, state.totals[MINIMUM, lane], -state.totals[MINIMUM, lane + BATCH])
        if state.bundle.cuts[0] > 0 and system.inputs <= MAX_LP_INPUTS and is_unstable(lower, upper, neuron):
            least = _minimum_within_cuts(system, state, lower, upper, lane)
            most = -_minimum_within_cuts(system, state, lower, upper, lane + BATCH) if least < 0 else math.inf
            narrow(lower, upper, neuron, least, most)
        relax(state, lower, upper, neuron, system.gamma)
        for i in range(system.inputs if is_unstable(lower, upper, neuron) else 0):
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


@compiled
def relax(state: Backward, lower: Vector, upper: Vector, neuron: int, gamma: float) -> None:
    lines = relax_relu(lower[neuron], upper[neuron], gamma)
    state.lower_slope[neuron], state.upper_slope[neuron], state.intercept[neuron] = lines
