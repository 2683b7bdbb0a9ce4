"""The depth-first search that runs thousands of subproblems without returning to Python."""

import math

from nnverify.bounds import journal
from nnverify.bounds.backward import PAID, WORK
from nnverify.bounds.clause import bound_clause
from nnverify.bounds.neurons import is_unstable
from nnverify.bounds.shrink import shrink, system_at
from nnverify.bounds.system import UNUSED, RowErrors, System, find_repeats
from nnverify.bounds.tighten import INTERVALS, tighten
from nnverify.engines.input_bab.branch import BY_WIDTH, choose_axis, share_loss
from nnverify.engines.input_bab.formula import close_refuted, fold_boxes, fold_margins
from nnverify.engines.input_bab.probe import probe
from nnverify.engines.input_bab.workspace import (
    AGE,
    BOUND,
    CASE,
    COUNT,
    FINDER,
    GOAL,
    HOPELESS,
    LEVEL,
    MAX_DEPTH,
    MISSES,
    NODES,
    NOTES,
    PLAIN,
    SHRINK_AT,
    STATUS,
    SUSPECT,
    TIED,
    Pile,
    Rules,
    Workspace,
)
from nnverify.ir import steps
from nnverify.ir.query import CLAUSE, Conditions
from nnverify.native.arrays import Vector
from nnverify.native.marks import compiled
from nnverify.native.rows import copy

_SHRINK_RATIO = 0.7  # of unstable neurons, between one system and the next
_MOSTLY = 0.75
_SLIVER = 2.0**-30  # of an input: too narrow to be worth searching for a witness
_MAX_MISSES = 48
_MAX_LINEAR_MISSES = 6  # splitting a linear piece only yields other candidates
_UNBOUNDED_MISS, _UNDEFINED_MISS = 0.5, 8.0  # what a box without bounds counts for, and one whose probes have no value
_NODE_WORK = 500


@compiled
def explore(errors: RowErrors, conditions: Conditions, space: Workspace, rules: Rules) -> None:
    """Work on the pool, top first, until it is empty, the budget is spent or a candidate is found.

    What is still open is then in the pool, the subproblem that gave the candidate included.
    """
    pool, path, is_done = space.pool, space.path, False
    space.backward.counts[WORK] = pool.counts[NODES] = 0
    find_repeats(system_at(space.systems, 0))
    while not is_done and path.counts[COUNT] + pool.counts[COUNT] > 0:
        if path.counts[COUNT] == 0:
            _enter(space)
        has_candidate = _visit(errors, conditions, space, rules)
        pool.counts[NODES] += 1
        pool.counts[FINDER] = pool.counts[COUNT] if has_candidate else -1
        space.backward.counts[WORK] += _NODE_WORK
        is_crowded = pool.counts[COUNT] + MAX_DEPTH + 2 >= len(pool.notes) or path.counts[COUNT] == MAX_DEPTH
        is_crowded |= journal.is_full(space.backward.journal)
        is_done = has_candidate or is_crowded or space.backward.counts[WORK] >= rules.budget
    while path.counts[COUNT] > 0:
        _leave(space, True)


@compiled
def _visit(errors: RowErrors, conditions: Conditions, space: Workspace, rules: Rules) -> bool:
    """Bound the subproblem on top of the path, then prune or split it. True if it gave a candidate instead."""
    top = space.path.counts[COUNT] - 1
    notes, lower, upper = space.path.notes[top], space.path.lower[top], space.path.upper[top]
    case, closed, findings, log = int(notes[CASE]), space.closed[top], space.findings, space.backward.journal

    log.counts[journal.GOAL] = int(notes[GOAL])
    system = _tighten(errors, conditions, space, rules, top)
    if not _bound_formula(system, conditions, space, top):
        journal.add_step(log, steps.END, 0, 0.0)
        space.path.counts[COUNT] -= 1
        return False
    clause = space.deciding[0]
    notes[BOUND], notes[GOAL] = findings.margin[0], log.counts[journal.GOAL]
    copy(findings.lower[0], lower, system.inputs)
    copy(findings.upper[0], upper, system.inputs)

    copy(findings.point[clause], space.candidate, system.inputs)
    margin = probe(
        system, space.backward, lower, upper, conditions, case, closed, clause,
        space.candidate, space.margins, space.deciding,
    )  # fmt: skip
    unstable, noise = _count_unstable(system, lower, upper), 2 * findings.paid[clause]
    if notes[AGE] > 0 and _slack_is_stale(notes, margin, noise):
        _leave(space, False)
        return False
    # The loss says nothing of a neuron that has no bounds.
    axis = choose_axis(rules.axis if noise < math.inf else BY_WIDTH, lower, upper, findings.scores[clause])
    can_split = axis >= 0 and not (rules.is_lost and upper[axis] - lower[axis] < _SLIVER * abs(upper[axis]))
    if _needs_replay(notes, rules, margin, noise, can_split, unstable):
        return True
    if unstable <= notes[SHRINK_AT] and findings.paid[clause] < math.inf:
        notes[SHRINK_AT] = math.ceil(_SHRINK_RATIO * unstable) - 1
        _shrink_system(system, conditions, space, top)
    _split(space, top, axis)
    return False


