"""Shrinks a `System` to the neurons that are still unstable: dead ones go, and linear ones are substituted."""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.backward import CONSTANT, PAID, VISITS, WORK, Backward, add_row, begin, descend
from nnverify.bounds.neurons import is_unstable, linearise, set_line, varies
from nnverify.bounds.relaxation import row_slack
from nnverify.bounds.system import FACTOR, PRODUCT, RELU, UNUSED, System, find_repeats
from nnverify.bounds.tighten import extent
from nnverify.native import lanes
from nnverify.native.arrays import Columns, ColumnTable, Flags, FlagTable, IndexTable, Indices, Table, Vector
from nnverify.native.marks import compiled

LEVELS = 24
_SPARE_ENTRIES = 4096
_GONE, _FIXED, _LIVE = 0, 1, 2  # the fates of a variable
_FILL_IN = 1.3  # how many more entries a system may have for having fewer rows


class Systems(NamedTuple):
    """A stack: level 0 is the whole network, and each level is shrunk from the one below. See `System`."""

    inputs: int
    forms: int
    gamma: float
    sizes: Indices
    starts: ColumnTable
    columns: Columns
    weights: Vector
    bias: Table
    slack: Table
    layer: IndexTable
    kind: IndexTable
    exponent: Vector
    repeats: FlagTable
    origin: IndexTable
    fates: Indices
    kept: Indices  # after a shrink, the old number of each new variable
    renumbered: Indices  # and the reverse

    @staticmethod
    def allocate(whole: System) -> "Systems":
        entries, shape = len(whole.weights), (LEVELS, whole.size)
        capacity = 5 * entries + LEVELS * _SPARE_ENTRIES
        stack = Systems(
            inputs=whole.inputs,
            forms=whole.size - whole.first_form,
            gamma=whole.gamma,
            sizes=np.full(LEVELS, whole.size),
            starts=np.zeros((LEVELS, whole.size + 1), np.uint32),
            columns=np.zeros(capacity, np.uint32),
            weights=np.zeros(capacity),
            bias=np.zeros(shape),
            slack=np.zeros(shape),
            layer=np.zeros(shape, np.int64),
            kind=np.zeros(shape, np.int64),
            exponent=whole.exponent,
            repeats=np.zeros(shape, bool),
            origin=np.zeros(shape, np.int64),
            fates=np.zeros(whole.size, np.int64),
            kept=np.zeros(whole.size, np.int64),
            renumbered=np.zeros(whole.size, np.int64),
        )
        stack.columns[:entries], stack.weights[:entries] = whole.columns, whole.weights
        stack.starts[0], stack.bias[0], stack.layer[0] = whole.starts, whole.bias, whole.layer
        stack.kind[0], stack.origin[0] = whole.kind, whole.origin
        return stack


@compiled
def system_at(stack: Systems, level: int) -> System:
    size = stack.sizes[level]
    return System(
        stack.inputs,
        size - stack.forms,
        size,
        stack.gamma,
        stack.starts[level],
        stack.columns,
        stack.weights,
        stack.bias[level],
        stack.slack[level],
        stack.layer[level],
        stack.kind[level],
        stack.exponent,
        stack.repeats[level],
        stack.origin[level],
    )


@compiled
def shrink(stack: Systems, level: int, state: Backward, lower: Vector, upper: Vector, open_forms: Flags) -> bool:
    """Build the next level, valid wherever the bounds hold. False if there is no room for it.

    It follows `tighten`, and overwrites the relaxations in `state`.
    """
    if level + 1 == LEVELS:
        return False
    old = system_at(stack, level)
    live_entries = _find_fates(old, lower, upper, stack.fates)
    # Substitution fills rows in. Where that costs more than it saves, only dead and fixed neurons go.
    for substitute in (True, False):
        if _build(stack, level, state, lower, upper, open_forms, substitute, int(_FILL_IN * live_entries) + old.size):
            return True
    return False


