"""The dual ascent on a ReLU network, compiled: sixteen subproblems at a time, one in each lane.

A constraint z ≤ limit is treated as an inactive ReLU of z − limit, which nothing reads.
"""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual.panels import Panels, add_transposed, multiply
from nnverify.native import lanes
from nnverify.native.arrays import Indices, SingleTable, SingleTables, SingleVector, Table, Vector
from nnverify.native.kernel import Kernel
from nnverify.native.lanes import Lanes, load, store
from nnverify.native.marks import apart, compiled

MEMORY, SQUARE_MEMORY = 0.6, 0.95  # Adam's
MULTIPLIER_RATE = 2.0  # the step of a β, in units of λ, for each unit of an α's step
CUT_RATE = 0.5  # likewise for a cut's multiplier, in units of its owner's λ
POSITIVE = 2.0**-20  # what float32 leaves of a scaled bound

# The tables of the lanes. The first three have the inputs and then the rows, and the others just the rows.
LAM, VALUE, VALUE_SUM = range(3)
OPEN, ACTIVE, SIGN, CHORD, INTERCEPT, BIAS, SEED = range(3, 10)  # the subproblem
MU, GRADIENT, PARAMETER, BEST, RATE, MEAN, SQUARE = range(10, 17)  # the ascent
TABLES = 17


class Scaled(NamedTuple):
    """The network. Its rows are the neurons, the forms, and then the cuts."""

    hidden: Panels
    last: Panels
    inputs: int
    neurons: int
    forms: int
    owners: Indices
    bias: SingleVector
    scale: Vector


class Task(NamedTuple):
    """A subproblem in each column."""

    lower: Table  # these three may have just one column, which all share
    upper: Table
    limits: SingleTable  # of the constraints, scaled
    goal: Indices
    parameters: SingleTable
    rates: Vector  # of each step


class Found(NamedTuple):
    parameters: SingleTable
    bound: SingleVector
    mu: SingleTable
    lam: SingleTable
    loss: SingleTable
    values: SingleTable  # of the inputs at the best step; or, if it has rows for the neurons, of all on average


@compiled
def ascend_batch(network: Scaled, task: Task, space: SingleTables, found: Found) -> None:
    rows, solves = len(task.lower), len(found.values) > network.inputs
    for first in range(0, len(task.goal), lanes.WIDTH):
        _enter(network, task, first, space)
        bound = best = _backward(network, rows, space)
        _set_rates(network, rows, space)
        _keep(space, rows, lanes.filled(np.float32(-1)))
        steps = 0
        while steps < len(task.rates) and not lanes.is_zero(lanes.positive_part(POSITIVE - best)):
            _forward(network, rows, space)
            for variable in range(len(found.values) if solves else 0):
                store(space[VALUE_SUM], variable, load(space[VALUE_SUM], variable) + load(space[VALUE], variable))
            _ascend(network, rows, space, task.rates[steps])
            bound = _backward(network, rows, space)
            _keep(space, rows, best - bound)
            best, steps = lanes.if_negative(best - bound, bound, best), steps + 1
        if not lanes.is_zero(best - bound):  # some lane's last step was not its best
            for row in range(rows):
                store(space[PARAMETER], row, load(space[BEST], row))
            _backward(network, rows, space)
        _leave(network, space, best, steps if solves else 0, first, found)


@apart
def _backward(network: Scaled, rows: int, space: SingleTables) -> Lanes:
    """Each lane's bound."""
    total = zero = lanes.filled(np.float32(0))
    lam, inputs = space[LAM], network.inputs
    for variable in range(inputs + rows):
        store(lam, variable, zero)
    for panels in (network.last, network.hidden):
        for panel in range(_count(panels, rows) - 1, -1, -1):
            for row in range(panels.rows[panel], panels.rows[panel + 1]):
                positive = lanes.positive_part(load(lam, inputs + row))
                negative = load(lam, inputs + row) - positive
                mu = load(space[PARAMETER], row) * _effect(space, row, positive) + load(space[SEED], row)
                mu = mu + positive * load(space[ACTIVE], row) + negative * load(space[CHORD], row)
                total = total + (negative * load(space[INTERCEPT], row) + mu * load(space[BIAS], row))
                store(space[MU], row, mu)
            add_transposed(panels, panel, space[MU][panels.rows[panel] :], lam)
    for variable in range(inputs):
        store(space[VALUE], variable, lanes.if_negative(load(lam, variable), zero + 1.0, zero - 1.0))
        total = total - abs(load(lam, variable))
    return total


