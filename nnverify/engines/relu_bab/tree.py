"""The search of one clause: bound a batch, prune it, and choose the next splits."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnverify.bounds.dual import Dual, Optimum, certify, maximise
from nnverify.bounds.dual.hull import with_hull_cuts
from nnverify.engines.clausewise import Finding, Setting, Task
from nnverify.engines.relu_bab.branch import Splits, choose, halves, with_inferred_ranges
from nnverify.engines.relu_bab.notes import Notes
from nnverify.engines.relu_bab.root import Root
from nnverify.engines.settle import too_close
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
        return self._pruned(optimum, np.array([self.subproblem.share]), np.array([goal]), work)

    def grow(self, bundles: list[Bundle]) -> Outcome:
        splits = Splits.joined([bundle.splits for bundle in bundles])
        batch, goals = halves(self.dual, splits), self._notes.halves(splits.goals, splits.row)
        shares = np.tile(np.concatenate([bundle.shares for bundle in bundles]) / 2, 2)
        optimum = maximise(self.dual, batch, _STEPS, _RATE)
        return self._pruned(optimum, shares, goals, self.dual.work(batch.width, _STEPS + 3))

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

    def _pruned(self, optimum: Optimum, shares: Vector, goals: Indices, work: int) -> Outcome:
        dual, is_open = self.dual, ~(optimum.bound > 0)
        weakest = dual.unscaled(optimum.values[: dual.inputs, [optimum.bound.argmin()]])[0]
        if len(hopeful := np.flatnonzero(~is_open)):
            is_open[hopeful] = ~(certify(dual, optimum.part(hopeful)) > 0)
        self._notes.refuted(goals, optimum, ~is_open, self.clause.number + 1)
        order = np.flatnonzero(is_open)[np.argsort(optimum.bound[is_open])]
        optimum, goals = optimum.part(order), goals[order]
        distance = -optimum.bound / optimum.loss.max(axis=0, initial=0)
        self._credit += _INFERENCE_SHARE * work
        very_far = np.flatnonzero(distance > _VERY_FAR)[: max(0, int(self._credit / dual.work(2 * _INFERRED, 12)))]
        self._credit -= (inference := dual.work(2 * _INFERRED * len(very_far), 12))
        if len(very_far):
            inferred = with_inferred_ranges(
                dual, optimum.part(very_far), _INFERRED, self._notes, own := goals[very_far]
            )
            optimum, goals[very_far] = optimum.updated(very_far, inferred), own
        rows = choose(dual, optimum)
        if len(far := np.flatnonzero(distance > _FAR)):
            rows[far] = choose(dual, optimum.part(far), _TRIALS)
        work += dual.work(2 * _TRIALS * len(far), 2) + inference
        splits = Splits.at(dual, optimum, margins(dual, optimum), rows, goals)
        return Outcome(Bundle(self, splits, shares[order]), weakest, work)


def margins(dual: Dual, optimum: Optimum) -> Vector:
    forms = slice(dual.reduced.unstable, dual.reduced.cuts.start)
    return np.fmax(np.minimum(optimum.bound, 0) / (1 / dual.scale[forms] @ optimum.mu[forms]), -np.inf)
