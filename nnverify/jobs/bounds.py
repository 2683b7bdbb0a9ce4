"""Verification as optimisation: the range of each output, or an objective's minimum. It runs inside a worker."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nnverify.engines import choose_engine
from nnverify.engines.roots import MIP_TRUST, root_ranges
from nnverify.frontend.cases import split_cases
from nnverify.frontend.vnnlib import read_objective, read_property
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Atom, all_of, double_above, on_inputs
from nnverify.ir.options import Options
from nnverify.ir.piecewise import require_piecewise_linear
from nnverify.ir.problem import Case, Model, Problem
from nnverify.ir.query import Query
from nnverify.ir.result import Bracket, Brackets, Event, Result, Verdict
from nnverify.ir.rounding import REAL
from nnverify.jobs.decide import load_model, precision_of, solve, with_evaluated
from nnverify.jobs.overflow import can_overflow
from nnverify.jobs.runtime import Runtime
from nnverify.jobs.vacuity import vacuity
from nnverify.passes.prepare import prepare
from nnverify.properties.statement import Claim
from nnverify.solvers.exact import nearest_double
from nnverify.solvers.tightening import tighten_layer

_HUGE = sys.float_info.max
_STAGES = {
    "interval": ["interval"],
    "linear": ["linear"],
    "lp": ["linear", "lp"],
    "milp": ["linear", "lp", "milp"],
    "exact": ["linear"],
}
_EMPTY = "the input region is empty, so there is nothing to bound"
_STUCK = "the engine is incomplete, the term is unbounded, or the gap is below the model's rounding error"


class _Target(NamedTuple):
    name: str
    end: str
    excess: Atom  # what is minimised: its form − limit


def bounds(
    model_path: str,
    source: str | Claim,
    objective: str | None,
    method: str,
    gap: float,
    options: Options,
    deadline: float,
    tell: Callable[[Event | Brackets], None],
) -> Result:
    """Tells the brackets as they narrow. The verdict is `unsat` once they are as narrow as was asked."""
    runtime = load_model(model_path)
    if method in ("lp", "milp"):
        require_piecewise_linear(runtime.model.network, f"--method {method}", "--method linear or exact")
    prop = read_property(source, runtime.model) if isinstance(source, str) else source.state(runtime).as_property()
    prop = prop._replace(formula=on_inputs(prop.formula))
    region = Problem(runtime.model, prop, split_cases(prop))
    if vacuity(region):
        raise InputError(prop.path, _EMPTY)
    runtime.check_reading(region.cases[0].box)
    choose_engine(options)
    targets = list(_targets(objective, runtime.model))
    searches, trusts = [_Minimum(region, runtime, target) for target in targets], ""

    def report() -> None:
        tell(Brackets(tuple(search.bracket() for search in searches), with_evaluated(trusts, runtime.model)))

    query = _query_of(region, targets, options)
    may_overflow = query.precision != REAL and can_overflow(query, deadline)
    if may_overflow and time.monotonic() >= deadline:
        return Result(Verdict.TIMEOUT)
    for stage in _STAGES[method]:  # the cheap ones first, in case time runs out
        least = [-np.inf] * len(targets) if may_overflow else _lower_bounds(query, stage, options)
        trusts = MIP_TRUST if stage == "milp" or (stage == "lp" and options.tighten == "milp") else ""
        for search, bound in zip(searches, least, strict=True):
            search.proved = max(search.proved, bound)
        report()
    # In turn, so that one hard end does not keep the others waiting.
    while method == "exact" and (unfinished := [s for s in searches if s.gap > gap and not s.is_stuck]):
        for search in unfinished:
            result = search.narrow(gap, options, deadline, tell)
            trusts = trusts or result.trusts
            report()
            if result.verdict == Verdict.TIMEOUT:
                return result
    if method == "exact" and any(search.gap > gap for search in searches):
        return Result(Verdict.UNKNOWN, _STUCK)
    return Result(Verdict.UNSAT)


def _targets(objective: str | None, model: Model) -> Iterator[_Target]:
    if objective is not None:
        yield _Target(objective, "minimum", read_objective(objective, model))
    for j in range(model.network.nodes[-1].size if objective is None else 0):
        yield _Target(f"Y_{j}", "minimum", Atom(((("Y", j), 1.0),), 0.0, False))
        yield _Target(f"Y_{j}", "maximum", Atom(((("Y", j), -1.0),), 0.0, False))


def _query_of(region: Problem, targets: list[_Target], options: Options) -> Query:
    """On the region's boxes. Each case has one atom for each target, which only serves to name its form."""
    always = all_of(Atom(target.excess.form, _HUGE, False) for target in targets)
    cases = tuple(Case(case.box, always) for case in region.cases)
    return prepare(region._replace(cases=cases), precision_of(options, region.model))


