"""The last resort for a subproblem that splitting cannot close: exact signs, then exact arithmetic."""

from collections.abc import Mapping

import numpy as np

from nnverify.bounds.interval import interval_ranges
from nnverify.bounds.linear import exported_ranges, linear_ranges, relu_inputs
from nnverify.engines.stated import note_ranges, stated_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.network import Elementwise, Network, Neuron, Product
from nnverify.ir.piecewise import describe
from nnverify.ir.query import Candidate, Query
from nnverify.ir.rounding import REAL
from nnverify.search.subproblem import Expansion, Subproblem, Undecided
from nnverify.solvers.exact import solve_exactly
from nnverify.solvers.input_bounds import is_contradictory
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

UNBOUNDED = "its bounds are not finite"
FORMULA_BUDGET = 20_000
_MAX_SIGNED_CASES = 1000  # a pass in NumPy for each of more would outweigh their search


def settle(
    query: Query,
    subproblem: Subproblem,
    fused: list[Interval] | None = None,
    phases: Mapping[Neuron, int] | None = None,
) -> Expansion:
    """The subproblem stays open unless it is proved. A candidate is a counterexample in real arithmetic.

    `fused` has ranges on its box, if they are at hand. With `phases`, only the part that has those is settled.
    """
    ranges = exported_ranges(query, fused or linear_ranges(query.network, subproblem.box))
    if _is_refuted(query, subproblem.case, ranges, RationalSolver(FORMULA_BUDGET)):
        return Expansion(open=[] if _is_stated(query, subproblem, fused, phases) else [subproblem])
    neurons = relu_inputs(query.network, fused) if fused else relu_inputs(query.exported, ranges)
    try:
        point = solve_exactly(query, subproblem.case, ranges[0], neurons, phases or {})
    except OutOfBudgetError:
        return Expansion(open=[subproblem])
    if point is None:  # which says nothing of an execution that rounds
        is_proved = query.precision == REAL and _is_stated(query, subproblem, fused, phases)
        return Expansion(open=[] if is_proved else [subproblem])
    return Expansion(open=[subproblem], candidates=[Candidate(subproblem.case, point[query.free])])


def is_void(query: Query, whole: Subproblem, solver: RationalSolver) -> bool:
    """Whether a case with a strict atom is proved before any search.

    With relu(z) < 0, or a < b and b < a, the margin is 0 on a whole region, which no split closes and no probe hits.
    """
    conditions, case = query.conditions, whole.case
    if not conditions.strict[conditions.atoms_of(case)].any():
        return False
    needs_signs = len(query.cases) <= _MAX_SIGNED_CASES
    ranges = (
        interval_ranges(query.exported, Interval(*query.cases[case].box[:2]), query.precision, {})
        if needs_signs
        else []
    )
    if query.proof and ranges and conditions.least_margin(case, ranges[-1].lower) > 0:
        return False  # no tie: the search's first bounds state this far more cheaply than rationals
    return _is_refuted(query, case, ranges, solver) and _is_stated(query, whole)


def _is_refuted(query: Query, case: int, ranges: list[Interval], solver: RationalSolver) -> bool:
    """By ranges of the exported graph, if there are any, or by the formula alone."""
    if ranges and query.conditions.refuted(case, ranges[-1].lower) and not _unbounded(query.exported, ranges):
        return True
    return is_contradictory(*query.cases[case], solver)


def _is_stated(
    query: Query,
    subproblem: Subproblem,
    fused: list[Interval] | None = None,
    phases: Mapping[Neuron, int] | None = None,
) -> bool:
    """Of a subproblem that is settled: whether the proof, if one is kept, now says why. Its goal must know `fused`."""
    if not query.proof:
        return True
    from nnverify.solvers.exact_steps import ExactSteps

    ranges = fused or stated_ranges(query, subproblem.box)
    goal = subproblem.goal if fused else note_ranges(query, subproblem.goal, ranges)
    box = Interval(*map(query.all_inputs, subproblem.box))
    return ExactSteps(query, subproblem.case, box, relu_inputs(query.network, ranges)).prove(goal, phases or {})


def settle_unbounded(query: Query, subproblem: Subproblem) -> Expansion:
    """It cannot be split, so it is proved here or never."""
    settled = settle(query, subproblem)._replace(nodes=1)
    if settled.candidates:
        return settled._replace(open=[], undecided=[too_close(query, subproblem)])
    network, box = query.network, subproblem.box
    cause = _unbounded(network, linear_ranges(network, box)) if settled.open and np.isfinite(box).all() else ""
    undecided = [Undecided(subproblem, cause or UNBOUNDED) for _ in settled.open]
    candidates = [Candidate(subproblem.case, np.clip(0.0, *subproblem.box)) for _ in settled.open]
    return settled._replace(open=[], candidates=candidates, undecided=undecided)


def _unbounded(network: Network, ranges: list[Interval]) -> str:
    """What is wrong with the first nonlinear node whose range has neither end, or "" if there is none."""
    for node, (lower, upper) in zip(network.nodes, ranges, strict=True):
        if isinstance(node, Elementwise | Product) and np.any(np.isinf(lower) & np.isinf(upper)):
            return f"{describe(node)} may be undefined or overflow on some inputs, and no counterexample was found"
    return ""


def too_close(query: Query, subproblem: Subproblem) -> Undecided:
    """Why splitting it further is of no use."""
    network = query.network
    if not network.is_piecewise_linear and (cause := _unbounded(network, linear_ranges(network, subproblem.box))):
        return Undecided(subproblem, cause)
    slack = "rounding error" if query.precision == REAL else "float32 rounding error"
    reason = f"some inputs violate the property or come within {slack} of it, but none tried does so in onnxruntime"
    return Undecided(subproblem, reason)
