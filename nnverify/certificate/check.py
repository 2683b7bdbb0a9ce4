"""Follows a proof from each case down to its leaves. It searches for nothing, and believes nothing that it reads.

The children of a step cover its goal by construction, and a goal is dropped only once it is seen to be empty.
Goals that need a pass through the network wait until there are enough of them to share it.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nnverify.certificate.arithmetic import Enclosure, Relaxation, System, clipped, rational
from nnverify.certificate.statement import Clause, Statement
from nnverify.ir.formula import double_above
from nnverify.ir.steps import ANY_CLAUSE, BOUND, CHILDREN, CHOOSE, DEFINE, EXACT, NARROW, SPLIT, Steps, ranges_from
from nnverify.native.arrays import Floats, Indices

_BATCH_ENTRIES, _MOST_BATCH_ENTRIES = 2**18, 2**22
_MOST_QUEUES = 16
# A few bytes of steps can ask for any amount of memory. No proof of ours comes near these limits.
_MOST_RANGES = 2**28  # of all open goals together, at 16 bytes each
_MOST_DEFINITIONS, _MOST_GROWTH = 8, 32  # on one path: steps, and the factor by which they multiply the variables


class RejectedError(Exception):
    """The steps do not prove the statement."""


class Goal(NamedTuple):
    """To show: no input of the case gives the variables values in these ranges, and meets one of these clauses."""

    step: int
    case: int
    clauses: int  # as bits; with none, there is nothing to show
    system: System
    ranges: Floats
    wider: Floats  # the ranges of an ancestor, which are good enough to bound rounding errors


def _require(condition: Any, step: Any, cause: str) -> None:
    """Of one step, or of several."""
    if not np.all(condition):
        raise RejectedError(f"step {np.broadcast_to(step, np.shape(condition)).flat[np.argmin(condition)]}: {cause}")


class Checker:
    def __init__(self, statement: Statement, steps: Steps) -> None:
        self._statement, self._steps, children = statement, steps, CHILDREN[steps.kinds]
        if len(statement.cases) + children.sum() != len(children):
            raise RejectedError("its steps do not form one whole tree for each box of the property")
        # Steps come level by level, so every step but a case's own has one parent.
        self._first_child = (len(statement.cases) + children.cumsum() - children).tolist()
        self._first_row = steps.row_counts.cumsum() - steps.row_counts
        self._first_value = steps.lengths.cumsum() - steps.lengths

    def run(self, threads: int = 1) -> None:
        roots, rules = self._roots(), {NARROW: self._narrow, BOUND: self._bound}
        kinds, rows = self._steps.kinds.tolist(), self._steps.row_counts.tolist()
        goals: list[Goal] = []
        waiting: dict[tuple[int, System], list[Goal]] = {}
        with ThreadPoolExecutor(threads, initializer=np.seterr, initargs=("ignore",)) as pool:
            while (goal := goals.pop() if goals else next(roots, None)) or waiting:
                if goal is None:
                    key = max(waiting, key=lambda key: len(waiting[key]))
                elif not goal.clauses:
                    continue
                elif len(goals) * (size := goal.system.size) > _MOST_RANGES:
                    raise RejectedError(f"step {goal.step}: its open goals would take over {_MOST_RANGES >> 26} GiB")
                elif (key := (kinds[goal.step], goal.system))[0] not in rules:
                    goals += self._children(goal, kinds[goal.step])
                    continue
                else:
                    (queue := waiting.setdefault(key, [])).append(goal)
                    width = min(max(32, _BATCH_ENTRIES // size), _MOST_BATCH_ENTRIES // (size * rows[goal.step] + 1))
                    if len(waiting) > _MOST_QUEUES:
                        key = next(iter(waiting))
                    elif len(queue) < threads * width:
                        continue
                batch = waiting.pop(key)
                goals += chain(*pool.map(rules[key[0]], [batch[k::threads] for k in range(min(threads, len(batch)))]))

    def _roots(self) -> Iterator[Goal]:
        system = self._statement.system
        for case, (box, clauses) in enumerate(self._statement.cases):
            ranges = self._statement.ranges.copy()
            ranges[:, system.spans[0]] = box.lower, box.upper
            yield Goal(case, case, (1 << len(clauses)) - 1, system, ranges, ranges)

    def _child(self, goal: Goal, clauses: int, ranges: Floats, number: int = 0) -> Goal:
        return Goal(self._first_child[goal.step] + number, goal.case, clauses, goal.system, ranges, goal.wider)

    def _children(self, goal: Goal, kind: int) -> list[Goal]:
        step, _, clauses, system, ranges, _ = goal
        subject, point = int(self._steps.subjects[step]), self._steps.points[step]
        if kind == SPLIT:
            if subject >= system.size:
                raise RejectedError(f"step {step}: it names a variable that does not exist")
            (lower, upper), below, above = ranges[:, subject], ranges.copy(), ranges.copy()
            below[1, subject], above[0, subject] = min(upper, point), max(lower, point)
            first = self._child(goal, clauses if lower <= point else 0, below)
            return [self._child(goal, clauses if point <= upper else 0, above, 1), first]
        if kind == CHOOSE:
            _, chosen = self._assumed(goal, subject + 1)
            return [self._child(goal, clauses & ~chosen, ranges, 1), self._child(goal, clauses & chosen, ranges)]
        if kind == DEFINE:
            return [self._define(goal)]
        _require(kind == EXACT, step, "the proof ends while a counterexample is still possible")
        return [self._exact(goal)]

    def _rows(self, goals: list[Goal]) -> tuple[Indices, Indices, Indices, Indices, Floats]:
        """For each row of their steps, its goal and its label. For each entry, its row, variable and value."""
        steps, own = self._steps, np.array([goal.step for goal in goals])
        rows = ranges_from(self._first_row[own], steps.row_counts[own])
        owners, lengths = np.repeat(np.arange(len(own)), steps.row_counts[own]), steps.lengths[rows]
        row_of = np.repeat(np.arange(len(rows)), lengths)
        variables = steps.indices[ranges_from(steps.supports[rows], lengths)]
        _require(variables < goals[0].system.size, own[owners][row_of], "it names a variable that does not exist")
        values = steps.values[ranges_from(self._first_value[rows], lengths)]
        return owners, steps.labels[rows], row_of, variables, values

    def _define(self, goal: Goal) -> Goal:
        stated, count = self._statement.system, int(self._steps.row_counts[goal.step])
        is_small = len(goal.system.relus) - len(stated.relus) < _MOST_DEFINITIONS
        _require(is_small and goal.system.size + count <= _MOST_GROWTH * stated.size, goal.step, "it defines too much")
        system, ranges = goal.system.extended(goal.ranges, count, *self._rows([goal])[2:])
        _require(np.isfinite(ranges).all(), goal.step, "a defined variable overflows")
        return self._child(goal, goal.clauses, ranges)._replace(system=system, wider=ranges)

    def _narrow(self, goals: list[Goal]) -> list[Goal]:
        """Each new end must follow from the new ranges of the nodes before it, so by induction all hold."""
        system, old, steps = goals[0].system, np.array([g.ranges for g in goals]), np.array([g.step for g in goals])
        (owners, labels, row_of, variables, values), new = self._rows(goals), old.copy()
        _require(variables >= system.spans[0].stop, steps[owners[row_of]], "it narrows an input")
        new[owners[row_of], labels[row_of] & 1, variables] = values
        enclosure, signs = Enclosure(system, new), np.array([[1.0], [-1.0]])
        relaxation, is_known = Relaxation(enclosure, new), signs * new <= np.fmax(signs * old, signs * enclosure.ranges)
        for index, source in system.relus.items():
            span, size = system.spans[index], system.nodes[index].size
            doubts, width = np.argwhere(~is_known[:, :, span]), max(64, _BATCH_ENTRIES // 4 // max(size, 1))
            for first in range(0, len(doubts), width):
                goal, end, row = doubts[first : first + width].T
                # By the default slopes, or else by slopes of 0: intervals, through several affine nodes at once.
                for is_default in (True, False):
                    if len(goal):
                        start = np.zeros((len(goal), size))
                        start[np.arange(len(goal)), row] = sign = signs[end, 0]
                        given = None if is_default else np.zeros((len(goal), system.size))
                        least, _ = relaxation.least({source: start}, goal, given)
                        is_open = ~(least >= sign * new[goal, end, span.start + row])
                        goal, end, row = goal[is_open], end[is_open], row[is_open]
                _require(goal < 0, steps[goal], "a range is narrower than linear bounds allow")
        pairs = zip(goals, map(np.copy, new), np.all(new[:, 0] <= new[:, 1], axis=1).tolist(), strict=True)
        return [self._child(goal, goal.clauses * is_whole, own)._replace(wider=own) for goal, own, is_whole in pairs]

    def _assumed(self, goal: Goal, label: int) -> tuple[Clause, int]:
        """The atoms that a row may assume, and the clauses that it then speaks of."""
        clauses = self._statement.cases[goal.case][1]
        if label > len(clauses):
            raise RejectedError(f"step {goal.step}: it names a clause that does not exist")
        return ((), goal.clauses) if label == ANY_CLAUSE else (clauses[label - 1], 1 << label - 1)

    def _least(self, goals: list[Goal], ranges: Any, given: Any) -> tuple[Any, Any]:
        """A lower bound on 0, for each row of multipliers. Above 0, it shows that the ranges hold no solution."""
        _, firsts, ancestors = np.unique([id(goal.wider) for goal in goals], return_index=True, return_inverse=True)
        enclosure = Enclosure(goals[0].system, np.array([goals[first].wider for first in firsts]))
        least, slopes = Relaxation(enclosure, ranges, ancestors).least({}, np.arange(len(goals)), given)
        return np.where(np.any(ranges[:, 0] > ranges[:, 1], axis=1), 1, least), slopes

    def _bound(self, goals: list[Goal]) -> list[Goal]:
        """A row refutes its clause, or else confines the clause's solutions to a part of the box."""
        (_, cases, forms, _), steps = self._statement, [goal.step for goal in goals]
        counts, most = self._steps.row_counts[steps], [len(cases[goal.case][1]) + 1 for goal in goals]
        _require((counts > 0) & (counts <= most), steps, "it has no multipliers, or more rows than there are labels")
        (owners, labels, row_of, variables, values), inputs = self._rows(goals), goals[0].system.spans[0]
        of_rows = [goals[owner] for owner in owners.tolist()]
        ranges = np.array([goal.ranges for goal in of_rows])
        given = np.full(ranges[:, 0].shape, np.nan)
        given[row_of, variables] = values
        assumed = list(map(self._assumed, of_rows, labels.tolist()))
        for upper, (atoms, _) in zip(ranges[:, 1], assumed, strict=True):
            for form, limit, _ in atoms:
                upper[forms[form]] = min(upper[forms[form]], double_above(limit))
        least, slopes = self._least(of_rows, ranges, given)

        boxes = np.where(least[:, None, None] > 0, [[np.inf], [-np.inf]], clipped(ranges[..., inputs], least, slopes))
        firsts = counts.cumsum() - counts
        hulls = np.stack([np.minimum.reduceat(boxes[:, 0], firsts), np.maximum.reduceat(boxes[:, 1], firsts)], axis=1)
        refuted, confined = [0] * len(goals), [0] * len(goals)
        for owner, (_, clauses), is_refuted in zip(owners.tolist(), assumed, least > 0, strict=True):
            (refuted if is_refuted else confined)[owner] |= clauses
        children = [self._child(g, g.clauses & ~gone, g.ranges.copy()) for g, gone in zip(goals, refuted, strict=True)]
        for child, hull, clauses in zip(children, hulls, confined, strict=True):
            if not child.clauses & ~clauses:
                child.ranges[:, inputs] = hull
        return children

    def _exact(self, goal: Goal) -> Goal:
        """One row, in rationals, whose entries add up. A bound of 0 will do where it needs a strict inequality."""
        _, labels, _, variables, values = self._rows([goal])
        _require(len(labels) == 1, goal.step, "an exact step has one row")
        (atoms, clauses), forms = self._assumed(goal, int(labels[0])), self._statement.forms
        ranges, given = rational(goal.ranges), np.full(goal.system.size, np.nan, object)
        given[variables] = 0
        np.add.at(given, variables, rational(values))
        for form, limit, _ in atoms:
            ranges[1, forms[form]] = min(ranges[1, forms[form]], Fraction(limit))
        (least,), (slopes,) = self._least([goal], ranges[None], given[None])
        assert isinstance(least, Fraction | int), "a double has slipped into exact arithmetic"
        box, (lower, upper) = self._statement.cases[goal.case][0], goal.ranges[:, goal.system.spans[0]]
        is_strict = any(a.strict and given[forms[a.form]] > 0 and ranges[1, forms[a.form]] == a.limit for a in atoms)
        is_strict |= any((slopes > 0) & box.lower_open & (lower == box.lower))
        is_strict |= any((slopes < 0) & box.upper_open & (upper == box.upper))
        _require(least > 0 or (least == 0 and is_strict), goal.step, "its multipliers refute nothing")
        return self._child(goal, goal.clauses & ~clauses, goal.ranges)
