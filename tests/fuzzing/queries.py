"""One problem, put to several engines, whose answers are judged by the oracles and by each other's witnesses."""

import importlib
import math
import threading
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import z3
from support import save

from fuzzing import oracles
from fuzzing.dice import Dice
from fuzzing.execution import RUNTIMES, emulated
from fuzzing.finding import Fault, Finding
from fuzzing.graph import Array
from fuzzing.problems import Problem, random_problem
from nnverify.ir.options import Options
from nnverify.ir.result import Result
from nnverify.jobs import warmup
from nnverify.jobs.check import check
from nnverify.jobs.decide import decide
from nnverify.jobs.load import load_problem
from nnverify.jobs.replay import Replay

ENGINES = ("auto", "input-bab", "relu-bab", "planet", "reluplex", "lp", "milp", "smt")
_BRIEF, _PATIENT, _GRACE = 0.01, 0.3, 3.0  # seconds of CPU time
_FEW_KINKS = 16


def warm_up() -> None:
    """So that no query's time goes to loading."""
    warmup.warm_up()
    for module in (*(f"engines.{engine}" for engine in ENGINES), "solvers.clause_lp", "solvers.tightening"):
        importlib.import_module(f"nnverify.{module.replace('-', '_')}")


@dataclass
class Files:
    paths: tuple[str, ...]  # of a model and a property

    @staticmethod
    def of(problem: Problem, folder: Path) -> "Files":
        return Files(save(folder, problem.graph.model(), problem.text()))

    @cached_property
    def loaded(self) -> tuple[Any, ...]:
        """Reading and checking them costs as much as an easy search, so it is done once."""
        problem, runtime = load_problem(*self.paths)
        if problem.cases:
            runtime.check_reading(problem.cases[0].box)
        runtime.check_reading = lambda *_: None
        return problem, runtime

    def check(self, evidence: Path) -> Result:
        with patch("nnverify.jobs.check.load_problem", lambda *_: self.loaded):
            return check(*self.paths, str(evidence), "real", math.inf, lambda _: None)

    @property
    def contents(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in map(Path, self.paths)}


class Query(NamedTuple):
    """How a problem is put to the verifier."""

    options: dict[str, Any]
    is_blind: bool = False  # no candidate is accepted, so that a lucky witness cannot hide a false proof
    limit: float = _BRIEF

    def ask(self, files: Files) -> Result:
        """Time is CPU time, so that a busy machine changes nothing. It ends with the search's last thread."""
        others, loaded = set(threading.enumerate()), files.loaded
        with ExitStack() as patches:
            patches.enter_context(patch("nnverify.jobs.decide.load_problem", lambda *_: loaded))
            patches.enter_context(patch("time.monotonic", time.process_time))
            patches.enter_context(patch.object(z3.Solver, "check", oracles.checked_briefly))
            if self.limit <= _BRIEF:  # which would all go to one candidate's neighbours, or to one tie
                patches.enter_context(patch("nnverify.jobs.replay._ATTEMPTS", 6))
                patches.enter_context(patch("nnverify.solvers.exact._BUDGET", 5000))
            if self.is_blind:
                patches.enter_context(patch.object(Replay, "__call__", lambda *_: None))
            result = decide(*files.paths, Options(**self.options), time.monotonic() + self.limit, lambda _: None)
            while busy := [thread for thread in threading.enumerate() if thread.is_alive() and thread not in others]:
                busy[0].join()
        return result


def random_queries(dice: Dice, problem: Problem, least_limit: float) -> list[Query]:
    """One for each engine that takes the problem, though `smt` is too slow to be asked every time."""
    chosen = [engine for engine in ENGINES if _suits(engine, problem) and (engine != "smt" or dice.one_in(3))]
    limit = max(least_limit, _PATIENT if dice.one_in(100) else _BRIEF)
    return [Query(random_options(dice, engine, problem), dice.one_in(16), limit) for engine in chosen]


def _suits(method: object, problem: Problem) -> bool:
    """Only a supervisor can stop a MIP solver or Z3, so these get small problems."""
    if method in ("milp", "smt"):
        return problem.graph.is_piecewise_linear and problem.graph.kinks <= _FEW_KINKS
    return problem.graph.is_piecewise_linear or method not in ("planet", "reluplex", "lp")


