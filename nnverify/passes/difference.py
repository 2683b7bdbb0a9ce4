"""Strikes out the atoms that bounds on the difference of two networks refute, whichever engine follows."""

from nnverify.bounds.difference import difference_bounds, input_gaps
from nnverify.bounds.interval import may_overflow
from nnverify.bounds.linear import exported_ranges, linear_ranges
from nnverify.ir.formula import Atom, Formula, any_of, with_atoms
from nnverify.ir.interval import Interval
from nnverify.ir.problem import Problem, hull
from nnverify.ir.rounding import REAL, Precision
from nnverify.passes.conditions import compile_conditions
from nnverify.passes.prepare import prepare


def use_differences(problem: Problem, precision: Precision) -> Problem:
    if not problem.model.twins or problem.model.obstacles:
        return problem
    query, whole = prepare(problem, precision), hull(problem.cases)
    alone = linear_ranges(query.network, Interval(whole.lower, whole.upper).part(query.free))
    if precision != REAL and may_overflow(query.exported, exported_ranges(query, alone), precision):
        return problem  # with its atoms gone, a network would escape that check
    gaps = set.intersection(*(set(input_gaps(query, case.formula)) for case in problem.cases))
    _, forms = compile_conditions([case.formula for case in problem.cases])
    bounds = difference_bounds(query.network, problem.model.twins, alone, sorted(gaps))
    least = dict(zip(forms, bounds.lower.tolist(), strict=True))

    def unless_refuted(atom: Atom) -> Formula:
        return any_of([]) if least[atom.form] > atom.limit else atom

    cases = tuple(case._replace(formula=with_atoms(case.formula, unless_refuted)) for case in problem.cases)
    return problem._replace(cases=cases)
