"""Checks the evidence for an answer: a certificate, or a witness. It runs inside a worker."""

from collections.abc import Callable

import numpy as np

from nnverify.certificate.check import Checker, RejectedError
from nnverify.certificate.file import decode
from nnverify.certificate.statement import digests, state
from nnverify.frontend.files import as_text, read_file
from nnverify.frontend.witness import read_witness
from nnverify.ir.declared import Models
from nnverify.ir.options import Options
from nnverify.ir.problem import Box, Problem
from nnverify.ir.result import CERTIFICATE_SIGNATURE, Event, Result, Statistics, Verdict
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.jobs.decide import warnings_of, with_evaluated
from nnverify.jobs.load import load_problem
from nnverify.jobs.replay import Confirmation
from nnverify.jobs.runtime import Runtime
from nnverify.native.arrays import Flags, Vector


def check(
    models: Models, prop: str, path: str, arithmetic: str, deadline: float, tell: Callable[[Event], None]
) -> Result:
    """`unsat` or `sat` if the file shows that, and `unknown`, with the reason, if it does not."""
    content, (problem, runtime) = read_file(path), load_problem(models, prop)
    if not content.startswith(CERTIFICATE_SIGNATURE):
        return _check_witness(path, as_text(content), problem, runtime)
    certificate = decode(path, content)
    if certificate.arithmetic == "real" and (arithmetic != "real" or problem.property.is_about_execution):
        return Result(Verdict.UNKNOWN, "it is for real arithmetic, and does not cover float32 execution")
    if certificate.arithmetic != "real" and problem.model.precision != FLOAT32:
        return Result(Verdict.UNKNOWN, "it is for float32 execution, but the model computes in float16")
    statement = state(problem, REAL if certificate.arithmetic == "real" else FLOAT32)
    for name, digest in digests(problem, statement).items():
        if certificate.digests.get(name) != digest:
            return Result(Verdict.UNKNOWN, f"it was made for another {name}")
    if problem.cases:
        runtime.check_reading(problem.cases[0].box)
    try:
        Checker(statement, certificate.steps).run(Options().threads)
    except RejectedError as error:
        return Result(Verdict.UNKNOWN, str(error))
    return Result(
        Verdict.UNSAT,
        statistics=Statistics(proved=1.0, subproblems=len(certificate.steps.kinds)),
        warnings=warnings_of(problem, Verdict.UNSAT),
        trusts=with_evaluated("", problem.model),
        arithmetic=certificate.arithmetic,
    )


def _check_witness(path: str, text: str, problem: Problem, runtime: Runtime) -> Result:
    prop, confirmation = problem.property, Confirmation(runtime, problem.property)
    written = read_witness(path, text, prop)
    received, tried = runtime.rounded(written), set()
    for box, _ in problem.cases:
        if np.array_equal(runtime.rounded(np.clip(written, box.lower, box.upper)), received):  # a quick sieve
            inputs, is_inside = _meant(written, box, confirmation, runtime)
            if is_inside.all() and inputs.tobytes() not in tried:
                tried.add(inputs.tobytes())
                if witness := confirmation.witness(inputs, runtime.run(inputs)):
                    return Result(Verdict.SAT, witness=witness)
    for index in np.flatnonzero(~_meant(written, prop.box, confirmation, runtime)[1]).tolist():
        limits = f"{float(prop.box.lower[index])!r} to {float(prop.box.upper[index])!r}"
        value = f"{prop.name(('X', index))} = {float(written[index])!r}"
        return Result(Verdict.UNKNOWN, f"{value} is outside its range, {limits}")
    cause = "its inputs in the model's type, with the outputs that onnxruntime gives for them, do not meet the formula"
    return Result(Verdict.UNKNOWN, cause)


def _meant(written: Vector, box: Box, confirmation: Confirmation, runtime: Runtime) -> tuple[Vector, Flags]:
    """The inputs as `sat` demands them, and whether each is one that its written value can stand for.

    Printing a value may take it out of its range, and so may rounding one that is written as the bound itself.
    """
    inputs, received = confirmation.representable(written, box), runtime.rounded(written)
    is_tied = np.isin(written, inputs) & box.admits(written) & box.admits(received)  # to an input fixed at, say, 0.1
    return np.where(is_tied, written, inputs), box.admits(written) | (runtime.rounded(inputs) == received)
