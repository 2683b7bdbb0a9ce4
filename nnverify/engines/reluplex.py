"""`reluplex`: the simplex method, extended to ReLUs.

Accepts: ReLU networks, with any formula that multiplies out to a few thousand conjunctions.
Method: a tableau holds the linear part, with no relaxation. A violated ReLU is repaired by a pivot and an update, and
    split only once it is violated again after τ repairs. Tableau rows tighten bounds, a conflict jumps back to the
    shallowest node that it refutes, and the tableau is rebuilt when round-off shows.
Sound: yes; every conflict and every tightened bound is recomputed from its row of multipliers, with rounding.
Complete: yes, with ties settled in rationals.
After: Katz et al., CAV 2017. Bounds are repaired by minimising their total violation, and linear bounds follow each
    split (intervals, with `--tighten interval`), both as in its successor Marabou.
"""

from collections.abc import Generator
from functools import partial

import numpy as np

from nnverify.engines.clausewise import Clausewise
from nnverify.engines.task import Finding, Progress, Steps, Task
from nnverify.ir.interval import Interval
from nnverify.native.arrays import Indices
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.tableau import CONFLICT, REPAIRED, SOLUTION, SPLIT, Tableau


def search_tableau(task: Task) -> Steps:
    yield from _Reluplex(task).search(task.root_bounds, np.zeros(task.reduced.unstable, np.int64), task.goal, 0, 0.0)


class _Reluplex:
    def __init__(self, task: Task) -> None:
        self._task, self._encoding = task, Encoding(task.reduced, "none")
        self._encoding.require(task.clause)
        self._tableau = Tableau(self._encoding, task.options.split_threshold, task.options.trace, task.tell)
        self._theory = task.phase_bounds()
        self._path: list[Interval] = []  # the program's bounds at each depth
        self._goals: list[int] = []

    def search(
        self, bounds: Interval, phases: Indices, goal: int, depth: int, proved: float
    ) -> Generator[Finding, None, int]:
        """Exhaust a node. Returns the depth of the shallowest node on its path that is now closed."""
        task, encoding, tableau = self._task, self._encoding, self._tableau
        yield Progress(proved)
        bounds, margin, goal = self._theory.narrow(bounds, phases, goal)
        if margin > 0:
            task.trace("prune", lambda: "bounds refute these phases", depth)
            return depth
        self._path[depth:], self._goals[depth:] = [encoding.pair_bounds(bounds)], [goal]
        outcome, neuron = self._repair_relus(depth)
        if outcome == CONFLICT and (level := self._confirm_conflict(depth)) is not None:
            return level
        found = encoding.phases_at(tableau.point)
        if outcome == SOLUTION:
            yield from task.try_phases(found, depth)
        if (tightened := self._tighten_by_pivot_row(depth)) is None:
            return depth
        lower, upper = tightened.part(encoding.h)
        is_open = (lower < 0) & (upper > 0)
        if fixed := np.flatnonzero(~is_open & (bounds.lower[encoding.h] < 0) & (bounds.upper[encoding.h] > 0)).tolist():
            names = (task.describe(neuron, upper[neuron]) for neuron in fixed)
            task.trace("tighten", lambda: f"a tableau row makes {', '.join(names)}", depth)
        if not is_open.any():
            yield from task.finish_leaf(np.where(phases != 0, phases, np.where(upper > 0, 1, -1)), depth, goal)
            return depth
        neuron = neuron if outcome == SPLIT and is_open[neuron] else self._theory.choose(is_open)
        goals = task.halves(goal, neuron, found[neuron])
        for done, phase in enumerate((found[neuron], -found[neuron])):
            task.trace("split", partial(task.describe, neuron, phase), depth)
            child = np.where(np.arange(len(phases)) == neuron, phase, phases)
            level = yield from self.search(tightened, child, goals[done], depth + 1, proved + done * 0.5 ** (depth + 1))
            if level <= depth:
                return level
        return depth

    def _repair_relus(self, depth: int) -> tuple[int, int]:
        self._tableau.restrict(self._path[depth], self._theory.priorities())
        while (result := self._tableau.solve())[0] == REPAIRED:
            name = self._task.reduced.neurons[result[1]]
            self._task.trace("repair", partial("{}, after {} pivots in all".format, name, self._tableau.pivots), depth)
        return result

    def _confirm_conflict(self, depth: int) -> int | None:
        """The shallowest depth whose bounds the Farkas row refutes. None if it does not even refute this node's."""
        refutes = partial(self._tableau.program.refutes, row := self._tableau.farkas_row())
        if not refutes(self._path[depth]):
            return None
        level = depth
        while level > 0 and refutes(self._path[level - 1]):
            level -= 1
        self._task.note_duals(self._goals[level], row)
        self._task.trace("prune", lambda: "the tableau is infeasible, and its Farkas row confirms it", depth)
        if level < depth:
            self._task.trace("backjump", lambda: f"the same row refutes the node at depth {level}", depth)
        return level

    def _tighten_by_pivot_row(self, depth: int) -> Interval | None:
        """The neurons' bounds after that, or None if they cross."""
        row, bounds = self._tableau.pivot_row(), self._path[depth]
        if self._task.proof:  # which has no step for it
            return self._encoding.neuron_bounds(bounds)
        for multipliers in (row, -row):
            bounds = self._tableau.program.tightened(multipliers, bounds)
            neurons = self._encoding.neuron_bounds(bounds)
            if np.any(bounds.lower > bounds.upper) or np.any(neurons.lower > neurons.upper):
                self._task.trace("prune", lambda: "a tableau row leaves a variable no value", depth)
                return None
        return neurons


make = partial(Clausewise, search_tableau)
