"""Proof steps for a tie: splits, and at each leaf the exact multipliers of a rational simplex.

A clause's atoms are unfolded backwards through the exported graph, no further than it takes to contradict them.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from functools import cache

import numpy as np

from nnverify.ir.formula import Atom, Linear, Or, Variable, atoms
from nnverify.ir.interval import Interval
from nnverify.ir.network import Affine, Neuron, Relu
from nnverify.ir.problem import Box
from nnverify.ir.query import MAX_CLAUSES, Clause, Query
from nnverify.ir.rounding import REAL
from nnverify.ir.steps import EXACT
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

_BUDGET = 2_000_000
_LIMB, _LOWEST, _MOST_BITS = 53, -1000, 1950  # a multiplier is written as a sum of doubles

# How far atoms are unfolded: to the outputs, to the last ReLUs, or to those with no known phase.
_OUTPUTS, _RELUS, _UNSTABLE = range(3)

Place = tuple[int, int]
"""A node and a row."""


class ExactSteps:
    def __init__(self, query: Query, case: int, box: Interval, ranges: Mapping[str, Interval]) -> None:
        """`box` is of all inputs, and `ranges` has the range of each ReLU's input, as the goals know it."""
        self._query, self._case, self._ranges, self._nodes = query, case, ranges, query.exported.nodes
        self._box = query.cases[case].box & Box(*box, *np.zeros((2, len(box.lower)), bool))
        self._relus = {node.name: index for index, node in enumerate(self._nodes) if isinstance(node, Relu)}
        owners = [*self._relus.values(), len(self._nodes) - 1]
        sizes = np.cumsum([len(query.free), *(self._nodes[index].size for index in owners)]).tolist()
        self._first_variable = dict(zip(owners, sizes, strict=False))
        self._solver, self._exact_terms = RationalSolver(_BUDGET), cache(Affine.exact_terms)

    def prove(self, goal: int, phases: Mapping[Neuron, int]) -> bool:
        """Whether it could, for all clauses."""
        clauses, formula = (
            self._query.conditions.clauses(self._case, MAX_CLAUSES) or [],
            self._query.cases[self._case][1],
        )
        goals, known = (
            self._query.proof.goals(len(clauses)),
            {(self._relus[n.name], n.row): p for n, p in phases.items()},
        )
        self._query.proof.choose(goal, goals)
        parts = zip(goals.tolist(), clauses, formula.parts if isinstance(formula, Or) else [formula], strict=True)
        try:
            return all(self._refute(own, clause, list(atoms(part)), known, _OUTPUTS) for own, clause, part in parts)
        except OutOfBudgetError:
            return False

    def _refute(self, goal: int, clause: Clause, stated: list[Atom], phases: dict[Place, int], depth: int) -> bool:
        # Each constraint is sign·value ≤ limit, for the value of a form or the input of a ReLU.
        seeds = [((len(self._nodes) - 1, form), 1) for form in clause.forms.tolist()]
        seeds += [(neuron, -phase) for neuron, phase in phases.items() if depth == _UNSTABLE]
        limits = [(atom.limit, atom.strict) for atom in stated] + [(0.0, False)] * (len(seeds) - len(stated))
        constraints = []
        for (place, sign), (limit, strict) in zip(seeds, limits, strict=True):
            linear, _ = self._unfolded({place: Fraction(sign)}, phases, depth)
            room = Fraction(limit) - linear.pop(None, 0)
            constraints.append(Atom(tuple((name, w) for name, w in linear.items() if name and w), room, strict))
        unknowns = sorted({name for atom in constraints for name, _ in atom.form})
        neurons = [
            (int(kind), row) for kind, row in unknowns if kind != "X" and isinstance(self._nodes[int(kind)], Relu)
        ]
        constraints += [Atom((((str(index), row), -1.0),), 0.0, False) for index, row in neurons]
        constraints += [atom for atom in self._box.atoms() if atom.form[0][0] in unknowns]
        if (weights := self._solver.refutation(constraints)) is not None:
            combined: dict[Place, Fraction] = defaultdict(Fraction)
            for (place, sign), weight in zip(seeds, weights, strict=False):
                combined[place] += sign * weight
            self._note(goal, clause, self._unfolded(combined, phases, depth)[1])
            return True
        if depth < _UNSTABLE:
            return self._refute(goal, clause, stated, phases, depth + 1)
        if not neurons:
            return False
        index, row = neuron = min(neurons)
        halves = zip(self._query.proof.split(goal, self._first_variable[index] + row).tolist(), (-1, 1), strict=True)
        return all(self._refute(half, clause, stated, phases | {neuron: phase}, depth) for half, phase in halves)

    def _unfolded(
        self, seeds: Mapping[Place, Fraction], phases: Mapping[Place, int], depth: int
    ) -> tuple[Linear, dict[Place, Fraction]]:
        """A weighted sum of forms and ReLUs' inputs over the unknowns, and the multiplier of each that it passed."""
        pending: list[dict[int, Fraction]] = [defaultdict(Fraction) for _ in self._nodes]
        linear: Linear = defaultdict(Fraction)
        passed: dict[Place, Fraction] = defaultdict(Fraction, seeds)
        for (index, row), weight in seeds.items():
            pending[getattr(self._nodes[index], "source", index)][row] += weight
        for index, node in reversed(list(enumerate(self._nodes))):
            for row, weight in ((row, weight) for row, weight in pending[index].items() if weight):
                unknown: Variable = str(index) if index else "X", row
                if isinstance(node, Affine) and (depth > _OUTPUTS or index == len(self._nodes) - 1):
                    linear[None] += weight * self._hand_down(node, row, weight, pending)
                elif isinstance(node, Relu):
                    lower, upper = self._ranges[node.name].part(row) if depth > _OUTPUTS else (-1, 1)
                    phase = -1 if upper <= 0 else 0 if depth < _UNSTABLE else phases.get((index, row), lower >= 0)
                    linear[unknown] += weight * (not phase)
                    passed[index, row] += weight * bool(phase > 0)
                    pending[node.source][row] += weight * bool(phase > 0)
                elif not index and self._box.lower[row] == self._box.upper[row]:
                    linear[None] += weight * Fraction(self._box.lower[row])
                else:
                    linear[unknown] += weight
        return linear, passed

    def _hand_down(self, node: Affine, row: int, weight: Fraction, pending: list[dict[int, Fraction]]) -> Fraction:
        """Returns the row's bias."""
        is_rounded = self._query.precision != REAL and (node.roundings or node.noise)
        if is_rounded or (terms := self._exact_terms(node)) is None:
            raise OutOfBudgetError
        for source, entries, values in terms:
            own = slice(*entries.starts[row : row + 2])
            self._solver.spend(own.stop - own.start)
            for column, value in zip(entries.columns[own].tolist(), values[own], strict=True):
                pending[source][column] += weight * value
        return Fraction(node.bias[row])

    def _note(self, goal: int, clause: Clause, multipliers: dict[Place, Fraction]) -> None:
        common, variables, parts = math.lcm(*(weight.denominator for weight in multipliers.values())), [], []
        for (index, row), weight in multipliers.items():
            if (bits := (whole := abs(int(weight * common))).bit_length()) > _MOST_BITS:
                raise OutOfBudgetError
            for shift in range(0, bits or 1, _LIMB):
                variables.append(self._first_variable[index] + row)
                parts.append(math.ldexp((whole >> shift) % 2**_LIMB, shift + _LOWEST) * (1 if weight > 0 else -1))
        self._query.proof.refute(goal, clause.label, np.array(variables, int), parts, EXACT)
