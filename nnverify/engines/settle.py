"""The last resort for a subproblem that splitting cannot close: exact signs, then exact arithmetic."""

from nnverify.bounds.linear import exported_ranges, linear_ranges, relu_inputs
from nnverify.ir.query import Candidate, Query
from nnverify.ir.rounding import REAL
from nnverify.search.subproblem import Expansion, Subproblem
from nnverify.solvers.exact import solve_exactly
from nnverify.solvers.rational import OutOfBudgetError


def settle(query: Query, subproblem: Subproblem) -> Expansion:
    """The subproblem stays open unless it is proved."""
    fused = linear_ranges(query.network, subproblem.box)
    ranges = exported_ranges(query, fused)
    if query.conditions.refuted(subproblem.case, ranges[-1].lower):
        return Expansion()
    try:
        point = solve_exactly(query, subproblem.case, ranges[0], relu_inputs(query.exported, ranges))
    except OutOfBudgetError:
        return Expansion(open=[subproblem])
    if point is None:  # which says nothing of an execution that rounds
        return Expansion(open=[] if query.precision == REAL else [subproblem])
    return Expansion(open=[subproblem], candidates=[Candidate(subproblem.case, point[query.free])])
