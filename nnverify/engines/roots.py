"""The bounds that a search starts from, as `--tighten` asks."""

import numpy as np

from nnverify.bounds.l1 import ball_ranges, find_ball
from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import Method, Propagation, linear_ranges
from nnverify.bounds.system import Numbering
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.query import MAX_CLAUSES, Query
from nnverify.native.arrays import Flags

MIP_TRUST = "the MIP solver's tolerances"


def root_ranges(query: Query, case: int, options: Options) -> list[Interval]:
    """Of the fused network's nodes. A costly method stops as soon as the case is refuted."""
    method = options.tightening
    if query.proof:
        return stated_ranges(query, query.box(case), options.threads)

    def is_enough(forms: Interval) -> bool:
        return query.conditions.refuted(case, forms.lower)

    first: Method = "interval" if method == "interval" else "linear"
    if first == "linear" and (ball := find_ball(query, case)):
        ranges = ball_ranges(query, case, ball, options.threads)
    else:
        ranges = linear_ranges(query.network, query.box(case), first, None, options.threads, is_enough)
    if method in ("interval", "linear") or is_enough(ranges[-1]):
        return ranges
    from nnverify.solvers.tightening import solver_ranges

    return solver_ranges(query.network, ranges, method, options, is_enough)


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
        for forms, limits, number in clauses:
            if np.any(ranges[-1].lower[forms] > limits):
                proof.refute(proof.clause_goal(case, number), number + 1, forms[:0], ())


def trust_in_bounds(options: Options) -> str:
    return MIP_TRUST if options.tightening == "milp" else ""