def _lower_bounds(query: Query, method: str, options: Options) -> list[float]:
    """Of each target's form, over all the boxes."""
    forms = query.conditions.forms[query.conditions.atoms_of(0)]
    least = np.full(len(forms), np.inf)
    for case in range(len(query.cases)):
        if method in ("lp", "milp"):
            ranges = root_ranges(query, case, options)
            for stage in ("lp", "milp")[: 1 + (method == "milp")]:
                ranges = tighten_layer(query.network, ranges, len(ranges) - 1, stage, options)
        else:
            ranges = root_ranges(query, case, replace(options, tighten=method))
        least = np.minimum(least, ranges[-1].lower[forms])
    return least.tolist()


class _Minimum:
    """Brackets a minimum by asking for values below thresholds: `sat` lowers the top, `unsat` lifts the bottom."""

    def __init__(self, region: Problem, runtime: Runtime, target: _Target) -> None:
        self._region, self._runtime, self._target = region, runtime, target
        self.proved, self._attained = -np.inf, np.inf
        self._inputs: tuple[float, ...] | None = None
        self._step = 0.0
        self.is_stuck = False

    @property
    def gap(self) -> float:
        return self._attained - self.proved

    def bracket(self) -> Bracket:
        name, end, _ = self._target
        sign, limit = 1 if end == "minimum" else -1, Fraction(self._target.excess.limit)
        proved = -double_above(limit - Fraction(self.proved)) if np.isfinite(self.proved) else -np.inf
        attained = None if self._inputs is None else sign * nearest_double(Fraction(self._attained) - limit) + 0.0
        return Bracket(name, end, sign * proved + 0.0, attained, self._inputs)

    def narrow(self, gap: float, options: Options, deadline: float, tell: Callable[[Event], None]) -> Result:
        """The step below the best value grows while witnesses come, since only proofs near the minimum are costly."""
        step = min(max(self._step, 0.99 * gap), max(self.gap / 2, 0.99 * gap))
        threshold = max(self._attained - step, -_HUGE)
        wanted = Atom(self._target.excess.form, threshold, False)
        prop = self._region.property
        prop = prop if self._inputs is None else prop._replace(formula=all_of([prop.formula, wanted]))
        result = solve(Problem(self._region.model, prop, split_cases(prop)), self._runtime, options, deadline, tell)
        if result.witness:
            values = {"X": result.witness.inputs, "Y": result.witness.outputs}
            value = nearest_double(wanted._replace(limit=0.0).excess(values))
            self.is_stuck = not value < self._attained
            self._step = 0.0 if self._inputs is None else 2 * (self._attained - value)
            self._attained, self._inputs = value, result.witness.inputs
        elif result.verdict == Verdict.UNSAT:
            if self._inputs is None:
                raise InputError(prop.path, _EMPTY)
            self.is_stuck = not threshold > self.proved
            self.proved, self._step = max(self.proved, threshold), step / 8
        elif result.verdict == Verdict.UNKNOWN:
            self.is_stuck = step <= gap
            self._step = step / 3
        return result
