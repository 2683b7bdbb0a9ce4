"""A problem in the form that engines and attacks work on."""

from typing import NamedTuple

import numpy as np

from nnverify.ir.interval import Interval
from nnverify.ir.network import Network
from nnverify.ir.problem import Case
from nnverify.ir.proof import NO_PROOF, Proof
from nnverify.ir.rounding import Precision
from nnverify.native.arrays import Flags, Floats, Indices, Vector

CLAUSE, ALL, ANY = 0, 1, 2
MAX_CLAUSES = 4096  # that an engine multiplies a formula out to


class Clause(NamedTuple):
    """A conjunction of atoms form ≤ limit."""

    forms: Indices
    limits: Vector
    number: int = 0  # among those of its case

    @property
    def label(self) -> int:
        """Of a proof's row of multipliers that assumes it."""
        return self.number + 1


class Conditions(NamedTuple):
    """The formula of every case, as a tree in preorder. Its leaves are clauses: conjunctions of atoms.

    An atom says form ≤ limit (or <), where each form is an output of the query's network. Its margin is
    form − limit. A conjunction has the greatest margin of its parts and a disjunction the least, so a
    counterexample has a margin of at most 0.
    """

    case_starts: Indices  # case c owns the nodes from case_starts[c] to case_starts[c + 1]
    kinds: Indices  # CLAUSE, ALL or ANY
    parents: Indices  # counted from the case's root, whose own is -1
    atom_starts: Indices  # likewise, the atoms of each node; a clause has at least one
    forms: Indices
    limits: Vector
    strict: Flags

    def atoms_of(self, case: int) -> slice:
        return slice(*self.atom_starts[self.case_starts[case : case + 2]])

    def clauses(self, case: int, most: int) -> list[Clause] | None:
        """The case's formula multiplied out, with < weakened to ≤. None if that makes more than `most` clauses."""
        first, end = self.case_starts[case : case + 2]
        options: list[list[list[int]]] = [[[]] if kind == ALL else [] for kind in self.kinds[first:end]]
        for node in range(end - first - 1, -1, -1):
            if self.kinds[first + node] == CLAUSE:
                options[node] = [list(range(*self.atom_starts[first + node : first + node + 2]))]
            if (parent := self.parents[first + node]) >= 0 and self.kinds[first + parent] == ANY:
                options[parent] += options[node]
            elif parent >= 0:
                if len(options[parent]) * len(options[node]) > most:
                    return None
                options[parent] = [own + other for own in options[node] for other in options[parent]]
        return [Clause(self.forms[own], self.limits[own], number) for number, own in enumerate(reversed(options[0]))]

    def atom_margins(self, case: int, forms: Floats) -> Floats:
        """The first axis runs over the forms, and in the result over the case's atoms."""
        atoms = self.atoms_of(case)
        return (forms[self.forms[atoms]].T - self.limits[atoms]).T

    def margin(self, case: int, atom_margins: Floats) -> Floats:
        first, end = self.case_starts[case : case + 2]
        kinds, parents = self.kinds[first:end], self.parents[first:end]
        margins = np.empty((end - first, *atom_margins.shape[1:]))
        starts = self.atom_starts[first:end] - self.atom_starts[first]
        margins[kinds == CLAUSE] = np.maximum.reduceat(atom_margins, starts[kinds == CLAUSE])
        for node in np.flatnonzero(kinds != CLAUSE)[::-1]:
            margins[node] = (np.max if kinds[node] == ALL else np.min)(margins[parents == node], axis=0)
        return margins[0]

    def least_margin(self, case: int, form_lower_bounds: Vector) -> float:
        return float(self.margin(case, self.atom_margins(case, form_lower_bounds)))

    def refuted(self, case: int, form_lower_bounds: Vector) -> bool:
        margins = self.atom_margins(case, form_lower_bounds)  # a difference of doubles has its exact sign
        impossible = (margins > 0) | (margins == 0) & self.strict[self.atoms_of(case)]
        return bool(self.margin(case, 1.0 * impossible))


class Candidate(NamedTuple):
    """A point that may be a counterexample. Only a replay can tell."""

    case: int
    point: Vector  # the free inputs


class Query(NamedTuple):
    cases: tuple[Case, ...]
    conditions: Conditions
    precision: Precision
    model: Network  # as exported: from all inputs to the outputs
    exported: Network  # the same, continued to the forms
    network: Network  # from the free inputs to the forms; fused, with all rounding in its errors
    free: Indices  # the other inputs have one value in all cases
    is_renumbered: bool = False  # whether the nodes of `network` have lost some of the exported neurons
    proof: Proof = NO_PROOF  # if it is kept, each formula is a flat disjunction, and every deduction needs a step

    def box(self, case: int) -> Interval:
        """Of the free inputs, with its ends included."""
        box = self.cases[case].box
        return Interval(box.lower[self.free], box.upper[self.free])

    def all_inputs(self, free_values: Vector) -> Vector:
        values = self.cases[0].box.lower.copy()
        values[self.free] = free_values
        return values