@compiled
def _tighten(errors: RowErrors, conditions: Conditions, space: Workspace, rules: Rules, top: int) -> System:
    """Where the box fixes most inputs, most neurons are constants, and they go before any backward pass."""
    notes, lower, upper = space.path.notes[top], space.path.lower[top], space.path.upper[top]
    system, methods = system_at(space.systems, int(notes[LEVEL])), rules.methods | INTERVALS * (notes[AGE] == 0)
    fixed = 0
    for i in range(system.inputs):
        fixed += lower[i] == upper[i]
    if methods & INTERVALS and system.inputs > fixed > _MOSTLY * system.inputs:
        tighten(system, errors, methods & INTERVALS, space.backward, lower, upper)
        if space.backward.underflow[0] < math.inf:
            _shrink_system(system, conditions, space, top)
            system, methods = system_at(space.systems, int(notes[LEVEL])), rules.methods
    tighten(system, errors, methods, space.backward, lower, upper)
    return system


@compiled
def _bound_formula(system: System, conditions: Conditions, space: Workspace, top: int) -> bool:
    """False if the formula has no solution in the box."""
    case, closed, findings = int(space.path.notes[top, CASE]), space.closed[top], space.findings
    state, lower, upper = space.backward, space.path.lower[top], space.path.upper[top]
    first = conditions.case_starts[case]
    journal.add_step(state.journal, steps.BOUND, 0, 0.0)
    for node in range(conditions.case_starts[case + 1] - first):
        findings.margin[node] = math.inf
        if conditions.kinds[first + node] == CLAUSE and not closed[node]:
            start, end = conditions.atom_starts[first + node], conditions.atom_starts[first + node + 1]
            forms, limits = conditions.forms[start:end], conditions.limits[start:end]
            box = findings.lower[node], findings.upper[node]
            label = max(node, 1)  # where a proof is kept, the clauses follow one disjunction, or one is the root
            findings.margin[node] = bound_clause(system, state, lower, upper, forms, limits, label, *box)
            if findings.margin[node] <= 0:
                copy(state.bundle.point, findings.point[node], system.inputs)
                findings.paid[node] = state.totals[PAID, 0]
                share_loss(system, state, lower, upper, findings.scores[node])
    fold_margins(conditions, case, findings.margin, space.deciding)
    close_refuted(conditions, case, findings.margin, closed)
    return not closed[0] and fold_boxes(conditions, case, closed, findings)


@compiled
def _slack_is_stale(notes: Vector, margin: float, noise: float) -> bool:
    """Slack computed for a larger box may be what blocks the proof."""
    return not noise < math.inf or 0 < margin <= noise or (notes[AGE] >= 8 and 0 < margin <= 4 * noise)


@compiled
def _needs_replay(notes: Vector, rules: Rules, margin: float, noise: float, can_split: bool, unstable: int) -> bool:
    """Whether splitting cannot refute the best probe, whose margin is given. If so, the status says what it may be."""
    if not noise < math.inf:  # the box may hold a pole, or overflow
        notes[MISSES] += _UNBOUNDED_MISS if margin < math.inf else _UNDEFINED_MISS
        can_split, noise = can_split and not rules.is_lost and notes[MISSES] <= _MAX_MISSES, 0.0
    if can_split and (notes[STATUS] != PLAIN or margin > noise):
        return False
    notes[MISSES] += 1
    is_hopeless = not can_split or notes[MISSES] > (_MAX_MISSES if unstable else _MAX_LINEAR_MISSES)
    notes[STATUS] = HOPELESS if is_hopeless else SUSPECT if margin < -noise else TIED
    return True


