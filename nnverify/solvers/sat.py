"""The Boolean half of a DPLL(T) search: a trail, unit propagation on watched literals, and conflict analysis.

A literal is v + 1 for variable v true, and its negative for false.
Reference: Eén and Sörensson, SAT 2003 (MiniSat).
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

Literals = list[int]

BY_DECISIONS: Literals = []
"""The reason for a literal that the theory derived: all the decisions so far."""


class Trail:
    def __init__(self, variables: int) -> None:
        self.signs = np.zeros(variables, np.int64)  # 1, -1, or 0 if unassigned
        self.chosen = np.zeros(variables, np.int64)  # the same, but 0 where the theory derived it
        self.decisions: Literals = []
        self._trail: Literals = []
        self._level_starts: list[int] = []
        self._levels: dict[int, int] = {}  # of each true literal
        self.reasons: dict[int, Literals] = {}
        self._watches: dict[int, list[Literals]] = defaultdict(list)
        self._propagated = 0

    @property
    def level(self) -> int:
        return len(self.decisions)

    def decide(self, literal: int) -> None:
        self._level_starts.append(len(self._trail))
        self.decisions.append(literal)
        self.assign(literal, [literal])

    def assign(self, literal: int, reason: Literals) -> None:
        """The reason is a clause whose other literals are all false."""
        variable, sign = abs(literal) - 1, 1 if literal > 0 else -1
        self.signs[variable], self.chosen[variable] = sign, 0 if reason is BY_DECISIONS else sign
        self._levels[literal], self.reasons[literal] = len(self.decisions), reason
        self._trail.append(literal)

    def propagate(self) -> tuple[Literals, Literals | None]:
        """Returns the literals that unit clauses forced, and a clause that became false if one did."""
        forced: Literals = []
        true = self._levels
        while self._propagated < len(self._trail):
            false = -self._trail[self._propagated]
            self._propagated += 1
            watching = self._watches.pop(false, [])
            while watching:
                clause = watching.pop()
                if clause[0] == false:
                    clause[:2] = clause[1], false
                spare = (
                    None
                    if clause[0] in true
                    else next((k for k in range(2, len(clause)) if -clause[k] not in true), None)
                )
                if spare:
                    clause[1], clause[spare] = clause[spare], false
                self._watches[clause[1]].append(clause)
                if not spare and -clause[0] in true:
                    self._watches[false] += watching
                    return forced, clause
                if not spare and clause[0] not in true:
                    self.assign(clause[0], clause)
                    forced.append(clause[0])
        return forced, None

    def learn(self, clause: Literals) -> None:
        """Keep a clause that is false now. It is watched where backjumping will free it first."""
        if len(clause) > 1:
            clause = self._latest_first(clause)
            self._watches[clause[0]].append(clause)
            self._watches[clause[1]].append(clause)

    def level_of(self, conflict: Literals) -> int:
        """The decision level at which the clause became false."""
        return max((self._levels[-literal] for literal in conflict), default=0)

    def backjump(self, conflict: Literals) -> Literals | None:
        """Resolve a false clause to its first unique implication point, jump back, and assert the result.

        Returns that clause, or None if the conflict rests on no decision.
        """
        if (level := self.level_of(conflict)) == 0:
            return None
        self._undo(level)
        clause = {literal for literal in conflict if self._levels[-literal] > 0}
        latest = {literal for literal in clause if self._levels[-literal] == level}
        for literal in reversed(self._trail):
            if len(latest) == 1:
                break
            if -literal in latest:
                reason = self.reasons[literal]
                causes = [-decision for decision in self.decisions] if reason is BY_DECISIONS else reason
                clause |= {cause for cause in causes if cause != literal and self._levels[-cause] > 0}
                clause.remove(-literal)
                latest = {cause for cause in clause if self._levels[-cause] == level}
        asserting = self._latest_first(clause)
        self._undo(self._levels[-asserting[1]] if len(asserting) > 1 else 0)
        self.assign(asserting[0], asserting)
        return asserting

    def _latest_first(self, clause: Iterable[int]) -> Literals:
        return sorted(clause, key=lambda literal: -self._levels[-literal])

    def _undo(self, level: int) -> None:
        start = self._level_starts[level] if level < self.level else len(self._trail)
        for literal in self._trail[start:]:
            del self._levels[literal]
        variables = [abs(literal) - 1 for literal in self._trail[start:]]
        self.signs[variables] = self.chosen[variables] = 0
        del self._trail[start:], self._level_starts[level:], self.decisions[level:]
        self._propagated = min(self._propagated, start)
