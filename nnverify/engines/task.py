"""One conjunction of atoms on a reduced network, with the tools of every method that decides one."""

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nnverify.bounds.reduced import Reduced
from nnverify.engines.settle import settle, too_close
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.query import MAX_CLAUSES, Candidate, Clause, Query
from nnverify.ir.result import Event, Step
from nnverify.native.arrays import Indices, Vector
from nnverify.search.subproblem import Subproblem, Undecided

if TYPE_CHECKING:
    from nnverify.bounds.phases import PhaseBounds
    from nnverify.solvers.clause_lp import ClauseLP

_MAX_UNDECIDED = 20  # leaves of one clause; by then a proof is lost, and a witness unlikely


class Progress(NamedTuple):
    proved: float = 0.0  # share of the clause's search tree


Finding = Progress | Candidate | Undecided
Steps = Iterator[Finding]


class Setting(NamedTuple):
    query: Query
    options: Options
    tell: Callable[[Event], None]


def clauses_of(query: Query, case: int) -> list[Clause]:
    if (clauses := query.conditions.clauses(case, MAX_CLAUSES)) is None:
        raise UnsuitedError(f"the property multiplies out to over {MAX_CLAUSES:,} conjunctions", "--engine input-bab")
    return clauses


class Task:
    """One clause of one case, and the tools that all methods share."""

    def __init__(
        self, setting: Setting, subproblem: Subproblem, clause: Clause, ranges: list[Interval], reduced: Reduced
    ) -> None:
        self._query, self.options, self.tell = setting
        self.subproblem, self.clause, self.reduced, self.proof = subproblem, clause, reduced, setting.query.proof
        self.goal = self.proof.clause_goal(subproblem.case, clause.number)
        self.is_settled = False
        """Set once there is nothing more to find, whatever the method has left to search."""
        self._ranges, self._has_tied, self._undecided = ranges, False, 0

    @cached_property
    def lp(self) -> "ClauseLP":
        from nnverify.solvers.clause_lp import ClauseLP

        return ClauseLP(self.reduced, self.clause)

    def phase_bounds(self) -> "PhaseBounds":
        from nnverify.bounds.phases import PhaseBounds

        return PhaseBounds(self.reduced, self.clause, self.options.tightening == "interval", self.tell, self.proof)

    @property
    def root_bounds(self) -> Interval:
        """Of the inputs, then the neurons."""
        return Interval(*np.hstack([self.reduced.box, self.reduced.ranges.part(slice(self.reduced.unstable))]))

    def trace(self, action: str, text: Callable[[], str], depth: int = 0) -> None:
        if self.options.trace:
            self.tell(Step(f"{'  ' * depth}{action:9}{text()}"))

    def describe(self, neuron: int, phase: int) -> str:
        return f"{self.reduced.neurons[neuron]} {'active' if phase > 0 else 'inactive'}"

    def bound_by_lp(self) -> Generator[Progress, None, tuple[float, Vector | None]]:
        """One node: the triangle LP with no phase fixed. Returns its certified bound and its optimal input."""
        bound, point, duals = self.lp.least_margin()
        if bound > 0:
            self.note_duals(self.goal, duals)
        self.trace("bound", lambda: f"the LP gives a margin of at least {bound:.6g}")
        yield Progress()
        return bound, point

    def note_duals(self, goal: int, duals: Vector) -> None:
        """Those of an encoding's rows close the goal. The neurons' come first and the atoms' last."""
        if self.proof:
            neurons, forms = self.reduced.unstable, self.clause.forms
            weights = np.bincount(forms, np.maximum(-duals[len(duals) - len(forms) :], 0.0), self.reduced.forms)
            self.proof.refute(goal, self.clause.label, self.reduced.variables, np.append(duals[:neurons], weights))

    def halves(self, goal: int, neuron: int, phase: int) -> tuple[int, int]:
        """The goal with that phase, and the one with the other."""
        inactive, active = self.proof.split(goal, self.reduced.variables[neuron]).tolist()
        return (active, inactive) if phase > 0 else (inactive, active)

    def offer(self, point: Vector, depth: int = 0) -> Steps:
        shown = self._query.all_inputs(point)[:8]
        self.trace("try", lambda: f"the input ({', '.join(f'{x:.6g}' for x in shown)})", depth)
        yield Candidate(self.subproblem.case, point)
        self.trace("miss", lambda: "it is no counterexample", depth)

    def try_phases(self, phases: Indices, depth: int = 0) -> Steps:
        """Offer the point of a linear piece that is deepest inside the clause, and so safest from rounding."""
        if (point := self.lp.deepest_point(phases)) is not None:
            yield from self.offer(point, depth)

    def finish_leaf(self, phases: Indices, depth: int, goal: int) -> Steps:
        """For a piece with every phase fixed that the method has not refuted: a witness, a tie, or undecided."""
        if (check := self.lp.check(phases)).conflict is not None:
            self.note_duals(goal, check.duals)
            self.trace("prune", lambda: "every phase is fixed, and the LP is infeasible", depth)
            return
        yield from self.try_phases(phases, depth)
        if not self._has_tied:
            self._has_tied = True
            self.is_settled = yield from self.settle(self.subproblem.goal)
        if not self.is_settled and not (yield from self.settle(goal, phases)):
            self._undecided += 1
            self.is_settled = self._undecided >= _MAX_UNDECIDED
            leaf = self.subproblem._replace(bound=0.0, share=self.subproblem.share / _MAX_UNDECIDED)
            yield too_close(self._query, leaf)

    def settle(self, goal: int, phases: Indices | None = None) -> Generator[Candidate, None, bool]:
        """Whether exact arithmetic proves the whole case, or its part with all these phases."""
        chosen = None if phases is None else dict(zip(self.reduced.neurons, phases.tolist(), strict=True))
        settled = settle(self._query, self.subproblem._replace(goal=goal), self._ranges, chosen)
        self.trace("exact", lambda: "a tie, in rationals: " + ("still open" if settled.open else "no solution"))
        yield from settled.candidates
        return not settled.open
