"""Proof steps, and the log in which engines write them.

A *goal* is to show that no counterexample has all its variables within some ranges and meets one of some clauses.
The variables are the inputs, the input of each ReLU in the network's order, the forms, and last any that a step
has defined. A step reduces a goal to its children. docs/certificates.md gives the meaning of each kind.
"""

import threading
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.native.arrays import Indices, Vector

END, SPLIT, CHOOSE, NARROW, BOUND, EXACT, DEFINE = range(7)
CHILDREN = np.array([0, 2, 2, 1, 1, 1, 1])
ANY_CLAUSE = 0
"""The label of a row of multipliers that assumes no clause. Clause c has the label c + 1."""

MAX_BYTES = 2**32
"""Of a proof's tables."""


class Steps(NamedTuple):
    """Each step owns some rows, in order, and each row some values. Rows may share their indices."""

    kinds: Indices
    subjects: Indices  # the variable that is split, or the clause that is chosen
    points: Vector  # of a split
    row_counts: Indices
    labels: Indices  # of each row: the end that it narrows (0 or 1), or the clause that it assumes
    lengths: Indices
    supports: Indices  # where its variables start in `indices`
    indices: Indices
    values: Vector


NO_STEPS = Steps._make([np.zeros(0, np.int64)] * len(Steps._fields))


class Entry(NamedTuple):
    """Steps, with the goal of each and a row for its children."""

    goals: Indices
    children: Indices
    steps: Steps


def ranges_from(starts: Indices, counts: Indices) -> Indices:
    """The runs of consecutive numbers that have these starts and lengths, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)


_LOCK = threading.Lock()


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
