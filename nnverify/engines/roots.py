"""The bounds that a search starts from, as `--tighten` asks."""

from nnverify.bounds.l1 import ball_ranges, find_ball
from nnverify.bounds.linear import Method, linear_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.query import Query

MIP_TRUST = "the MIP solver's tolerances"


def root_ranges(query: Query, case: int, options: Options) -> list[Interval]:
    """Of the fused network's nodes. A costly method stops as soon as the case is refuted."""
    method = options.tightening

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