@compiled
def _find_fates(system: System, lower: Vector, upper: Vector, fates: Indices) -> int:
    """A variable is fixed if it reads none that varies on the box. Returns how many entries join live variables."""
    live_entries = 0
    for variable in range(system.inputs):
        fates[variable] = _FIXED if lower[variable] == upper[variable] else _LIVE
    for row in range(system.inputs, system.size):
        is_neuron, own = row < system.first_form, 0
        if is_neuron and ((system.kind[row] == RELU and upper[row] <= 0) or system.layer[row] == UNUSED):
            fates[row] = _GONE
            continue
        for entry in range(system.starts[row], system.starts[row + 1]):
            own += fates[system.columns[entry]] == _LIVE
        fates[row] = _FIXED if is_neuron and own == 0 and not varies(system, lower, upper, row) else _LIVE
        if system.kind[row] == PRODUCT:
            fates[row] = fates[row - 1] = max(fates[row], fates[row - 1])
        live_entries += own
    return live_entries


@compiled
def _build(
    stack: Systems,
    level: int,
    state: Backward,
    lower: Vector,
    upper: Vector,
    open_forms: Flags,
    substitute: bool,
    most_entries: int,
) -> bool:
    old, size = system_at(stack, level), 0
    for variable in range(old.size):
        fate, is_neuron = stack.fates[variable], old.inputs <= variable < old.first_form
        is_merged = substitute and is_neuron and fate == _LIVE and not is_unstable(old, lower, upper, variable)
        stack.renumbered[variable] = -1 if is_merged or (is_neuron and fate != _LIVE) else size
        if stack.renumbered[variable] >= 0:
            stack.kept[size] = variable
            size += 1
        # A pass with these lines goes through the merged neurons and stops at the others.
        set_line(state, variable, 0.0, 0.0, 0.0, old.gamma)
        if is_merged:
            linearise(old, state, lower, upper, variable)
        elif is_neuron and fate == _FIXED and old.kind[variable] != FACTOR:
            set_line(state, variable, 0.0, state.least[variable], state.most[variable], old.gamma)
    stack.sizes[level + 1] = size
    new, first_entry = system_at(stack, level + 1), int(old.starts[old.size])
    limit = min(first_entry + most_entries, len(stack.weights))
    for variable in range(size):
        kept = stack.kept[variable]
        new.origin[variable], new.layer[variable], new.kind[variable] = (
            old.origin[kept],
            old.layer[kept],
            old.kind[kept],
        )
    for variable in range(new.inputs + 1):
        new.starts[variable] = first_entry
    for first in range(new.inputs, size, lanes.WIDTH):
        count = min(lanes.WIDTH, size - first)
        begin(old, state)
        for lane in range(count):
            row = stack.kept[first + lane]
            if row < old.first_form or open_forms[row - old.first_form]:
                add_row(old, state, row, lanes.only(lane, 1.0))
        descend(old, state, min(stack.kept[first + count - 1], old.first_form))
        for lane in range(count):
            if not _write_row(old, new, stack.renumbered, state, lane, first + lane, limit):
                return False
    find_repeats(new)
    _mark_unused(new, stack.renumbered)
    return True


@compiled
def _write_row(old: System, new: System, renumbered: Indices, state: Backward, lane: int, row: int, limit: int) -> bool:
    entry, bias, error = int(new.starts[row]), state.totals[CONSTANT, lane], state.totals[PAID, lane]
    size = abs(bias)
    for position in range(old.inputs + state.counts[VISITS]):
        source = position if position < old.inputs else state.visited[position - old.inputs]
        weight = state.multipliers[source, lane]
        if weight == 0 or old.kind[source] == FACTOR:
            continue
        if renumbered[source] < 0:
            error += abs(weight) * state.gap[source]
            continue
        size += abs(weight) * extent(state, source)
        if source < old.inputs and state.least[source] == state.most[source]:
            bias += weight * state.least[source]
        elif entry == limit:
            return False
        else:
            new.columns[entry], new.weights[entry] = renumbered[source], weight
            entry += 1
    state.counts[WORK] += 2 * state.counts[VISITS]
    new.starts[row + 1], new.bias[row], new.slack[row] = entry, bias, row_slack(error, size, new.gamma)
    return True


@compiled
def _mark_unused(system: System, is_read: Indices) -> None:
    """Substitution can cancel a neuron out, as when one side of a maximum has won."""
    for variable in range(system.size):
        is_read[variable] = variable >= system.first_form
    for row in range(system.size - 1, system.inputs - 1, -1):
        if is_read[row]:
            if system.kind[row] == PRODUCT:
                is_read[row - 1] = 1
            for entry in range(system.starts[row], system.starts[row + 1]):
                is_read[system.columns[entry]] = 1
        else:
            system.layer[row] = UNUSED