@apart
def _forward(network: Scaled, rows: int, space: SingleTables) -> None:
    """The gradient, from the input at which the last backward pass has its minimum."""
    for panels in (network.hidden, network.last):
        for panel in range(_count(panels, rows)):
            multiply(panels, panel, space[VALUE], space[GRADIENT][panels.rows[panel] :])
            for row in range(panels.rows[panel], panels.rows[panel + 1]):
                z, lam = load(space[GRADIENT], row) + load(space[BIAS], row), load(space[LAM], network.inputs + row)
                under = (load(space[PARAMETER], row) * load(space[OPEN], row) + load(space[ACTIVE], row)) * z
                over = load(space[CHORD], row) * z + load(space[INTERCEPT], row)
                store(space[VALUE], network.inputs + row, lanes.if_negative(lam, over, under))
                store(space[GRADIENT], row, z * _effect(space, row, lanes.positive_part(lam)))


@compiled
def _effect(space: SingleTables, row: int, positive: Lanes) -> Lanes:
    """Of the parameter on μ."""
    return positive * load(space[OPEN], row) - load(space[SIGN], row)


@compiled
def _count(panels: Panels, rows: int) -> int:
    """Of the panels within the first rows."""
    count = len(panels.rows) - 1
    while count > 0 and panels.rows[count] > rows:
        count -= 1
    return count


@apart
def _ascend(network: Scaled, rows: int, space: SingleTables, rate: float) -> None:
    """The forms' weights change by factors, and keep their sum."""
    parameters, gradients = space[PARAMETER], space[GRADIENT]
    first, end = network.neurons, min(rows, network.neurons + network.forms)
    margin = total = lanes.filled(np.float32(0))
    for row in range(first, end):
        margin = margin + load(gradients, row) * load(parameters, row)
    for row in range(rows):
        gradient = load(gradients, row) - margin if first <= row < end else load(gradients, row)
        mean = load(space[MEAN], row) * MEMORY + gradient
        square = load(space[SQUARE], row) * SQUARE_MEMORY + gradient * gradient
        store(space[MEAN], row, mean)
        store(space[SQUARE], row, square)
        direction = mean / lanes.root(square + 1e-30) * rate
        if first <= row < end:
            parameter = load(parameters, row) * growth(direction)
            total = total + parameter
        else:
            parameter = lanes.positive_part(load(parameters, row) + direction * load(space[RATE], row))
            parameter = parameter - lanes.positive_part(parameter - 1.0) * load(space[OPEN], row)
        store(parameters, row, parameter)
    for row in range(first, end):
        store(parameters, row, load(parameters, row) / total)


@compiled
def growth(direction: Lanes) -> Lanes:
    """About exp(2·direction)."""
    factor = 1.0 + 0.25 * direction
    for _ in range(3):
        factor = factor * factor
    return factor


@compiled
def _set_rates(network: Scaled, rows: int, space: SingleTables) -> None:
    """An α moves within [0, 1], and a β on the scale of its multipliers."""
    total, cuts = lanes.filled(np.float32(0)), network.neurons + network.forms
    for row in range(rows):
        mu, lam = abs(load(space[MU], row)), abs(load(space[LAM], network.inputs + row))
        store(space[RATE], row, lanes.if_negative(mu - lam, lam, mu))
        total = total + load(space[RATE], row)
    for row in range(min(rows, network.neurons)):
        rate, is_open = MULTIPLIER_RATE * (load(space[RATE], row) + total * (1 / rows)), load(space[OPEN], row)
        store(space[RATE], row, is_open + (1.0 - is_open) * rate)
    for row in range(cuts, rows):
        lam = load(space[LAM], network.inputs + network.owners[row - cuts])
        store(space[RATE], row, CUT_RATE * (abs(lam) + load(space[MU], row)))


