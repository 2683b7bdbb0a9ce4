"""A query, written for other solvers. It runs inside a worker."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from nnverify.bounds.reduced import reduce
from nnverify.engines.roots import root_ranges
from nnverify.frontend.cases import split_cases
from nnverify.frontend.onnx_model import read_model
from nnverify.frontend.vnnlib import read_property
from nnverify.ir.errors import InputError, UnsuitedError
from nnverify.ir.formula import all_of, any_of
from nnverify.ir.options import Options
from nnverify.ir.piecewise import require_piecewise_linear
from nnverify.ir.problem import Box, Case, Problem, hull
from nnverify.ir.result import Event, Result, Verdict
from nnverify.ir.rounding import REAL
from nnverify.jobs.runtime import Runtime
from nnverify.passes.prepare import prepare
from nnverify.solvers.export import well_scaled, whole_program
from nnverify.solvers.input_bounds import bound_inputs
from nnverify.solvers.program_text import lp_lines, mps_lines
from nnverify.solvers.smtlib import formula_text, network_commands


def export(
    model_path: str,
    property_path: str,
    kind: str,
    options: Options,
    deadline: float,
    tell: Callable[[Event | bytes], None],
) -> Result:
    """Tells the file's content. Nothing is decided, so the verdict is `unknown`."""
    model = read_model(model_path)
    require_piecewise_linear(model.network, "export", "`nnverify run`")
    prop = read_property(property_path, model)
    problem = Problem(model, prop, split_cases(prop))
    Runtime(model).check_reading(problem.cases[0].box if problem.cases else Box.everything(len(prop.box.lower)))
    lines = _smtlib(problem) if kind == "smtlib" else _program(problem, kind, options)
    tell("".join(f"{line}\n" for line in lines).encode())
    return Result(Verdict.UNKNOWN)


def _smtlib(problem: Problem) -> Iterator[str]:
    yield from network_commands(problem.model.network, REAL)
    yield f"(assert {formula_text(all_of([*problem.property.box.atoms(), problem.property.formula]))})"
    yield "(check-sat)"


def _program(problem: Problem, kind: str, options: Options) -> Iterator[str]:
    query = bound_inputs(prepare(problem._replace(cases=(_single_case(problem),)), REAL))
    reduced = reduce(query.network, root_ranges(query, 0, options))
    if not reduced.fits_a_program:
        raise UnsuitedError(f"{reduced.unstable:,} unstable neurons are too many for {kind}", "--format smtlib")
    if not reduced.is_finite:
        raise InputError(problem.property.path, f"{kind} needs finite bounds on every input; smtlib does not")
    # A solver's tolerances are far above the slack, which would only turn equations into ranges.
    program, names = well_scaled(*whole_program(query, replace(reduced, slack=0 * reduced.slack)))
    return (lp_lines if kind == "lp" else mps_lines)(program, names)


def _single_case(problem: Problem) -> Case:
    """The hull of the boxes, with their own bounds left in the formula."""
    if not problem.cases:
        origin = np.zeros(len(problem.property.box.lower))
        return Case(Box.everything(len(origin))._replace(lower=origin, upper=origin), any_of([]))
    return problem.cases[0] if len(problem.cases) == 1 else Case(hull(problem.cases), problem.property.formula)
