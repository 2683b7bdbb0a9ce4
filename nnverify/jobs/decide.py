"""One verification, from the files to the result. It runs inside a worker."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnverify.attack.gradient import Attack
from nnverify.engines import choose_engine, make_engine, opaque
from nnverify.engines.settle import UNBOUNDED
from nnverify.ir.declared import Models
from nnverify.ir.errors import InputError
from nnverify.ir.formula import atoms
from nnverify.ir.options import Options
from nnverify.ir.problem import Model, Problem, Property, hull
from nnverify.ir.query import Query
from nnverify.ir.result import Event, Result, Statistics, Verdict
from nnverify.ir.rounding import FLOAT32, REAL, Precision
from nnverify.jobs.load import Load, load_problem
from nnverify.jobs.load import load_model as load_model
from nnverify.jobs.overflow import can_overflow
from nnverify.jobs.replay import Replay
from nnverify.jobs.runtime import Runtime
from nnverify.jobs.scene import scene_of
from nnverify.jobs.vacuity import vacuity
from nnverify.passes.difference import use_differences
from nnverify.passes.endings import use_endings, without_unread_opaque
from nnverify.passes.prepare import prepare
from nnverify.passes.ties import tie_inputs
from nnverify.search.loop import Outcome, Search
from nnverify.search.subproblem import Engine
from nnverify.solvers.input_bounds import bound_inputs

if TYPE_CHECKING:
    from nnverify.properties.statement import Claim


class Crew(NamedTuple):
    """Who does the work of a search."""

    engine: Engine
    attack: Attack | None
    threads: int


Tell = Callable[[Event], None]


def local_crew(query: Query, options: Options, tell: Tell) -> Crew:
    engine = make_engine(choose_engine(options), query, options, tell)
    return Crew(engine, Attack(query, options.seed) if options.attack else None, options.threads)


def decide(
    models: Models,
    source: "str | Claim",
    options: Options,
    deadline: float,
    tell: Tell,
    *,
    load: Load = load_model,
    hire: Callable[[Query, Options, Tell], Crew] = local_crew,
    strict: bool = False,
) -> Result:
    """With `strict`, a property that holds of every network is an error, where otherwise it earns a warning."""
    began = time.monotonic()
    problem, runtime = load_problem(models, source, load)
    prop, arithmetic = problem.property, _declared_arithmetic(problem)
    options = replace(options, arithmetic=arithmetic or options.arithmetic)
    if strict and (cause := vacuity(problem, thorough=True)):
        raise InputError(prop.path, cause)
    if problem.cases:
        runtime.check_reading(problem.cases[0].box)
    loaded = time.monotonic()

    def timed(statistics: Statistics) -> Statistics:
        return statistics._replace(load_seconds=loaded - began, solve_seconds=time.monotonic() - loaded)

    def tell_timed(event: Event) -> None:
        tell(timed(event) if isinstance(event, Statistics) else event)

    if options.certificate:
        from nnverify.jobs.prove import solve_with_proof

        result = solve_with_proof(problem, runtime, options, deadline, tell_timed)
    else:
        result = solve(problem, runtime, options, deadline, tell_timed, hire)
    scene = scene_of(result.witness, problem) if result.witness else None
    warnings = warnings_of(problem, result.verdict)
    return result._replace(statistics=timed(result.statistics), warnings=warnings, scene=scene, arithmetic=arithmetic)


def _declared_arithmetic(problem: Problem) -> str | None:
    if not problem.property.is_about_execution:
        return None
    if problem.model.precision != FLOAT32:
        cause = f"{problem.model.path} computes in float16, whose rounding is not covered; declare its tensors as real"
        raise InputError(problem.property.path, cause)
    return "float32"


def solve(
    problem: Problem,
    runtime: Runtime,
    options: Options,
    deadline: float,
    tell: Tell,
    hire: Callable[[Query, Options, Tell], Crew] = local_crew,
) -> Result:
    if not problem.cases or not (problem := tie_inputs(specialise(problem, runtime))).cases:
        return Result(Verdict.UNSAT, statistics=Statistics(proved=1.0))
    return search(problem, query_for(problem, options), runtime, options, deadline, tell, hire)


def search(
    problem: Problem,
    query: Query,
    runtime: Runtime,
    options: Options,
    deadline: float,
    tell: Tell,
    hire: Callable[[Query, Options, Tell], Crew] = local_crew,
) -> Result:
    name = choose_engine(options)
    if opaque.obstacle(query):
        name, (engine, attack, threads) = opaque.NAME, Crew(opaque.make(query, options, tell), None, options.threads)
    else:
        engine, attack, threads = hire(query, options, tell)
    replay = Replay(runtime, problem, query, options.seed)
    outcome = Search(engine, attack, replay, tell, options.memory_limit).run(threads, deadline)
    name = getattr(engine, "name", name)  # `auto` names the engine that had the last turn
    verdict, reason = _conclude(outcome, query, problem.property, deadline)
    trusts = with_evaluated(engine.trusts, problem.model)
    result = Result(verdict, reason, outcome.witness, outcome.statistics, (), name, trusts)
    return result._replace(has_stragglers=outcome.has_stragglers)


def specialise(problem: Problem, runtime: Runtime) -> Problem:
    """What cannot be bounded may yet be evaluated, where the property fixes its inputs."""
    return problem._replace(model=runtime.specialised(hull(problem.cases))) if problem.model.obstacles else problem


def query_for(problem: Problem, options: Options) -> Query:
    precision = precision_of(options, problem.model)
    problem = use_differences(without_unread_opaque(use_endings(problem, precision)), precision)
    return bound_inputs(prepare(problem, precision))


def precision_of(options: Options, model: Model) -> Precision:
    if options.arithmetic == "real":
        return REAL
    if model.precision != FLOAT32:
        raise InputError(model.path, "computes in float16, whose rounding is not covered; use --arithmetic real")
    return FLOAT32


def with_evaluated(trusts: str, model: Model) -> str:
    """All that a proof takes on trust, with the nodes that were evaluated in reading the model."""
    if not model.evaluated or opaque.RUNTIME_TRUST in trusts:
        return trusts
    nodes = model.evaluated[0].place + " and others" * (len(model.evaluated) > 1)
    return f"{opaque.RUNTIME_TRUST} of {nodes} on constants" + f", and on {trusts}" * bool(trusts)


def _conclude(outcome: Outcome, query: Query, prop: Property, deadline: float) -> tuple[Verdict, str]:
    if opaque.obstacle(query) and not opaque.is_table(query) and outcome.verdict != Verdict.SAT:
        return Verdict.UNKNOWN, opaque.give_up_reason(query)
    if outcome.verdict == Verdict.UNSAT and may_overflow_in(query, deadline):
        if time.monotonic() >= deadline:
            return Verdict.TIMEOUT, ""
        _require_bounds(query, prop)
        return Verdict.UNKNOWN, "the property holds unless float32 overflows, which could not be ruled out"
    if outcome.verdict == Verdict.UNKNOWN and outcome.undecided:
        if outcome.undecided.reason == UNBOUNDED:
            _require_bounds(query, prop)
        return Verdict.UNKNOWN, outcome.undecided.reason
    return outcome.verdict, ""


def may_overflow_in(query: Query, deadline: float) -> bool:
    # A table holds the executed values themselves.
    return query.precision != REAL and not opaque.obstacle(query) and can_overflow(query, deadline)


def _require_bounds(query: Query, prop: Property) -> None:
    for box, _ in query.cases:
        for index in np.flatnonzero(np.isinf(box.lower) | np.isinf(box.upper)):
            sides = " or ".join(side for side in ("lower", "upper") if np.isinf(getattr(box, side)[index]))
            cause = f"{prop.name(('X', int(index)))} has no {sides} bound, and the query could not be decided without"
            raise InputError(prop.path, f"{cause}; on a small network, --engine smt needs none")


def warnings_of(problem: Problem, verdict: Verdict) -> tuple[str, ...]:
    prop = problem.property
    if problem.cases and not any(kind == "Y" for atom in atoms(prop.formula) for (kind, _), _ in atom.form):
        return (f"{prop.path}: nothing is asserted of any output; is the file complete?",)
    cause = vacuity(problem) if verdict == Verdict.UNSAT else ""
    return (f"{prop.path}: {cause}",) if cause else ()
