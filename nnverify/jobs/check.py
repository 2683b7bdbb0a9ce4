"""Checks the evidence for an answer: a certificate, or a witness. It runs inside a worker."""

from collections.abc import Callable

from nnverify.certificate.check import Checker, RejectedError
from nnverify.certificate.file import decode
from nnverify.certificate.statement import digests, state
from nnverify.frontend.files import as_text, read_file
from nnverify.frontend.witness import read_witness
from nnverify.ir.declared import Models
from nnverify.ir.options import Options
from nnverify.ir.problem import Problem
from nnverify.ir.result import CERTIFICATE_SIGNATURE, Event, Result, Statistics, Verdict
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.jobs.decide import warnings_of, with_evaluated
from nnverify.jobs.load import load_problem
from nnverify.jobs.replay import Confirmation
from nnverify.jobs.runtime import Runtime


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
    """A value printed with few digits may lie outside its range, while the one that the model receives is inside."""
    prop, confirmation = problem.property, Confirmation(runtime, problem.property)
    written = read_witness(path, text, prop)
    for inputs in (written, runtime.rounded(written)):
        if witness := confirmation.witness(inputs, runtime.run(inputs)):
            return Result(Verdict.SAT, witness=witness)
    for index in (~prop.box.admits(written) & ~prop.box.admits(inputs)).nonzero()[0].tolist():
        limits = f"{float(prop.box.lower[index])!r} to {float(prop.box.upper[index])!r}"
        return Result(
            Verdict.UNKNOWN, f"{prop.name(('X', index))} = {float(written[index])!r} is outside its range, {limits}"
        )
    return Result(
        Verdict.UNKNOWN, "its inputs, with the outputs that onnxruntime gives for them, do not meet the formula"
    )
