"""Reluplex's core: a bounded-variable simplex tableau whose ReLU pairs may be violated for a while.

It works in floating point on the scaled program. Its conflicts are multipliers for `Program.refutes` to confirm.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnverify.ir.interval import Interval
from nnverify.ir.matrix import dense
from nnverify.native.arrays import Indices, Table, Vector
from nnverify.native.kernel import Kernel
from nnverify.native.marks import compiled
from nnverify.native.rows import add_multiple, exchange
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.program import Program

SOLUTION, CONFLICT, SPLIT, REPAIRED, STALLED = range(5)
_OUTCOME, _NEURON, _PIVOT_ROW, _PIVOTS = range(4)  # entries of `_State.notes`

# Every variable and row is scaled to about 1, so these are relative. They steer the search and decide nothing.
_FEASIBLE, _SMALLEST_PIVOT, _DRIFT = 1e-9, 1e-7, 1e-7
_PIVOTS_PER_ROW = 20
_MOST_REPAIRS = 2**31


class _State(NamedTuple):
    """The variables are the program's, then one for each row's value. basic = table·nonbasic."""

    table: Table
    basic: Indices
    nonbasic: Indices
    values: Vector
    lower: Vector
    upper: Vector
    signs: Vector  # of each basic variable: 1 above its bounds, -1 below, else 0
    cost: Vector  # signs·table: how the total violation moves with each nonbasic variable
    first_h: int
    first_g: int
    order: Indices  # in which ReLUs are repaired
    repairs: Indices
    preference: Vector  # for moving each variable
    notes: Indices


class Tableau:
    def __init__(self, encoding: Encoding, threshold: int, one_by_one: bool, tell: Callable[[str], None]) -> None:
        """`threshold` repairs of a ReLU lead to a split. `one_by_one` returns after each repair."""
        self.program: Program = encoding.build()
        scaled, self._row_factors = self.program.scaled()
        matrix = dense(scaled.matrix)
        (rows, self._columns), neurons = matrix.shape, encoding.neurons
        self._equations = np.hstack([matrix, -np.eye(rows)])
        lower, upper = np.hstack([scaled.bounds, scaled.rows])
        self._state = _State(
            table=np.zeros(matrix.shape),
            basic=np.zeros(rows, np.int64),
            nonbasic=np.zeros(self._columns, np.int64),
            values=np.zeros(len(lower)),
            lower=lower,
            upper=upper,
            signs=np.zeros(rows),
            cost=np.zeros(self._columns),
            first_h=encoding.h.start,
            first_g=encoding.g.start,
            order=np.arange(neurons),
            repairs=np.zeros(neurons, np.int64),
            preference=np.ones(len(lower)),
            notes=np.zeros(4, np.int64),
        )
        self._restart()
        KERNEL.prepare(tell)
        self._run = KERNEL.bind(self._state, min(threshold, _MOST_REPAIRS), int(one_by_one))

    @property
    def point(self) -> Vector:
        return self.program.from_unit(self._state.values[: self._columns])

    @property
    def pivots(self) -> int:
        return int(self._state.notes[_PIVOTS])

    def restrict(self, bounds: Interval, order: Indices) -> None:
        """Start on a new subproblem, from the present basis."""
        state = self._state
        state.lower[: self._columns], state.upper[: self._columns] = self.program.to_unit(np.array(bounds))
        state.order[:], state.repairs[:] = order, 0
        # The ReLUs whose variables move are those that get violated, and in the end split. So move the best first.
        h, g = state.first_h + order, state.first_g + order
        is_open = (state.upper[h] > 0) & (state.upper[g] > 0)
        state.preference[h] = state.preference[g] = 1 / np.where(is_open, is_open.cumsum(), 1)

    def solve(self) -> tuple[int, int]:
        """The outcome, and the ReLU that it is about."""
        if not np.abs(self._equations @ self._state.values).max() < _DRIFT:
            self._refactorise()
        self._run()
        return int(self._state.notes[_OUTCOME]), int(self._state.notes[_NEURON])

    def farkas_row(self) -> Vector:
        """After a conflict: the multipliers of the program's rows."""
        return self._multipliers(self._state.signs)

    def pivot_row(self) -> Vector:
        """The multipliers that give the row of the latest pivot."""
        return self._multipliers(1.0 * (np.arange(len(self._state.basic)) == self._state.notes[_PIVOT_ROW]))

    def _multipliers(self, weights: Vector) -> Vector:
        coefficients = np.zeros(len(self._state.values))
        coefficients[self._state.nonbasic], coefficients[self._state.basic] = weights @ self._state.table, -weights
        return coefficients[self._columns :] * self._row_factors

    def _refactorise(self) -> None:
        """Rebuild the table for the present basis from the original equations, which have no round-off."""
        state = self._state
        try:
            state.table[:] = -np.linalg.solve(self._equations[:, state.basic], self._equations[:, state.nonbasic])
        except np.linalg.LinAlgError:
            state.table[:] = np.nan
        state.values[state.basic] = state.table @ state.values[state.nonbasic]
        if not np.abs(self._equations @ state.values).max() < _DRIFT:
            self._restart()

    def _restart(self) -> None:
        state = self._state
        state.table[:], state.values[:] = self._equations[:, : self._columns], 0.0
        state.nonbasic[:], state.basic[:] = np.split(np.arange(len(state.values)), [self._columns])


