"""The only importer of OR-Tools. An LP's answer is only a hint, until `Program.certify` has checked its duals."""

import threading
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from ortools.linear_solver import linear_solver_pb2 as messages
from ortools.linear_solver import pywraplp

from nnverify.ir.interval import Interval
from nnverify.native.arrays import Vector
from nnverify.solvers.program import Program

_NARROW = 1e-10  # a row's range below this share of its largest entry is passed as an equation, which solves faster
_GLOP = "use_preprocessing:false use_scaling:false max_number_of_iterations:100000"
# SCIP's cutting planes cost more than they gain on these models, by over ten times.
_MIP_PARAMETERS = {
    "scip": "separating/maxrounds=0\nseparating/maxroundsroot=0",
    "highs": "threads=1\nmip_abs_gap=0\nmip_rel_gap={gap}",
    "cbc": "",
}
_ANY_GAP = 1e9
_CBC_LOCK = threading.Lock()  # CBC keeps global state


class Solution(NamedTuple):
    point: Vector
    duals: Vector


class WarmLP:
    """One program, solved for many costs and bounds, each time from the last basis. One thread at a time."""

    def __init__(self, program: Program) -> None:
        self.program = program
        scaled, self._row_factors = program.scaled()
        self._solver = _load("glop", _model(scaled))
        self._solver.SetSolverSpecificParametersAsString(_GLOP)
        self._variables, self._objective = self._solver.variables(), self._solver.Objective()
        self._cost, self._bounds = np.zeros(len(self._variables)), np.array(scaled.bounds)

    def minimise(self, cost: Vector, bounds: Interval) -> Solution | None:
        """None if the solver has no solution, from which nothing follows."""
        unit_cost = cost * (self.program.bounds.upper - self.program.bounds.lower)
        scale = np.ldexp(1.0, np.frexp(np.abs(unit_cost).max(initial=0.0))[1])
        unit_cost, unit_bounds = unit_cost / scale, self.program.to_unit(np.array(bounds))
        for index in np.flatnonzero(unit_cost != self._cost).tolist():
            self._objective.SetCoefficient(self._variables[index], unit_cost[index])
        for index in np.flatnonzero((unit_bounds != self._bounds).any(axis=0)).tolist():
            self._variables[index].SetBounds(*unit_bounds[:, index])
        self._cost, self._bounds = unit_cost, unit_bounds
        if self._solver.Solve() != pywraplp.Solver.OPTIMAL:
            return None
        response = _response(self._solver)
        duals = np.fromiter(response.dual_value, float) * self._row_factors * scale
        return Solution(self.program.from_unit(np.fromiter(response.variable_value, float)), duals)

    def lower_bound(self, cost: Vector) -> tuple[float, Solution | None]:
        """A certified bound on the minimum, and the solution that it rests on."""
        if solution := self.minimise(cost, self.program.bounds):
            bound, _ = self.program.certify(cost, solution.duals, self.program.bounds)
            return float(np.fmax(bound, -np.inf)), solution
        return -np.inf, None


class MipAnswer(NamedTuple):
    """On the solver's word."""

    is_infeasible: bool
    point: Vector | None
    bound: float  # on the objective


def solve_mip(
    program: Program, objective: int, bounds: Interval, solver: str, seconds: float | None = None
) -> MipAnswer:
    """Minimise one variable. With no time given, stop at the first solution."""
    scaled, _ = program.scaled()
    model = _model(Program(scaled.matrix, scaled.rows, Interval(*program.to_unit(np.array(bounds))), scaled.is_binary))
    model.variable[objective].objective_coefficient = 1.0
    model.objective_offset = 1.0  # away from 0, where a relative gap means nothing
    mip, parameters = _load(solver, model), pywraplp.MPSolverParameters()
    gap = _ANY_GAP if seconds is None else 0.0
    parameters.SetDoubleParam(parameters.RELATIVE_MIP_GAP, gap)
    mip.SetSolverSpecificParametersAsString(_MIP_PARAMETERS[solver].format(gap=gap))
    if seconds is not None:
        mip.SetTimeLimit(int(seconds * 1000))
    with _CBC_LOCK if solver == "cbc" else nullcontext():
        status = mip.Solve(parameters)
    if status not in (pywraplp.Solver.OPTIMAL, pywraplp.Solver.FEASIBLE):
        return MipAnswer(status == pywraplp.Solver.INFEASIBLE, None, -np.inf)
    response = _response(mip)
    lower, upper = program.bounds.part(objective)
    point = program.from_unit(np.fromiter(response.variable_value, float))
    # For HiGHS, OR-Tools reports the incumbent as the bound, which it is only at an optimum with no gap.
    is_bound = gap == 0 and (solver != "highs" or status == pywraplp.Solver.OPTIMAL)
    return MipAnswer(
        False, point, lower + (response.best_objective_bound - 1.0) * (upper - lower) if is_bound else -np.inf
    )


def _model(program: Program) -> Any:
    model, entries = messages.MPModelProto(), program.entries
    for lower, upper, is_binary in zip(*np.array(program.bounds).tolist(), program.is_binary.tolist(), strict=True):
        model.variable.add(lower_bound=lower, upper_bound=upper, is_integer=is_binary)
    for row, (lower, upper) in enumerate(np.transpose(program.rows).tolist()):
        own = slice(*entries.starts[row : row + 2])
        columns, values = entries.columns[own].tolist(), entries.values[own].tolist()
        if upper - lower < _NARROW * max(map(abs, values), default=0.0):
            lower = upper = lower / 2 + upper / 2
        model.constraint.add(var_index=columns, coefficient=values, lower_bound=lower, upper_bound=upper)
    return model


def _load(name: str, model: Any) -> Any:
    solver = pywraplp.Solver.CreateSolver(name.upper())
    if complaint := solver.LoadModelFromProto(model):
        raise RuntimeError(f"OR-Tools refused the model: {complaint}")
    return solver


def _response(solver: Any) -> Any:
    response = messages.MPSolutionResponse()
    solver.FillSolutionResponseProto(response)
    return response
