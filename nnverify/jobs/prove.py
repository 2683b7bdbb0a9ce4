"""A verification whose `unsat` comes with a certificate. It runs inside a worker."""

from nnverify.certificate.assemble import assemble
from nnverify.certificate.file import Certificate, encode
from nnverify.certificate.statement import Statement, digests, state
from nnverify.ir.formula import all_of, any_of
from nnverify.ir.options import Options
from nnverify.ir.problem import Case, Problem
from nnverify.ir.proof import Proof
from nnverify.ir.result import Result, Statistics, Verdict
from nnverify.ir.steps import NO_STEPS, Steps
from nnverify.jobs.decide import Tell, precision_of, search, with_evaluated
from nnverify.jobs.runtime import Runtime
from nnverify.passes.prepare import prepare

_MARGIN = 16  # how many times the checker's own rounding the engines allow for, so that it confirms their bounds
_NO_STEP = "the property holds, but a part of the proof cannot be stated in a certificate"


def solve_with_proof(problem: Problem, runtime: Runtime, options: Options, deadline: float, tell: Tell) -> Result:
    """The rewrites and the bounds that have no proof step are left out."""
    precision = precision_of(options, problem.model)
    statement = state(problem, precision)
    cases = tuple(Case(box, any_of(map(all_of, clauses))) for box, clauses in statement.cases)
    if not cases:
        return _certified(
            Result(Verdict.UNSAT, statistics=Statistics(proved=1.0)), problem, statement, options, NO_STEPS
        )
    stated, proof = problem._replace(cases=cases), Proof(len(cases))
    query = prepare(stated, precision, _MARGIN * statement.system.gamma)._replace(proof=proof)
    result = search(stated, query, runtime, options, deadline, tell)
    if result.verdict != Verdict.UNSAT:
        return result
    steps = assemble(proof.entries, len(cases), query.free, query.model.nodes[0].size)
    return _certified(result, problem, statement, options, steps)


def _certified(result: Result, problem: Problem, statement: Statement, options: Options, steps: Steps | None) -> Result:
    if steps is None:
        return result._replace(verdict=Verdict.UNKNOWN, reason=_NO_STEP)
    certificate = encode(Certificate(options.arithmetic, digests(problem, statement), steps))
    return result._replace(certificate=certificate, trusts=with_evaluated("", problem.model))