@compiled
def run_reluplex(state: _State, threshold: int, one_by_one: int) -> None:
    for column, variable in enumerate(state.nonbasic):
        _update(state, column, min(max(state.values[variable], state.lower[variable]), state.upper[variable]))
    state.notes[_OUTCOME] = STALLED
    for _ in range(_PIVOTS_PER_ROW * len(state.basic) * (1 + threshold)):
        if _is_out_of_bounds(state):
            if not _reduce_violation(state):
                state.notes[_OUTCOME] = CONFLICT
                return
            continue
        neuron = state.notes[_NEURON] = _violated_relu(state)
        if neuron < 0 or state.repairs[neuron] >= threshold:
            state.notes[_OUTCOME] = SOLUTION if neuron < 0 else SPLIT
            return
        state.repairs[neuron] += 1
        _repair(state, neuron)
        if one_by_one:
            state.notes[_OUTCOME] = REPAIRED
            return


@compiled
def _is_out_of_bounds(state: _State) -> bool:
    """Also prices the nonbasic variables."""
    found = False
    for column in range(len(state.cost)):
        state.cost[column] = 0.0
    for row, variable in enumerate(state.basic):
        value = state.values[variable]
        state.signs[row] = 1.0 * (value > state.upper[variable] + _FEASIBLE) - (
            value < state.lower[variable] - _FEASIBLE
        )
        if state.signs[row] != 0:
            found = True
            add_multiple(state.cost, state.signs[row], state.table[row])
    return found


@compiled
def _reduce_violation(state: _State) -> bool:
    """One simplex step on the total violation. False if no variable has room to reduce it."""
    column, best = -1, 0.0
    for other, variable in enumerate(state.nonbasic):
        rate = abs(state.cost[other])
        room = abs(_far_end(state, variable, -state.cost[other]) - state.values[variable])
        merit = rate * min(room, 1.0) * state.preference[variable]
        if rate > _SMALLEST_PIVOT and room > _FEASIBLE / 10 and merit > best:
            column, best = other, merit
    if column < 0:
        return False
    entering, direction = state.nonbasic[column], -math.copysign(1.0, state.cost[column])
    step, leaving, steepest = abs(_far_end(state, entering, direction) - state.values[entering]), -1, 0.0
    for row, variable in enumerate(state.basic):
        rate = direction * state.table[row, column]
        if abs(rate) > _SMALLEST_PIVOT and state.signs[row] * rate <= 0:
            # A variable stops the step where it enters its bounds, or else where it would leave them.
            end = _far_end(state, variable, rate if state.signs[row] == 0 else -rate)
            reach = max((end - state.values[variable]) / rate, 0.0)
            if reach < step - _FEASIBLE / abs(rate) or (reach <= step and abs(rate) > steepest):
                step, leaving, steepest = reach, row, abs(rate)
    if step == math.inf:
        return False
    _update(state, column, state.values[entering] + direction * step)
    if leaving >= 0:
        _pivot(state, leaving, column)
    return True


@compiled
def _far_end(state: _State, variable: int, direction: float) -> float:
    return state.upper[variable] if direction > 0 else state.lower[variable]


@compiled
def _violated_relu(state: _State) -> int:
    """The first whose h and g are both above 0, so that h is not max(z, 0). -1 if there is none."""
    for neuron in state.order:
        if min(state.values[state.first_h + neuron], state.values[state.first_g + neuron]) > 10 * _FEASIBLE:
            return neuron
    return -1


@compiled
def _repair(state: _State, neuron: int) -> None:
    """Set the smaller of h and g to 0, first pivoting it out of the basis. Other bounds may break."""
    h, g = state.first_h + neuron, state.first_g + neuron
    variable = h if state.values[h] < state.values[g] else g
    for row in range(len(state.basic)):
        if state.basic[row] == variable:
            column, best = -1, _SMALLEST_PIVOT
            for other, partner in enumerate(state.nonbasic):
                merit = abs(state.table[row, other]) * min(state.upper[partner] - state.lower[partner], 1.0)
                if merit > best:
                    column, best = other, merit
            if column >= 0:
                _pivot(state, row, column)
    for column in range(len(state.nonbasic)):
        if state.nonbasic[column] == variable:
            _update(state, column, 0.0)


@compiled
def _update(state: _State, column: int, value: float) -> None:
    change = value - state.values[state.nonbasic[column]]
    state.values[state.nonbasic[column]] = value
    for row in range(len(state.basic) if change != 0 else 0):
        state.values[state.basic[row]] += change * state.table[row, column]


@compiled
def _pivot(state: _State, row: int, column: int) -> None:
    exchange(state.table, len(state.basic), row, column)
    state.basic[row], state.nonbasic[column] = state.nonbasic[column], state.basic[row]
    state.notes[_PIVOT_ROW] = row
    state.notes[_PIVOTS] += 1


KERNEL = Kernel(run_reluplex)
