"""Finds properties that no network at all could violate, whose `unsat` says nothing of the model."""

import sys

import numpy as np

from nnverify.ir.problem import Problem
from nnverify.passes.ties import tie_inputs
from nnverify.solvers.input_bounds import is_contradictory
from nnverify.solvers.rational import RationalSolver

_QUICK_BUDGET = 1000  # a millisecond or so


def vacuity(problem: Problem, thorough: bool = False) -> str:
    """The cause, or "" if none was found. Only a `thorough` search, which has no budget, is sure to find one."""
    if not problem.cases:
        box, name = problem.property.box, problem.property.name
        empty = np.flatnonzero(box.empty_ranges())
        cause = "".join(f"{name(('X', i))} runs from {box.lower[i]} to {box.upper[i]}" for i in empty[:1].tolist())
        return f"the input region is empty ({cause or 'its bounds conflict'}), so this proves nothing"
    solver = RationalSolver(sys.maxsize if thorough else _QUICK_BUDGET)
    if all(is_contradictory(*case, solver) for case in tie_inputs(problem).cases):
        return "the condition contradicts itself, whatever the outputs are, so this proves nothing"
    return ""