@compiled
def _count_unstable(system: System, lower: Vector, upper: Vector) -> int:
    count = 0
    for neuron in range(system.inputs, system.first_form):
        count += system.layer[neuron] != UNUSED and is_unstable(system, lower, upper, neuron)
    return count


@compiled
def _shrink_system(system: System, conditions: Conditions, space: Workspace, top: int) -> None:
    notes, lower, upper = space.path.notes[top], space.path.lower[top], space.path.upper[top]
    case, level = int(notes[CASE]), int(notes[LEVEL])
    first = conditions.case_starts[case]
    for form in range(len(space.open_forms)):
        space.open_forms[form] = False
    for node in range(first, conditions.case_starts[case + 1]):
        for atom in range(conditions.atom_starts[node], conditions.atom_starts[node + 1]):
            space.open_forms[conditions.forms[atom]] |= not space.closed[top, node - first]
    if shrink(space.systems, level, space.backward, lower, upper, space.open_forms):
        _copy_subproblem(space.path, top, space.parted, level, system.size)
        notes[LEVEL] += 1
        for variable in range(space.systems.sizes[level + 1]):
            lower[variable], upper[variable] = (
                lower[space.systems.kept[variable]],
                upper[space.systems.kept[variable]],
            )


@compiled
def _split(space: Workspace, top: int, axis: int) -> None:
    """Halve the box. The half with the best probe goes on top."""
    path = space.path
    path.notes[top, AGE] += 1
    path.notes[top, STATUS] = PLAIN
    _copy_subproblem(path, top, path, top + 1, space.systems.sizes[int(path.notes[top, LEVEL])])
    for node in range(space.closed.shape[1]):
        space.closed[top + 1, node] = space.closed[top, node]
    middle = path.lower[top, axis] / 2 + path.upper[top, axis] / 2
    left, right = (top + 1, top) if space.candidate[axis] < middle else (top, top + 1)
    path.upper[left, axis] = path.lower[right, axis] = middle
    path.counts[COUNT] += 1
    journal.add_step(space.backward.journal, steps.SPLIT, axis, middle)
    path.notes[left, GOAL] = space.backward.journal.counts[journal.GOAL]
    path.notes[right, GOAL] = path.notes[left, GOAL] + 1


@compiled
def _enter(space: Workspace) -> None:
    """Start the path with the top of the pool."""
    space.pool.counts[COUNT] -= 1
    _copy_subproblem(space.pool, space.pool.counts[COUNT], space.path, 0, space.systems.sizes[0])
    notes = space.path.notes[0]
    notes[LEVEL], notes[AGE], notes[SHRINK_AT] = 0.0, 0.0, _SHRINK_RATIO * space.systems.sizes[0]
    for node in range(space.closed.shape[1]):
        space.closed[0, node] = False
    space.path.counts[COUNT] = 1


@compiled
def _leave(space: Workspace, keep_bounds: bool) -> None:
    """Move the top of the path to the pool, with its box and, if wanted, its latest bound on every neuron."""
    path, pool, systems = space.path, space.pool, space.systems
    path.counts[COUNT] -= 1
    top, slot = path.counts[COUNT], pool.counts[COUNT]
    pool.counts[COUNT] += 1
    for variable in range(systems.sizes[0]):
        pool.lower[slot, variable], pool.upper[slot, variable] = -math.inf, math.inf
    last = int(path.notes[top, LEVEL])
    for level in range(last + 1 if keep_bounds else 0):
        pile, row = (path, top) if level == last else (space.parted, level)
        for variable in range(systems.sizes[level]):
            origin = systems.origin[level, variable]
            pool.lower[slot, origin], pool.upper[slot, origin] = (pile.lower[row, variable], pile.upper[row, variable])
    _copy_subproblem(path, top, pool, slot, systems.inputs)


@compiled
def _copy_subproblem(source: Pile, row: int, target: Pile, slot: int, variables: int) -> None:
    copy(source.notes[row], target.notes[slot], NOTES)
    copy(source.lower[row], target.lower[slot], variables)
    copy(source.upper[row], target.upper[slot], variables)
