"""What `relu-bab` deduces, as proof steps. With no proof kept, each method does next to nothing."""

from typing import Any

import numpy as np

from nnverify.bounds.dual import Dual, Optimum, multipliers
from nnverify.ir.proof import Proof
from nnverify.ir.steps import ANY_CLAUSE
from nnverify.native.arrays import Flags, Indices, Table, Vector


class Notes:
    def __init__(self, proof: Proof, dual: Dual) -> None:
        self.proof, self.dual, own = proof, dual, dual.reduced.variables
        self.variables = np.append(own, own[-1:] + 1 + np.arange(len(dual.reduced.owners)))
        """Of each row. The cuts follow the forms."""

    def halves(self, goals: Indices, rows: Indices) -> Indices:
        """The upper ones, then the lower ones."""
        return self.proof.split(goals, self.variables[rows])[::-1].ravel()

    def refuted(self, goals: Indices, optimum: Optimum, is_refuted: Flags, labels: Any = ANY_CLAUSE) -> None:
        """These columns' multipliers close their goals."""
        if self.proof and len(columns := np.flatnonzero(is_refuted)):
            mu, labels = multipliers(self.dual, optimum.part(columns)), np.broadcast_to(labels, len(goals))
            self.proof.refute(goals[columns], labels[columns], self.variables[: len(mu)], mu.T)

    def narrowed(self, goal: int, rows: Indices, old: Table, new: Table, beyond: Indices) -> int:
        """The tables have lower ends and upper ends, and `beyond` the goal of what lies past each."""
        ends, places = np.nonzero(old != new)
        beyond = beyond.reshape(2, -1)[ends, places]
        return self.proof.lemmas(goal, self.variables[rows[places]], ends, new[ends, places], beyond)

    def inferred(self, goals: Indices, owners: Indices, optimum: Optimum, least: Vector) -> None:
        """Each column bounds one end, under its owner's goal. That is replaced by what is left of it."""
        if not self.proof:
            return
        batch, beyond = optimum.batch, self.proof.goals(len(owners))
        rows, ends, columns = np.abs(batch.goal) - 1, (batch.goal < 0).astype(int), np.arange(len(owners))
        is_tighter = least > np.where(ends, -batch.upper[rows, columns], batch.lower[rows, columns])
        self.refuted(beyond, optimum, is_tighter)
        for owner in set(owners[is_tighter].tolist()):
            own = is_tighter & (owners == owner)
            points = least[own] * np.sign(batch.goal[own])
            goals[owner] = self.proof.lemmas(
                int(goals[owner]), self.variables[rows[own]], ends[own], points, beyond[own]
            )

    def cuts(self, goal: int) -> int:
        """A cut h − a·v ≤ c defines a variable, and bounds it in each phase of its owner."""
        reduced, proof = self.dual.reduced, self.proof
        if not proof or not len(owners := reduced.owners):
            return goal
        neurons = self.variables[: reduced.unstable]
        sources, cuts = np.append(np.arange(reduced.inputs), neurons), self.variables[reduced.cuts]
        strips = [strip for strip in reduced.stages[-1].strips if strip.rows.start >= reduced.cuts.start]
        goal = proof.define(goal, [(sources[strip.columns], strip.weights) for strip in strips])
        beyond = proof.goals(len(owners))
        for phase, halves in enumerate(proof.split(beyond, neurons[owners])):
            for rows, columns, _ in strips:
                read = columns[columns >= reduced.inputs] - reduced.inputs
                own = np.arange(rows.start, rows.stop) - reduced.cuts.start
                mu = np.hstack([phase * (read == owners[own, None]), np.eye(len(own))])
                proof.refute(halves[own], ANY_CLAUSE, np.append(neurons[read], cuts[own]), -mu)
        return proof.lemmas(goal, cuts, np.ones(len(cuts), int), -reduced.bias[reduced.cuts], beyond)


class EndSearch:
    """The trees of a search for some ends. What each proves is known only at last, so their bounds are held."""

    def __init__(self, notes: Notes, count: int) -> None:
        self._notes, self.halves, self.roots = notes, notes.halves, notes.proof.goals(count)
        self._bounded: list[tuple[Indices, Indices, Table, Vector, Vector]] = []

    def bounded(self, goals: Indices, owners: Indices, optimum: Optimum, bound: Vector, inherited: Vector) -> None:
        if self._notes.proof:
            self._bounded.append((goals, owners, multipliers(self._notes.dual, optimum), bound, inherited))

    def conclude(self, least: Vector) -> None:
        """Each path ends at its first node whose bound is as good as its tree's."""
        for goals, owners, mu, bound, inherited in self._bounded:
            is_leaf = (bound >= least[owners]) & (inherited < least[owners])
            self._notes.proof.refute(goals[is_leaf], ANY_CLAUSE, self._notes.variables[: len(mu)], mu.T[is_leaf])
