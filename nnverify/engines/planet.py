"""`planet`: a SAT search over ReLU phases, with the triangle LP as its theory.

Accepts: ReLU networks, with any formula that multiplies out to a few thousand conjunctions.
Method: decide a phase, propagate unit clauses, infer the phases that bounds imply, and check the LP. An infeasible
    LP yields a small clause, which is learned; the search then jumps back to the latest decision that it involves.
Sound: yes; every clause rests on a dual vector or a linear bound, with rounding accounted for.
Complete: yes, with ties settled in rationals.
After: Ehlers, ATVA 2017. Implied phases come from linear bounds, or with `--tighten interval` from intervals as in the
    paper. The conflict comes from the duals of one elastic LP, not from a series of them. The LP is checked less
    often while it finds no conflicts.
"""

from functools import partial

import numpy as np

from nnverify.engines.clausewise import Clausewise
from nnverify.engines.task import Progress, Steps, Task
from nnverify.native.arrays import Vector
from nnverify.solvers.sat import BY_DECISIONS, Literals, Trail

_MAX_PATIENCE = 64  # nodes between two checks of the LP


def search_phases(task: Task) -> Steps:
    planet = _Planet(task)
    while True:
        conflict = planet.propagate()
        if conflict is None and planet.is_lp_due():
            conflict = planet.check_lp()
            if conflict is None and planet.feasible.all():
                yield from task.try_phases(planet.feasible, planet.trail.level)
        if conflict is None and planet.trail.signs.all():
            yield from task.finish_leaf(planet.trail.signs, planet.trail.level, planet.notes.goal)
            conflict = planet.all_decisions()
        yield Progress(planet.proved)
        if conflict is None:
            planet.decide()
        elif not planet.backjump(conflict):
            return


class _Planet:
    def __init__(self, task: Task) -> None:
        self._task, self.trail = task, Trail(task.reduced.unstable)
        self.notes = _Notes(task, self.trail)
        self._theory = task.phase_bounds()
        self._bounds = [task.root_bounds]  # at each decision level
        self.feasible = np.zeros_like(self.trail.signs)  # phases that are known to fit the LP together
        self._patience = self._skipped = 0
        self._shares = [1.0]  # of the search tree, at each decision level
        self.proved = 0.0

    def propagate(self) -> Literals | None:
        """Unit clauses and implied phases in turn, until neither has more to say."""
        trail, forced = self.trail, [0]
        while True:
            more, conflict = trail.propagate()
            self._trace("unit", more)
            self.notes.forced(more)
            if conflict is not None or not (forced or more):
                return conflict
            self._bounds[-1], margin, self.notes.goal = self._theory.narrow(
                self._bounds[-1], trail.chosen, self.notes.goal
            )
            if margin > 0:
                self._task.trace("prune", lambda: "bounds refute these phases", trail.level)
                return self.all_decisions()
            lower, upper = self._bounds[-1].part(slice(self._task.reduced.inputs, None))
            # A phase is active where z > 0 and inactive elsewhere, so that each input has just one.
            implied = np.flatnonzero((trail.signs == 0) & ((lower > 0) | (upper <= 0)))
            literals = ((implied + 1) * np.where(upper[implied] <= 0, -1, 1)).tolist()
            for literal in literals:
                trail.assign(literal, BY_DECISIONS)
            self._trace("imply", literals)
            forced = []

    def is_lp_due(self) -> bool:
        signs = self.trail.signs
        self._skipped += 1
        is_known = self.feasible.any() and np.all((signs == 0) | (signs == self.feasible))
        return not is_known and (self._skipped > self._patience or bool(signs.all()))

    def check_lp(self) -> Literals | None:
        needed, self.feasible, duals = self._task.lp.check(self.trail.signs)
        self._skipped = 0
        if needed is None:
            self._patience = min(self._patience + 1, _MAX_PATIENCE)
            self._task.trace("check", lambda: "the LP is feasible", self.trail.level)
            return None
        self._patience //= 2
        clause: Literals = (-(needed + 1) * self.trail.signs[needed]).tolist()
        self._task.trace(
            "learn",
            lambda: f"the LP is infeasible, so: {self._words(clause, ' or ') or 'no solution'}",
            self.trail.level,
        )
        self.trail.learn(clause)
        self.notes.learned(clause, duals)
        return clause

    def all_decisions(self) -> Literals:
        return [-decision for decision in self.trail.decisions]

    def decide(self) -> None:
        neuron = self._theory.choose(self.trail.signs == 0)
        literal = (neuron + 1) * (int(self.feasible[neuron]) or 1)
        self._trace("decide", [literal])
        self.trail.decide(literal)
        self.notes.decided(literal)
        self._bounds.append(self._bounds[-1])
        self._shares.append(self._shares[-1] / 2)

    def backjump(self, conflict: Literals) -> bool:
        """False if there is no decision left to undo."""
        if (clause := self.trail.backjump(self.notes.closed(conflict))) is None:
            return False
        level = self.trail.level
        self._task.trace("backjump", lambda: f"to level {level}, where {self._words(clause[:1])} follows", level)
        del self._bounds[level + 1 :], self._shares[level + 1 :]
        self._shares[level] /= 2
        self.proved = 1 - self._shares[-1] - sum(self._shares[:-1]) / 2
        return True

    def _trace(self, action: str, literals: Literals) -> None:
        if literals:
            self._task.trace(action, lambda: self._words(literals), self.trail.level)

    def _words(self, literals: Literals, separator: str = ", ") -> str:
        return separator.join(self._task.describe(abs(literal) - 1, literal) for literal in literals)


class _Notes:
    """The search as proof steps. They form a tree, so a conflict then undoes just the latest decision that it needs."""

    def __init__(self, task: Task, trail: Trail) -> None:
        self._task, self._trail, self.goal = task, trail, task.goal
        self._earlier: list[tuple[int, int]] = []  # of each decision: the goal that it split, and the other half
        self._duals: dict[frozenset[int], Vector] = {}

    def learned(self, clause: Literals, duals: Vector) -> None:
        if self._task.proof:
            self._duals[frozenset(clause)] = duals

    def forced(self, literals: Literals) -> None:
        for literal in literals if self._task.proof else ():
            self.goal, other = self._task.halves(self.goal, abs(literal) - 1, literal)
            self._task.note_duals(other, self._duals[frozenset(self._trail.reasons[literal])])

    def decided(self, literal: int) -> None:
        if self._task.proof:
            whole, (self.goal, other) = self.goal, self._task.halves(self.goal, abs(literal) - 1, literal)
            self._earlier.append((whole, other))

    def closed(self, conflict: Literals) -> Literals:
        """The conflict to jump back by."""
        if not self._task.proof:
            return conflict
        level = self._trail.level_of(conflict)
        if (duals := self._duals.get(frozenset(conflict))) is not None:
            self._task.note_duals([*self._earlier, (self.goal,)][level][0], duals)
        if level:
            self.goal, self._earlier = self._earlier[level - 1][1], self._earlier[: level - 1]
        return [-decision for decision in self._trail.decisions[:level]]


make = partial(Clausewise, search_phases)
