"""Follows a proof from each case down to its leaves. It searches for nothing, and believes nothing that it reads.

The children of a step cover its goal by construction, and a goal is dropped only once it is seen to be empty.
Goals that need a pass through the network wait until there are enough of them to share it.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nnverify.certificate.arithmetic import Enclosure, Relaxation, System, rational
from nnverify.certificate.statement import Clause, Statement
from nnverify.ir.formula import double_above
from nnverify.ir.matrix import Sparse, compact
from nnverify.ir.network import Affine, Relu, Term
from nnverify.ir.proof import ANY_CLAUSE, BOUND, CHILDREN, CHOOSE, DEFINE, EXACT, NARROW, SPLIT, Steps, ranges_from
from nnverify.ir.rounding import above, below
from nnverify.native.arrays import Floats, Indices

_BATCH_ENTRIES = 2**17


class RejectedError(Exception):
    """The steps do not prove the statement."""


class Goal(NamedTuple):
    """To show: no input of the case gives the variables values in these ranges, and meets one of these clauses."""

    step: int
    case: int
    clauses: int  # as bits
    system: System
    ranges: Floats


def _require(condition: Any, step: Any, cause: str) -> None:
    """Of one step, or of several."""
    if not np.all(condition):
        raise RejectedError(f"step {np.broadcast_to(step, np.shape(condition)).flat[np.argmin(condition)]}: {cause}")


def _width(system: System) -> int:
    return max(64, _BATCH_ENTRIES // system.size)


class Checker:
    def __init__(self, statement: Statement, steps: Steps) -> None:
        self._statement, self._steps, children = statement, steps, CHILDREN[steps.kinds]
        # Steps come level by level, so every step but a case's own has one parent.
        self._child = (len(statement.cases) + children.cumsum() - children).tolist()
        if len(statement.cases) + children.sum() != len(children):
            raise RejectedError("its steps do not form one whole tree for each box of the property")
        self._first_row = steps.row_counts.cumsum() - steps.row_counts
        self._first_value = steps.lengths.cumsum() - steps.lengths

    def run(self) -> None:
        roots, rules = self._roots(), {NARROW: self._narrow, BOUND: self._bound}
        goals: list[Goal] = []
        waiting: dict[tuple[int, System], list[Goal]] = {}
        while (goal := goals.pop() if goals else next(roots, None)) or waiting:
            if goal is None:
                key = max(waiting, key=lambda key: len(waiting[key]))
            elif (key := (self._steps.kinds[goal.step], goal.system))[0] in rules:
                waiting.setdefault(key, []).append(goal)
                if len(waiting[key]) < _width(goal.system):
                    continue
            else:
                goals += filter(None, self._children(goal))
                continue
            goals += filter(None, rules[key[0]](waiting.pop(key)))

    def _roots(self) -> Iterator[Goal]:
        system = self._statement.system
        for case, (box, clauses) in enumerate(self._statement.cases):
            ranges = self._statement.ranges.copy()
            ranges[:, system.spans[0]] = box.lower, box.upper
            yield Goal(case, case, (1 << len(clauses)) - 1, system, ranges)

    def _after(self, goal: Goal, clauses: int, ranges: Floats, child: int = 0) -> Goal | None:
        return Goal(self._child[goal.step] + child, goal.case, clauses, goal.system, ranges) if clauses else None

    def _children(self, goal: Goal) -> list[Goal | None]:
        step, case, clauses, system, ranges = goal
        kind, subject, point = self._steps.kinds[step], int(self._steps.subjects[step]), self._steps.points[step]
        if kind == SPLIT and subject < system.size:
            (lower, upper), left, right = ranges[:, subject], ranges.copy(), ranges.copy()
            left[1, subject], right[0, subject] = min(upper, point), max(lower, point)
            return [
                self._after(goal, clauses if point <= upper else 0, right, 1),
                self._after(goal, clauses if lower <= point else 0, left),
            ]
        if kind == CHOOSE and subject < len(self._statement.cases[case][1]):
            chosen = 1 << subject
            return [self._after(goal, clauses & ~chosen, ranges, 1), self._after(goal, clauses & chosen, ranges)]
        if kind == DEFINE:
            return [self._define(goal)]
        if kind == EXACT:
            return [self._exact(goal)]
        raise RejectedError(f"step {step}: the proof ends while a counterexample is still possible")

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

    def _narrow(self, goals: list[Goal]) -> list[Goal | None]:
        """Each new end must follow from the new ranges of the nodes before it, so by induction all hold."""
        system, old, steps = goals[0].system, np.array([g.ranges for g in goals]), np.array([g.step for g in goals])
        (owners, labels, row_of, variables, values), new = self._rows(goals), old.copy()
        _require(variables >= system.spans[0].stop, steps[owners[row_of]], "it narrows an input")
        new[owners[row_of], labels[row_of] & 1, variables] = values
        relaxation, signs = Relaxation(system, new), np.array([[1.0], [-1.0]])
        is_doubtful = ~(signs * new <= np.fmax(signs * old, signs * relaxation.enclosure.ranges))
        for index, span in system.spans.items():
            node, doubts = system.nodes[index], np.argwhere(is_doubtful[:, :, span])
            for first in range(0, len(doubts), width := max(64, _BATCH_ENTRIES // 4 // max(node.size, 1))):
                goal, end, row = doubts[first : first + width].T
                # By default slopes, or else by slopes of 0: an interval bound through several affine nodes at once.
                for slope in (None, 0.0):
                    if len(goal) and isinstance(node, Relu):
                        start = np.zeros((len(goal), node.size))
                        start[np.arange(len(goal)), row] = sign = signs[end, 0]
                        given = None if slope is None else np.zeros((len(goal), system.size))
                        least, _ = relaxation.least({node.source: start}, goal, given)
                        is_open = ~(least >= sign * new[goal, end, span.start + row])
                        goal, end, row = goal[is_open], end[is_open], row[is_open]
                _require(goal < 0, steps[goal], "a range is narrower than linear bounds allow")
        is_empty: Any = (new[:, 0] > new[:, 1]).any(axis=1)
        return [self._after(g, 0 if is_empty[i] else g.clauses, new[i].copy()) for i, g in enumerate(goals)]

    def _assumed(self, goal: Goal, label: int) -> tuple[Clause, int]:
        """The atoms that a row may assume, and the clauses that it then speaks of."""
        clauses = self._statement.cases[goal.case][1]
        if label > len(clauses):
            raise RejectedError(f"step {goal.step}: it names a clause that does not exist")
        return ((), goal.clauses) if label == ANY_CLAUSE else (clauses[label - 1], 1 << label - 1)

    def _least(self, system: System, ranges: Any, given: Any) -> tuple[Any, Any]:
        """A lower bound on 0, for each row of multipliers. Above 0, it shows that the ranges hold no solution."""
        is_empty = (ranges[:, 0] > ranges[:, 1]).any(axis=1)
        least, slopes = Relaxation(system, ranges).least({}, np.arange(len(ranges)), given)
        return np.where(is_empty, 1, least), slopes

    def _bound(self, goals: list[Goal]) -> list[Goal | None]:
        """A row refutes its clause, or else confines the clause's solutions to a part of the box."""
        system, (owners, labels, row_of, variables, values) = goals[0].system, self._rows(goals)
        ranges, given = np.array([goal.ranges for goal in goals])[owners], np.full((len(owners), system.size), np.nan)
        given[row_of, variables] = values
        assumed = [self._assumed(goals[owner], label) for owner, label in zip(owners, labels.tolist(), strict=True)]
        for upper, (atoms, _) in zip(ranges[:, 1], assumed, strict=True):
            for form, limit, _ in atoms:
                upper[self._statement.forms[form]] = min(upper[self._statement.forms[form]], double_above(limit))
        least, slopes = self._least(system, ranges, given)
        lower, upper = ranges[:, 0, system.spans[0]], ranges[:, 1, system.spans[0]]
        reach = above(-least[:, None] / np.abs(slopes))
        boxes = np.stack([lower, upper], axis=1)
        boxes[:, 0] = np.fmax(lower, np.where(slopes < 0, below(upper - reach), lower))
        boxes[:, 1] = np.fmin(upper, np.where(slopes > 0, above(lower + reach), upper))

        left, confined = [goal.clauses for goal in goals], [0] * len(goals)
        hulls: dict[int, Floats] = {}
        for owner, (_, clauses), is_refuted, box in zip(owners.tolist(), assumed, least > 0, boxes, strict=True):
            if is_refuted:
                left[owner] &= ~clauses
            else:
                confined[owner] |= clauses
                hull = hulls.setdefault(owner, box)
                hull[0], hull[1] = np.minimum(hull[0], box[0]), np.maximum(hull[1], box[1])
        children = [self._after(goal, clauses, goal.ranges.copy()) for goal, clauses in zip(goals, left, strict=True)]
        for owner, hull in hulls.items():
            if (child := children[owner]) and not child.clauses & ~confined[owner]:
                child.ranges[:, system.spans[0]] = hull
        return children

    def _exact(self, goal: Goal) -> Goal | None:
        """One row, in rationals, whose entries add up. A bound of 0 will do where it needs a strict inequality."""
        _, labels, _, variables, values = self._rows([goal])
        _require(len(labels) == 1, goal.step, "an exact step has one row")
        (atoms, clauses), forms = self._assumed(goal, int(labels[0])), self._statement.forms
        ranges, given = rational(goal.ranges), np.full(goal.system.size, np.nan, object)
        given[variables] = 0
        np.add.at(given, variables, rational(values))
        for form, limit, _ in atoms:
            ranges[1, forms[form]] = min(ranges[1, forms[form]], Fraction(limit))
        (least,), (slopes,) = self._least(goal.system, ranges[None], given[None])
        box, (lower, upper) = self._statement.cases[goal.case][0], goal.ranges[:, goal.system.spans[0]]
        is_strict = any(a.strict and given[forms[a.form]] > 0 and ranges[1, forms[a.form]] == a.limit for a in atoms)
        is_strict |= any((slopes > 0) & box.lower_open & (lower == box.lower))
        is_strict |= any((slopes < 0) & box.upper_open & (upper == box.upper))
        assert isinstance(least, Fraction | int), "a double has slipped into exact arithmetic"
        _require(least > 0 or (least == 0 and is_strict), goal.step, "its multipliers refute nothing")
        return self._after(goal, goal.clauses & ~clauses, goal.ranges)

    def _define(self, goal: Goal) -> Goal:
        """New variables, each a weighted sum of inputs and of the outputs of ReLUs. Nothing is claimed of them."""
        (owners, _, row_of, variables, values), old = self._rows([goal]), goal.system
        terms = []
        for index, span in old.spans.items():
            own = (span.start <= variables) & (variables < span.stop) & (values != 0)
            if index < len(self._statement.system.nodes) - 1 and own.any():  # not the forms, nor earlier sums
                shape = len(owners), span.stop - span.start
                weights = Sparse.summing(shape, row_of[own], variables[own] - span.start, values[own])
                terms.append(Term(index, compact(weights)))
        sums = Affine.exact(terms, np.zeros(len(owners)))
        system = System([*old.nodes, sums, Relu(len(old.nodes), sums.size, "defined")])
        ranges = np.hstack([goal.ranges, np.zeros((2, sums.size))])
        ranges[:, old.size :] = Enclosure(system, ranges[None]).ranges[0, :, old.size :]
        _require(np.isfinite(ranges).all(), goal.step, "a defined variable overflows")
        return Goal(self._child[goal.step], goal.case, goal.clauses, system, ranges)
