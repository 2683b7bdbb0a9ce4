"""The last resort for a subproblem that splitting cannot close: exact signs, then exact arithmetic."""

from nnverify.bounds.linear import exported_ranges, linear_ranges, relu_inputs
from nnverify.ir.query import Candidate, Query
from nnverify.ir.rounding import REAL
from nnverify.search.subproblem import Expansion, Subproblem, Undecided
from nnverify.solvers.exact import solve_exactly
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

_FORMULA_BUDGET = 20_000


def settle(query: Query, subproblem: Subproblem) -> Expansion:
    """The subproblem stays open unless it is proved. A candidate is a counterexample in real arithmetic."""
    ranges = exported_ranges(query, linear_ranges(query.network, subproblem.box))
    if query.conditions.refuted(subproblem.case, ranges[-1].lower):
        return Expansion()
    try:
        point = solve_exactly(query, subproblem.case, ranges[0], relu_inputs(query.exported, ranges))
        if point is not None:
            return Expansion(open=[subproblem], candidates=[Candidate(subproblem.case, point[query.free])])
        # That says nothing of an execution that rounds, unless the formula contradicts itself.
        formula = query.cases[subproblem.case].formula
        is_proved = query.precision == REAL or RationalSolver(_FORMULA_BUDGET).solve(formula) is None
    except OutOfBudgetError:
        is_proved = False
    return Expansion(open=[] if is_proved else [subproblem])


def too_close(query: Query, subproblem: Subproblem) -> Undecided:
    slack = "rounding error" if query.precision == REAL else "float32 rounding error"
    reason = f"some inputs violate the property or come within {slack} of it, but none tried does so in onnxruntime"
    return Undecided(subproblem, reason)
