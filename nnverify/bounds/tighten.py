"""Bounds on every neuron of a `System` that is still unstable, recomputed for a new box."""

from nnverify.bounds.backward import MINIMUM, WORK, Backward, add_row, begin, descend, minimise
from nnverify.bounds.relaxation import relax_relu, row_slack
from nnverify.bounds.system import UNUSED, RowErrors, System
from nnverify.ir.rounding import TINY
from nnverify.native import lanes
from nnverify.native.arrays import Indices, Table, Vector
from nnverify.native.marks import compiled

BATCH = lanes.WIDTH // 2  # neurons in one pass: a lane for each end


@compiled
def is_unstable(lower: Vector, upper: Vector, neuron: int) -> bool:
    return lower[neuron] < 0 < upper[neuron]


@compiled
def extent(system: System, lower: Vector, upper: Vector, variable: int) -> float:
    """A bound on |h|."""
    return max(upper[variable], -lower[variable] if variable < system.inputs else 0.0)


@compiled
def tighten(
    system: System,
    errors: RowErrors,
    renew_slack: bool,
    state: Backward,
    lower: Vector,
    upper: Vector,
    batch: Indices,
    sensitivity: Table,
) -> None:
    """Narrow the bounds in place, layer by layer, and leave each neuron's relaxation in `state`.

    The bounds start with the box, and must hold on entry. `renew_slack` is for the whole network's system.
    For an unstable neuron, `sensitivity` gets |a| + |a'|: the slopes of its two bounds in each input.
    """
    if renew_slack:
        state.underflow[0] = TINY
        for variable in range(system.inputs):
            state.underflow[0] += TINY * extent(system, lower, upper, variable)
    count = 0
    for row in range(system.inputs, system.size):
        if count == BATCH or (
            count > 0 and system.layer[row] != system.layer[batch[0]] and system.layer[row] != UNUSED
        ):
            _bound_batch(system, state, lower, upper, batch, count, sensitivity)
            count = 0
        if renew_slack:
            _bound_by_intervals(system, errors, state, lower, upper, row)
        if row < system.first_form and system.layer[row] != UNUSED:
            if is_unstable(lower, upper, row):
                batch[count] = row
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
    _narrow(lower, upper, row, least - slack + least * 0.0, most + slack + most * 0.0)


@compiled
def _bound_batch(
    system: System,
    state: Backward,
    lower: Vector,
    upper: Vector,
    batch: Indices,
    count: int,
    sensitivity: Table,
) -> None:
    begin(system, state)
    for lane in range(count):
        add_row(system, state, batch[lane], lanes.only(lane, 1.0) - lanes.only(lane + BATCH, 1.0))
    descend(system, state, batch[0])
    minimise(system, state, lower, upper)
    for lane in range(count):
        neuron = batch[lane]
        _narrow(lower, upper, neuron, state.totals[MINIMUM, lane], -state.totals[MINIMUM, lane + BATCH])
        relax(state, lower, upper, neuron, system.gamma)
        if is_unstable(lower, upper, neuron):
            for i in range(system.inputs):
                sensitivity[neuron, i] = abs(state.multipliers[i, lane]) + abs(state.multipliers[i, lane + BATCH])


@compiled
def _narrow(lower: Vector, upper: Vector, variable: int, least: float, most: float) -> None:
    """A NaN changes nothing."""
    if least > lower[variable]:
        lower[variable] = least
    if most < upper[variable]:
        upper[variable] = most


@compiled
def relax(state: Backward, lower: Vector, upper: Vector, neuron: int, gamma: float) -> None:
    lines = relax_relu(lower[neuron], upper[neuron], gamma)
    state.lower_slope[neuron], state.upper_slope[neuron], state.intercept[neuron] = lines
