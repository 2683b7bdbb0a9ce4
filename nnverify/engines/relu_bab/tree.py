"""The search of one clause: bound a batch, prune it, and choose the next splits."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual import Dual, Optimum, certify, maximise
from nnverify.bounds.dual.hull import with_hull_cuts
from nnverify.engines.relu_bab.branch import Splits, choose, halves, with_inferred_ranges
from nnverify.engines.relu_bab.notes import Notes
from nnverify.engines.relu_bab.root import Root
from nnverify.engines.settle import too_close
from nnverify.engines.task import Finding, Setting, Task
from nnverify.ir.query import Clause
from nnverify.native.arrays import Indices, Vector
from nnverify.search.subproblem import Subproblem

_STEPS, _RATE = 8, 0.3
_TIE = 2.0**-16  # of a scaled bound
_TRIALS, _INFERRED = 4, 8
# A subproblem is far from a proof if its gap is so many times the greatest loss of one neuron.
_FAR, _VERY_FAR = 2.0, 6.0
_INFERENCE_SHARE = 0.25  # of the work of bounding; the worst subproblems get it


class Bundle(NamedTuple):
    """Open subproblems of one tree. Their bounds are estimates, in the property's own units."""

    tree: "Tree"
    splits: Splits
    shares: Vector

    @property
    def nbytes(self) -> int:
        return self.splits.nbytes

    def part(self, columns: Indices) -> "Bundle":
        return Bundle(self.tree, self.splits.part(columns), self.shares[columns])


class Outcome(NamedTuple):
    open: Bundle
    weakest: Vector  # the input at which the worst relaxation is least
    work: int


class Tree:
    def __init__(self, setting: Setting, subproblem: Subproblem, clause: Clause, root: Root, optimum: Optimum) -> None:
        self._subproblem, self.clause, self.root = subproblem._replace(state=None, goal=root.goal), clause, root
        self._setting, self._optimum, self.dual = setting, optimum, root.dual
        self.nbytes, self.is_settled = sum(array.nbytes for array in optimum[1:]), False
        self.is_tied = bool(optimum.bound[0] > -_TIE)
        self._lock, self._credit = threading.Lock(), 0.0

    @property
    def subproblem(self) -> Subproblem:
        return self._subproblem._replace(state=self)

    def plant(self, has_room: bool) -> Outcome:
        """Bounds the root with cuts, which all subproblems then share."""
        self.dual, optimum, work = (
            with_hull_cuts(self.dual, self._optimum) if has_room else (self.dual, self._optimum, 0)
        )
        self.nbytes += 16 * sum(strip.weights.size for strip in self.dual.reduced.stages[-1].strips)
        self._notes = Notes(self._setting.query.proof, self.dual)
        goal = self._notes.cuts(self._setting.query.proof.clause_goal(self.subproblem.case, self.clause.number))
        return self._advance(optimum, np.array([self.subproblem.share]), np.array([goal]), work)

    def grow(self, bundles: list[Bundle]) -> Outcome:
        splits = Splits.joined([bundle.splits for bundle in bundles])
        batch, goals = halves(self.dual, splits), self._notes.halves(splits.goals, splits.row)
        shares = np.tile(np.concatenate([bundle.shares for bundle in bundles]) / 2, 2)
        optimum = maximise(self.dual, batch, _STEPS, _RATE)
        return self._advance(optimum, shares, goals, self.dual.work(batch.width, _STEPS + 3))

    def finish(self, leaf: Bundle) -> Iterator[Finding]:
        """For one subproblem with nothing left to split."""
        reduced, lower, upper = self.root.reduced, *(end[:, 0] for end in leaf.splits.batch.ranges)
        rows = {neuron: row for row, neuron in enumerate(reduced.neurons)}
        phases = np.where(lower >= 0, 1, -1 * (upper <= 0))
        if not reduced.fits_a_program or not phases[: reduced.unstable].all():
            self.is_settled = True
            yield too_close(self._setting.query, self.subproblem._replace(share=leaf.shares[0]))
            return
        own = phases[[rows[neuron] for neuron in self._task.reduced.neurons]]
        steps = self._task.finish_leaf(own, 0, int(leaf.splits.goals[0]))
        while not self.is_settled:
            with self._lock:
                step = next(steps, None)
                self.is_settled = self._task.is_settled
            if step is None:
                return
            yield step

    @cached_property
    def _task(self) -> Task:
        return Task(self._setting, self.subproblem, self.clause, self.root.ranges, self.root.for_programs)

    def _advance(self, optimum: Optimum, shares: Vector, goals: Indices, work: int) -> Outcome:
        """Of subproblems that have just been bounded: prune, tighten the worst, and branch."""
        dual = self.dual
        weakest = dual.unscaled(optimum.values[: dual.inputs, [optimum.bound.argmin()]])[0]
        left = self._prune(optimum, goals)
        optimum, goals = optimum.part(left), goals[left]
        distance = -optimum.bound / optimum.loss.max(axis=0, initial=0)
        work += self._infer_ranges(optimum, goals, np.flatnonzero(distance > _VERY_FAR), work)
        rows = choose(dual, optimum)
        if len(far := np.flatnonzero(distance > _FAR)):
            rows[far] = choose(dual, optimum.part(far), _TRIALS)
        splits = Splits.at(dual, optimum, margins(dual, optimum), rows, goals)
        return Outcome(Bundle(self, splits, shares[left]), weakest, work + dual.work(2 * _TRIALS * len(far), 2))

    def _prune(self, optimum: Optimum, goals: Indices) -> Indices:
        """The columns that stay open, the worst first. Only a certified bound closes one."""
        is_refuted = optimum.bound > 0
        if len(hopeful := np.flatnonzero(is_refuted)):
            is_refuted[hopeful] = certify(self.dual, optimum.part(hopeful)) > 0
        self._notes.refuted(goals, optimum, is_refuted, self.clause.label)
        return np.flatnonzero(~is_refuted)[np.argsort(optimum.bound[~is_refuted])]

    def _infer_ranges(self, optimum: Optimum, goals: Indices, columns: Indices, bounding_work: int) -> int:
        """In place, for as many of the columns as its share of the work allows. Returns that work."""
        self._credit += _INFERENCE_SHARE * bounding_work
        columns = columns[: max(0, int(self._credit / self.dual.work(2 * _INFERRED, 12)))]
        self._credit -= (work := self.dual.work(2 * _INFERRED * len(columns), 12))
        if len(columns):
            own = goals[columns]
            optimum.update(columns, with_inferred_ranges(self.dual, optimum.part(columns), _INFERRED, self._notes, own))
            goals[columns] = own
        return work


def margins(dual: Dual, optimum: Optimum) -> Vector:
    forms = slice(dual.reduced.unstable, dual.reduced.cuts.start)
    return np.fmax(np.minimum(optimum.bound, 0) / (1 / dual.scale[forms] @ optimum.mu[forms]), -np.inf)
