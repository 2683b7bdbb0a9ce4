"""Runs a method that decides one conjunction of atoms, on the reduced network, under the search loop.

A method is a generator, so that it keeps its trail or its tableau between turns and reads like its pseudo-code.
It yields after each node. When it is resumed after a candidate, that candidate was no witness. When it returns,
all of the clause that it did not yield as undecided is proved.
"""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnverify.bounds.reduced import Reduced, reduce
from nnverify.engines.roots import open_case, trust_in_bounds
from nnverify.engines.settle import settle_unbounded
from nnverify.engines.task import Finding, Progress, Setting, Steps, Task, clauses_of
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.piecewise import require_piecewise_linear
from nnverify.ir.query import Candidate, Clause, Query
from nnverify.ir.result import Event, Step
from nnverify.search.subproblem import Expansion, Subproblem, Undecided

_STEP_WORK, _STEP_PASSES = 200_000, 200  # a step takes about so much work, and so many passes through the network


class Clausewise:
    batch_size, order = 1, "depth"

    def __init__(
        self,
        method: Callable[[Task], Steps],
        query: Query,
        options: Options,
        tell: Callable[[Event], None],
        trusts: str = "",
    ) -> None:
        require_piecewise_linear(query.network, options.engine, "--engine auto")
        self._method, self.query, self.options, self.tell = method, query, options, tell
        self.trusts = trusts or trust_in_bounds(options)
        self._roots: dict[int, tuple[list[Interval], int, Reduced | None]] = {}
        self._clauses: list[tuple[Clause, float]] = []  # each with its share of the region
        self._runs: dict[int, Iterator[Finding | Subproblem]] = {}
        self._lock = threading.Lock()

    def start(self) -> Expansion:
        """A subproblem's state is the number of its clause."""
        subproblems = []
        for case in range(len(self.query.cases)):
            clauses = clauses_of(self.query, case)
            for clause in clauses:
                share, state = 1 / len(self.query.cases) / len(clauses), np.array([len(self._clauses)], float)
                subproblems.append(Subproblem(case, self.query.box(case), -np.inf, share, state, case))
                self._clauses.append((clause, share))
        return Expansion(open=subproblems[::-1])

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        (subproblem,), step_work = subproblems, _STEP_WORK + _STEP_PASSES * self.query.network.pass_work
        number, nodes, spent = int(subproblem.state[0]), 0, step_work
        run = self._runs.pop(number, None) or self._run(subproblem)
        for step in run:
            spent += step_work
            if isinstance(step, Progress):
                nodes += 1
                subproblem = subproblem._replace(share=self._clauses[number][1] * (1 - step.proved))
            elif isinstance(step, Subproblem):
                subproblem = step
            if spent >= budget or isinstance(step, Candidate | Undecided):
                self._runs[number] = run
                found = [step] if isinstance(step, Candidate) else []
                return Expansion([subproblem], found, [step] if isinstance(step, Undecided) else [], nodes, spent)
        return Expansion(nodes=max(nodes, 1), work=spent)

    def _root(self, case: int) -> tuple[list[Interval], int, Reduced | None]:
        with self._lock:
            if case not in self._roots:
                ranges, _, is_refuted, goal = open_case(self.query, case, self.options)
                self._roots = {case: (ranges, goal, None if is_refuted else reduce(self.query.network, ranges))}
            return self._roots[case]

    def _run(self, subproblem: Subproblem) -> Iterator[Finding | Subproblem]:
        clause, _ = self._clauses[int(subproblem.state[0])]
        ranges, goal, reduced = self._root(subproblem.case)
        bound = float(np.max(ranges[-1].lower[clause.forms] - clause.limits))
        if self.options.trace:
            if len(self._clauses) > 1:
                self.tell(Step(f"clause   {int(subproblem.state[0]) + 1} of {len(self._clauses)}"))
            unstable = f"; {reduced.unstable} unstable neurons" if reduced else ""
            self.tell(
                Step(f"bound    {self.options.tightening} bounds give a margin of at least {bound:.6g}{unstable}")
            )
        if bound > 0 or reduced is None:
            return
        if not reduced.is_finite:
            settled = settle_unbounded(self.query, subproblem)
            yield from settled.candidates
            yield from settled.undecided
            return
        task = Task(
            Setting(self.query, self.options, self.tell),
            subproblem._replace(bound=bound, goal=goal),
            clause,
            ranges,
            reduced,
        )
        yield task.subproblem
        for step in self._method(task):
            yield step
            if task.is_settled:
                return
