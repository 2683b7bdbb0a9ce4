"""The root of one case: its ranges, its reduced network, and the bounds of its clauses."""

from functools import cached_property

import numpy as np

from nnverify.bounds.dual import Dual, Optimum, certify, maximise
from nnverify.bounds.dual.ascent import maximise_in_numpy
from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.reduced import Reduced, reduce
from nnverify.engines.relu_bab.notes import Notes
from nnverify.engines.relu_bab.refine import refined, refinement_work, sampled_gain
from nnverify.engines.stated import note_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.query import Clause, Query
from nnverify.native.arrays import Flags

_STEPS, _RATE = 40, 0.5
# As shares of the refinement's work, by its leaves. After the first few, the search is often about to finish.
_LEAST_PATIENCE, _LATE_PATIENCE, _MOST_PATIENCE = {1: 0.2, 16: 0.05, 128: 0.05}, 0.7, 4.0
_FAIR_GAIN = 0.07  # the share of their ranges that neurons must lose, to be worth as much as the search
_GROWTH = 8  # of the leaves for each end of a range, from one refinement to the next


class Root:
    def __init__(self, query: Query, ranges: list[Interval], goal: int, threads: int, leaves: int = 1) -> None:
        """`goal` is the case's, once the proof has these ranges."""
        self._query, self.network, self._threads, self.leaves = query, query.network, threads, leaves
        self.ranges, self.goal, self.reduced = ranges, goal, reduce(query.network, ranges, threads, leanest=True)
        self._patience, self._is_sampled = _LEAST_PATIENCE.get(leaves, _LATE_PATIENCE), False
        self._has_paid = False  # whether the refinement that gave this root made many neurons stable

    @cached_property
    def dual(self) -> Dual:
        return Dual(self.reduced)

    @cached_property
    def for_programs(self) -> Reduced:
        """With unstable neurons only."""
        return reduce(self.network, self.ranges, self._threads)

    @property
    def patience(self) -> float:
        """The work that the search should do before this root is refined. 0 if there is nothing to refine."""
        return self._patience * refinement_work(self.dual, self.leaves)

    def reconsider(self) -> int:
        """A search for each neuron pays only where ranges shrink by much, so the less they do, the longer it waits.

        Returns, the first time, the work that a refinement is likely to be.
        """
        if self._is_sampled:
            return 0
        if self.leaves > 1 and not self._has_paid:
            ratio = _FAIR_GAIN / (sampled_gain(self.dual, self.leaves) + 1e-9)
            self._patience = min(max(ratio**3, self._patience), _MOST_PATIENCE)
        self._is_sampled = True
        return refinement_work(self.dual, self.leaves) // 2

    def refined(self) -> "Root":
        notes, layout, reduced = (
            Notes(self._query.proof, self.dual),
            Layout(self.network, self._threads, self.leaves),
            self.reduced,
        )
        ends, goal = refined(self.dual, self.leaves, layout, notes, self.goal)
        known, rows = dict(enumerate(self.ranges)), np.array([neuron.row for neuron in reduced.neurons])
        for node in np.unique(reduced.layer[: reduced.unstable]).tolist():
            own, tighter = np.flatnonzero(reduced.layer == node), np.array(known[node])
            tighter[:, rows[own]] = ends.part(own)
            known[node] = Interval(*tighter)
        ranges = linear_ranges(self.network, self.ranges[0], "interval", known)
        root = Root(
            self._query,
            ranges,
            note_ranges(self._query, goal, ranges),
            self._threads,
            max(self.leaves * _GROWTH, 2 * _GROWTH),
        )
        root._has_paid = root.reduced.unstable < (1 - 2 * _FAIR_GAIN) * reduced.unstable
        return root

    def bound(self, clauses: list[Clause]) -> tuple[Optimum, Flags]:
        """A column for each clause, and whether that is refuted."""
        dual, first = self.dual, self.reduced.unstable
        lower, upper = (end[:, None].repeat(len(clauses), axis=1) for end in self.reduced.ranges)
        upper[first:] = np.inf
        for column, clause in enumerate(clauses):
            np.minimum.at(upper[first:, column], clause.forms, clause.limits)
        batch = dual.start(Interval(lower, upper), np.zeros(len(clauses), np.int64))
        is_limited = upper[first:] < np.inf
        batch.parameters[dual.parameter[first:]] = is_limited / is_limited.sum(axis=0)
        optimum = (maximise if self.leaves > 1 else maximise_in_numpy)(dual, batch, _STEPS, _RATE)  # easy runs end here
        return optimum, certify(dual, optimum) > 0