def random_options(dice: Dice, engine: str, problem: Problem) -> dict[str, Any]:
    is_float32 = dice.one_in(4) or problem.family == "float32"
    options = {
        "engine": engine,
        "arithmetic": "float32" if is_float32 else "real",
        "attack": dice.one_in(3),
        "workers": 1 + dice.one_in(8),
        "seed": dice.below(100),
    }
    for option in fields(Options):
        if engine in option.metadata.get("engines", ()) and dice.one_in(4):
            values = option.metadata.get("choices", (0, 2, 8))
            values = [value for value in values if _suits(value, problem) and (value != "milp" or dice.one_in(4))]
            options[option.name] = dice.pick(values)
    if engine == "milp":
        options["mip_solver"] = dice.pick(("scip", "highs", "cbc"))
    return options


class Judge:
    """Asks an oracle only when an answer needs it, and once."""

    def __init__(self, problem: Problem, model: str, witnesses: list[Array], counts: Counter[str]) -> None:
        self._problem, self._points, self._counts = problem, [problem.point, *witnesses], counts
        self._session = cache(lambda is_optimised: oracles.session_of(model, is_optimised))

    def objection(self, query: Query, result: Result) -> str:
        """Why the answer is wrong, if it is."""
        if result.verdict == "sat":
            self._counts["oracle: onnxruntime replays a witness"] += 1
            point = np.array(result.witness.inputs)
            is_true = all(self._is_violated_in_onnxruntime(point, is_optimised) for is_optimised in (False, True))
            return "" if is_true else f"in onnxruntime, {point.tolist()} is no counterexample"
        if result.verdict != "unsat":
            return ""
        covers_execution = "float32" in (query.options["arithmetic"], self._problem.dialect)
        return self._real_violation or (self._executed_violation if covers_execution else "")

    def _is_violated_in_onnxruntime(self, point: Array, is_optimised: bool) -> bool:
        return oracles.is_violated_by(self._problem, point, oracles.executed(self._session(is_optimised), point))

    @cached_property
    def _real_violation(self) -> str:
        problem = self._problem
        self._counts["oracle: rationals try the known points"] += 1
        for point in self._points:
            if oracles.is_violated_exactly(problem, point):
                return f"in real arithmetic, {point.tolist()} is a counterexample"
        if not _suits("smt", problem):
            return ""
        self._counts[f"oracle: Z3 answers {(verdict := oracles.z3_verdict(problem))}"] += 1
        return "Z3 finds a counterexample" if verdict == "sat" else ""

    @cached_property
    def _executed_violation(self) -> str:
        self._counts["oracle: float32 executions try the known points"] += 1
        for point in self._points:
            if self._is_violated_in_onnxruntime(point, is_optimised=False):
                return f"in onnxruntime, {point.tolist()} is a counterexample"
        for runtime in RUNTIMES:
            outputs = emulated(self._problem.graph, np.array(self._points), runtime)
            for point, own in zip(self._points, outputs, strict=True):
                if oracles.is_violated_by(self._problem, point, own):
                    return f"in {runtime}, {point.tolist()} is a counterexample"
        return ""


def examine(dice: Dice, folder: Path, family: str | None = None, limit: float = 0.0) -> Finding:
    problem = random_problem(dice, family)
    return put(problem, random_queries(dice, problem, limit), Files.of(problem, folder))[0]


def put(problem: Problem, queries: list[Query], files: Files) -> tuple[Finding, list[Result]]:
    counts, results = Counter({f"problems: {problem.family}": 1}), []

    def failed(kind: str, detail: str, query: Query) -> tuple[Finding, list[Result]]:
        return Finding(counts, Fault(kind, f"{query.options}: {detail}", files.contents, query._asdict())), results

    for query in queries:
        began = time.process_time()
        try:
            results.append(query.ask(files))
        except Exception as error:  # even a clear refusal, since the query is valid
            return failed(f"crash: {type(error).__name__}", traceback.format_exc(-4), query)
        if (spent := time.process_time() - began) > query.limit + _GRACE:
            return failed("overrun", f"took {spent:.1f} s", query)
        counts.update(["queries", f"engine: {query.options['engine']}", f"answer: {results[-1].verdict}"])
    judge = Judge(problem, files.paths[0], [np.array(r.witness.inputs) for r in results if r.witness], counts)
    for query, result in zip(queries, results, strict=True):
        if objection := judge.objection(query, result):
            return failed(f"wrong: {result.verdict}", objection, query)
    return Finding(counts), results
