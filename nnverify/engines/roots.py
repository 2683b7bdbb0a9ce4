"""The bounds that a search starts from, as `--tighten` asks."""

from nnverify.bounds.linear import linear_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.query import Query

MIP_TRUST = "the MIP solver's tolerances"


def root_ranges(query: Query, case: int, options: Options) -> list[Interval]:
    """Of the fused network's nodes. A costly method stops as soon as the case is refuted."""
    method = options.tightening
    ranges = linear_ranges(query.network, query.box(case), "interval" if method == "interval" else "linear")
    if method in ("interval", "linear") or query.conditions.refuted(case, ranges[-1].lower):
        return ranges
    from nnverify.solvers.tightening import solver_ranges

    return solver_ranges(
        query.network, ranges, method, options, lambda forms: query.conditions.refuted(case, forms.lower)
    )


def trust_in_bounds(options: Options) -> str:
    return MIP_TRUST if options.tightening == "milp" else ""
