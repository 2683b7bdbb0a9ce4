"""What a property says of its inputs, beyond their box: bounds where it gives none, and contradictions."""

from bisect import bisect_left
from contextlib import suppress

import numpy as np

from nnverify.ir.formula import Atom, Formula, all_of, any_of, atoms, independent_parts
from nnverify.ir.matrix import absolute
from nnverify.ir.network import Affine
from nnverify.ir.problem import Box, Case
from nnverify.ir.query import Query
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

_BUDGET = 1_000_000
_POWERS = [2.0**exponent for exponent in range(-1000, 1000)]
_LADDER = [*(-power for power in reversed(_POWERS)), 0.0, *_POWERS]


def is_contradictory(box: Box, formula: Formula, solver: RationalSolver) -> bool:
    """Whether the formula is shown to have no solution in the box, whatever the outputs are."""
    try:
        return any(solver.solve(part) is None for part in independent_parts(_within(box, formula)))
    except OutOfBudgetError:
        return False


def _within(box: Box, formula: Formula) -> Formula:
    """The formula, with the bounds of the inputs that it reads."""
    read = _inputs_read(formula)
    return all_of([*(atom for atom in (box.atoms() if read else ()) if atom.form[0][0][1] in read), formula])


def _inputs_read(formula: Formula) -> set[int]:
    return {index for atom in atoms(formula) for (kind, index), _ in atom.form if kind == "X"}


def bound_inputs(query: Query) -> Query:
    """An equivalent query, with the bounds that linear constraints imply, and no range where none matters."""
    if all(np.isfinite(case.box.lower).all() and np.isfinite(case.box.upper).all() for case in query.cases):
        return query
    solver, ignored = RationalSolver(_BUDGET), query.free[~_influential(query)]
    return query._replace(cases=tuple(_bounded(case, ignored.tolist(), solver) for case in query.cases))


def _influential(query: Query) -> np.ndarray:
    reach = np.zeros(len(query.free))
    for node in query.network.nodes:
        for source, weights, error in node.terms if isinstance(node, Affine) else ():
            for matrix in (weights, error) if source == 0 else ():
                reach += 0 if matrix is None else np.ones(node.size) @ absolute(matrix)
    return reach != 0


def _bounded(case: Case, ignored: list[int], solver: RationalSolver) -> Case:
    box = case.box._replace(lower=case.box.lower.copy(), upper=case.box.upper.copy())
    if is_contradictory(box, case.formula, solver):
        case, ignored = Case(box, any_of([])), list(range(len(box.lower)))
    constrained, constraints = _inputs_read(case.formula), _within(box, case.formula)
    for index in np.flatnonzero(np.isinf(box.lower) | np.isinf(box.upper)).tolist():
        if index in constrained:
            with suppress(OutOfBudgetError):
                if np.isinf(box.upper[index]):
                    box.upper[index] = max(_ceiling(constraints, index, 1.0, solver), box.lower[index])
                if np.isinf(box.lower[index]):
                    box.lower[index] = min(-_ceiling(constraints, index, -1.0, solver), box.upper[index])
        elif index in ignored:
            # Any value will do, so a finite stretch of the range stands for all of it.
            anchor = np.clip(0.0, box.lower[index], box.upper[index])
            box.lower[index] = max(box.lower[index], anchor - max(1.0, abs(anchor)))
            box.upper[index] = min(box.upper[index], anchor + max(1.0, abs(anchor)))
    return Case(box, case.formula)


def _ceiling(constraints: Formula, index: int, sign: float, solver: RationalSolver) -> float:
    """The lowest rung that sign·x cannot pass, or infinity."""

    def is_ceiling(rung: float) -> bool:
        return solver.solve(all_of([constraints, Atom(((("X", index), -sign),), -rung, True)])) is None

    return _LADDER[bisect_left(_LADDER, True, key=is_ceiling)] if is_ceiling(_LADDER[-1]) else np.inf