@compiled
def _keep(space: SingleTables, rows: int, change: Lanes) -> None:
    """Take the parameters for the best, in the lanes where the change is negative."""
    for row in range(rows):
        store(space[BEST], row, lanes.if_negative(change, load(space[PARAMETER], row), load(space[BEST], row)))


@apart
def _enter(network: Scaled, task: Task, first: int, space: SingleTables) -> None:
    """Load the columns from `first` on. Spare lanes repeat the last."""
    zero, rows = lanes.filled(np.float32(0)), len(task.lower)
    for row in range(rows):
        unit = 1 / network.scale[row]
        for lane in range(lanes.WIDTH):
            column, shared = min(first + lane, len(task.goal) - 1), min(first + lane, task.lower.shape[1] - 1)
            lower, upper = task.lower[row, shared], task.upper[row, shared]
            space[PARAMETER, row, lane] = task.parameters[row, column]
            if row < network.neurons:
                space[OPEN, row, lane], space[ACTIVE, row, lane] = (lower < 0) & (upper > 0), lower >= 0
                space[INTERCEPT, row, lane], space[CHORD, row, lane] = lower * unit, upper * unit
            else:
                space[SIGN, row, lane] = -1.0 * (upper < np.inf)
                space[BIAS, row, lane] = network.bias[row] - task.limits[row - network.neurons, shared]
        if row < network.neurons:
            is_open, is_active = load(space[OPEN], row), load(space[ACTIVE], row)
            lowers, uppers = load(space[INTERCEPT], row) * is_open, load(space[CHORD], row) * is_open
            chord = uppers / (uppers - lowers + 1e-30) + is_active
            store(space[CHORD], row, chord)
            store(space[INTERCEPT], row, zero - lowers * chord)
            store(space[SIGN], row, 2.0 * is_active + is_open - 1.0)
            store(space[BIAS], row, lanes.filled(network.bias[row]))
        store(space[SEED], row, zero)
        store(space[MEAN], row, zero)
        store(space[SQUARE], row, zero)
    for variable in range(network.inputs + rows):
        store(space[VALUE_SUM], variable, zero)
    for lane in range(lanes.WIDTH):
        goal = task.goal[min(first + lane, len(task.goal) - 1)]
        if goal != 0:
            space[SEED, abs(goal) - 1, lane] = np.sign(goal)


@apart
def _leave(network: Scaled, space: SingleTables, bound: Lanes, averaged: int, first: int, found: Found) -> None:
    """A cut only stands in for its owner's upper line, so its multiplier is first given back to λ."""
    lam, cuts, losses = space[LAM][network.inputs :], network.neurons + network.forms, space[GRADIENT]
    for row in range(cuts, len(found.mu)):
        owner = network.owners[row - cuts]
        store(lam, owner, load(lam, owner) - load(space[MU], row))
    for row in range(len(found.loss)):
        pull = lanes.positive_part(0.0 - load(lam, row)) + 1e-3 * abs(load(lam, row))
        store(losses, row, pull * load(space[INTERCEPT], row) + 1e-30 * load(space[OPEN], row))
    for variable in range(len(found.values) if averaged else 0):
        store(space[VALUE], variable, load(space[VALUE_SUM], variable) * (1 / averaged))
    store(space[RATE], 0, bound)
    for lane in range(min(lanes.WIDTH, len(found.bound) - first)):
        found.bound[first + lane] = space[RATE, 0, lane]
    _put(space[PARAMETER], found.parameters, first)
    _put(space[MU], found.mu, first)
    _put(space[LAM], found.lam, first)
    _put(losses, found.loss, first)
    _put(space[VALUE], found.values, first)


@compiled
def _put(table: SingleTable, target: SingleTable, first: int) -> None:
    count = min(lanes.WIDTH, target.shape[1] - first)
    for row in range(len(target)):
        own = target[row, first:]
        for lane in range(count):
            own[lane] = table[row, lane]


KERNEL = Kernel(ascend_batch)
