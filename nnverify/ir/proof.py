"""The log in which engines write the steps of a proof."""

import threading
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.steps import BOUND, CHOOSE, DEFINE, END, MAX_BYTES, NARROW, NO_STEPS, SPLIT, Steps
from nnverify.native.arrays import Indices, Vector

_LOCK = threading.Lock()


class Entry(NamedTuple):
    """Steps, with the goal of each and a row for its children."""

    goals: Indices
    children: Indices
    steps: Steps


class Proof:
    """A log of steps, in any order and from any thread. Goal c is case c, and the inputs are only the free ones.

    A goal may get several steps, or none: the certificate takes the latest whose children were all proved.
    A log that is not kept is false, and ignores what it is told.
    """

    def __init__(self, cases: int = 0) -> None:
        self.entries: list[Entry] = []
        self._is_kept, self._goals, self._bytes = cases > 0, cases, 0
        self._clause_goals: defaultdict[tuple[int, int], int] = defaultdict(self.goal)

    def __bool__(self) -> bool:
        return self._is_kept

    def goals(self, count: int) -> Indices:
        with _LOCK:
            self._goals += count
            return np.arange(self._goals - count, self._goals)

    def goal(self) -> int:
        return int(self.goals(1)[0])

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._bytes += sum(table.nbytes for table in (entry.goals, entry.children, *entry.steps))
        if self._bytes > MAX_BYTES:
            raise InputError("--certificate", f"the proof has outgrown the limit of {MAX_BYTES >> 30} GiB")

    def end(self, goals: Any) -> None:
        """Nothing is left of them."""
        self._note(END, goals, 0, 0)

    def split(self, goals: Any, variables: Any, point: float = 0.0) -> Indices:
        """A row of the goals below the point, and one of those above."""
        halves = self.goals(2 * np.size(goals)).reshape(2, *np.shape(goals))
        self._note(SPLIT, goals, halves[0], halves[1], subjects=variables, points=point)
        return halves

    def lemmas(self, goal: int, variables: Indices, ends: Indices, points: Vector, beyond: Indices) -> int:
        """Narrow some ends in turn, where `beyond` has the goal of what lies past each. Returns what is left."""
        chain = np.append(goal, self.goals(len(variables)))
        below, above = np.where(ends == 0, (beyond, chain[1:]), (chain[1:], beyond))
        self._note(SPLIT, chain[:-1], below, above, subjects=variables, points=points)
        return int(chain[-1])

    def choose(self, goal: int, clause_goals: Any) -> None:
        """Take all the clauses one by one."""
        chain = np.append(goal, self.goals(len(clause_goals)))
        self._note(CHOOSE, chain[:-1], clause_goals, chain[1:], subjects=np.arange(len(clause_goals)))
        self.end(chain[-1])

    def clause_goal(self, case: int, clause: int) -> int:
        """It is one goal however often the root is narrowed, since multipliers stay good on narrower ranges."""
        return self._clause_goals[case, clause] if self else 0

    def narrow(self, goal: int, variables: Indices, ends: Any) -> int:
        """`ends` has a row of lower bounds and a row of upper bounds."""
        self._note(NARROW, goal, child := self.goal(), 0, blocks=[(np.arange(2), variables, ends)])
        return child

    def define(self, goal: int, blocks: list[tuple[Indices, Any]]) -> int:
        """A new variable for each row of weights. A block's weights are on some inputs and outputs of ReLUs."""
        self._note(DEFINE, goal, child := self.goal(), 0, blocks=[(np.zeros(len(w), int), v, w) for v, w in blocks])
        return child

    def refute(self, goals: Any, labels: Any, variables: Indices, multipliers: Any, kind: int = BOUND) -> None:
        """Each goal, by its row of multipliers."""
        children = self.goals(np.size(goals))
        self._note(kind, goals, children, 0, blocks=[(np.broadcast_to(labels, len(children)), variables, multipliers)])
        self.end(children)

    def _note(
        self, kind: int, goals: Any, first: Any, second: Any, subjects: Any = 0, points: Any = 0.0, blocks: Any = ()
    ) -> None:
        """Steps of one kind, with as many rows each. A block is the labels, the variables and the values of some."""
        if not self or not (count := np.size(goals)):
            return
        tables, start = [NO_STEPS[4:]], 0
        for labels, variables, values in blocks:
            of_rows = np.full(len(labels), len(variables)), np.full(len(labels), start)
            tables.append((labels, *of_rows, variables, np.ravel(values)))
            start += len(variables)
        rows = [np.concatenate(parts) for parts in zip(*tables, strict=True)]
        kinds, goals, first, second, subjects, points, row_counts = (
            np.full(count, column) for column in (kind, goals, first, second, subjects, points, len(rows[0]) // count)
        )
        steps = Steps(kinds, subjects, points, row_counts, *rows)
        self.add(Entry(goals, np.stack([first, second], axis=1), steps))


NO_PROOF = Proof()
