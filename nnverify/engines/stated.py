"""A case's first bounds, where a proof is kept: found as its checker will find them, and written down."""

import numpy as np

from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import Propagation
from nnverify.bounds.system import Numbering
from nnverify.ir.interval import Interval
from nnverify.ir.query import MAX_CLAUSES, Query
from nnverify.native.arrays import Flags


class _Repeatable(Propagation):
    """A proof has variables only for what ReLUs read, so any other node must keep the range that intervals give."""

    def _tighten(self, index: int, wanted: Flags) -> None:
        earlier = self.ranges[:index]
        super()._tighten(index, wanted)
        self.ranges[:index] = earlier


def stated_ranges(query: Query, box: Interval, threads: int = 1) -> list[Interval]:
    """By backward passes alone, which a proof's checker can repeat."""
    return _Repeatable(query.network, box, "linear", {}, Layout(query.network, threads)).ranges


def note_ranges(query: Query, goal: int, ranges: list[Interval]) -> int:
    """The goal that is left once the proof has these ranges."""
    if not query.proof:
        return goal
    ends, inputs = np.array(Numbering(query.network).bounds(ranges)), len(query.free)
    return query.proof.narrow(goal, np.arange(inputs, ends.shape[1]), ends[:, inputs:])


def note_clauses(query: Query, case: int, goal: int, ranges: list[Interval]) -> None:
    """Leave a whole case's goal to those of its clauses, and close the ones that its ranges refute."""
    if proof := query.proof:
        clauses = query.conditions.clauses(case, MAX_CLAUSES) or []
        proof.choose(goal, [proof.clause_goal(case, clause.number) for clause in clauses])
        for clause in clauses:
            if np.any(ranges[-1].lower[clause.forms] > clause.limits):
                proof.refute(proof.clause_goal(case, clause.number), clause.label, clause.forms[:0], ())
