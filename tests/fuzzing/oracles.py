"""What is true of a problem, by onnxruntime, by rationals and by Z3. None of it passes through the verifier."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
import onnxruntime
import z3

from fuzzing.formulas import formula_text, is_met, sum_text
from fuzzing.graph import Array, Curve, Linear, Maximum, Step, in_doubles
from fuzzing.problems import Problem

_BITS = 800  # after the point, of a curve's value
_DOUBT = Fraction(1, 2**400)  # of an output that rests on one
_CURVES = {
    "Sigmoid": mpmath.sigmoid,
    "Softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "Reciprocal": lambda x: 1 / x,
}
_Z3_EFFORT = 10_000
_rational = np.frompyfunc(Fraction, 1, 1)


def is_violated_by(problem: Problem, point: Array, outputs: Array) -> bool:
    return bool(np.isfinite(outputs).all()) and is_met(problem.formula, point.tolist(), outputs.ravel().tolist())


def session_of(model: str | bytes, is_optimised: bool) -> onnxruntime.InferenceSession:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if is_optimised else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options)


def executed(session: onnxruntime.InferenceSession, point: Array) -> Array:
    return session.run(None, {"x": point[None].astype(np.float32)})[0].astype(float)


def is_violated_exactly(problem: Problem, point: Array) -> bool:
    """At this point, in real arithmetic."""
    try:
        (outputs,) = problem.graph.values(_rational(point[None]), _in_rationals)
    except ArithmeticError:
        return False
    return is_met(
        problem.formula, point.tolist(), outputs, Fraction(0) if problem.graph.is_piecewise_linear else _DOUBT
    )


def _in_rationals(step: Step, operands: Sequence[Array]) -> Array:
    match step:
        case Linear(_, weights, bias, divisor):
            (sources,) = np.hstack(operands)
            sums = [sum(Fraction(w) * x for w, x in zip(row, sources, strict=True) if w) for row in weights.tolist()]
            return (np.array([sums], object) + _rational(bias)) / _rational(divisor)
        case Curve(_, name):
            return np.array([[_curve(name, x) for x in operands[0][0]]], object)
        case _:
            return in_doubles(step, operands)


def _curve(name: str, x: Fraction) -> Fraction:
    with mpmath.workprec(2 * _BITS):
        y = (_CURVES.get(name) or getattr(mpmath, name.lower()))(mpmath.mpf(x.numerator) / x.denominator)
        if not isinstance(y, mpmath.mpf) or not abs(y) < 2**128:
            raise ArithmeticError
        return Fraction(int(mpmath.ldexp(y, _BITS)), 2**_BITS)


def z3_verdict(problem: Problem) -> str:
    """Of a piecewise-linear problem, in real arithmetic: sat, unsat or unknown."""
    inputs = [f"x{i}" for i in range(problem.graph.size(0))]
    lines = [f"(declare-const {name} Real)" for name in inputs]

    def define(step: Step, operands: Sequence[list[str]]) -> list[str]:
        if isinstance(step, Maximum):
            terms = [f"(ite (< {a} {b}) {b} {a})" for a, b in zip(*operands, strict=True)]
        else:
            sources, rows = sum(operands, []), zip(step.weights, step.bias, step.divisor, strict=True)  # noqa: RUF017
            terms = [f"(/ (+ {sum_text(row, sources, _ratio)} {_ratio(b)}) {_ratio(d)})" for row, b, d in rows]
        names = [f"v{len(lines) + k}" for k in range(len(terms))]
        lines.extend(f"(define-fun {name} () Real {term})" for name, term in zip(names, terms, strict=True))
        return names

    outputs = problem.graph.values(inputs, define)
    solver = z3.SimpleSolver()
    solver.from_string("\n".join([*lines, f"(assert {formula_text(problem.formula, inputs + outputs, _ratio)})"]))
    return str(checked_briefly(solver))


def checked_briefly(solver: z3.Solver, check: Any = z3.Solver.check) -> z3.CheckSatResult:
    """Z3 gives up after some of its own steps, which do not depend on the machine's load."""
    solver.set(rlimit=_Z3_EFFORT)
    return check(solver)


def _ratio(number: float) -> str:
    return "(/ {}.0 {}.0)".format(*abs(number).as_integer_ratio()) if number >= 0 else f"(- {_ratio(-number)})"
