"""The bounds that a search starts from, as `--tighten` asks."""

from typing import NamedTuple

from nnverify.bounds.l1 import ball_ranges, find_ball
from nnverify.bounds.linear import Method, linear_ranges
from nnverify.engines.stated import note_clauses, note_ranges, stated_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.query import Query

MIP_TRUST = "the MIP solver's tolerances"


class Opening(NamedTuple):
    ranges: list[Interval]
    bound: float  # on the margin
    is_refuted: bool
    goal: int  # what those ranges leave of the case's


def open_case(query: Query, case: int, options: Options, by_clause: bool = True) -> Opening:
    """With `by_clause`, the proof goes on from each clause's own goal."""
    ranges = root_ranges(query, case, options)
    is_refuted, goal = query.conditions.refuted(case, ranges[-1].lower), note_ranges(query, case, ranges)
    if by_clause or is_refuted:
        note_clauses(query, case, goal, ranges)
    return Opening(ranges, query.conditions.least_margin(case, ranges[-1].lower), is_refuted, goal)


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


def trust_in_bounds(options: Options) -> str:
    return MIP_TRUST if options.tightening == "milp" else ""
