"""Uses what the operators that make the outputs say of them: their limits, and their order.

The result has every counterexample of the original, and in real arithmetic hardly any other. It is for engines
only: a witness is still replayed on the original model and formula.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from nnverify.ir.formula import And, Atom, Formula, Number, Or, all_of, any_of, atoms
from nnverify.ir.network import Affine, Network, Opaque, Term
from nnverify.ir.problem import Ending, Model, Problem, Squashing
from nnverify.ir.rounding import REAL, Precision

_LOGIT_ERROR = 2.0**-40  # of our own logarithms, relative to their sizes


class _NeedsSquashingError(Exception):
    """The formula cannot be stated of the logits."""


def use_endings(problem: Problem, precision: Precision) -> Problem:
    model = problem.model
    if all(ending.is_silent for ending in model.endings):
        return problem
    outputs = _Outputs(model, precision)
    problem = _rewritten(problem, outputs.within_limits)
    if model.unsquashed is model.network:
        return problem
    try:
        return _rewritten(problem, outputs.on_logits)._replace(model=model._replace(network=model.unsquashed))
    except _NeedsSquashingError:
        return problem


def without_unread_opaque(problem: Problem) -> Problem:
    """If the formula reads only outputs that can be bounded, the others may as well be 0."""
    nodes = problem.model.network.nodes
    if not isinstance(last := nodes[-1], Affine):
        return problem
    hidden = [term for term in last.terms if isinstance(nodes[term.source], Opaque)]
    read = [j for case in problem.cases for atom in atoms(case.formula) for (kind, j), _ in atom.form if kind == "Y"]
    if not hidden or any((weights @ np.ones(nodes[source].size))[read].any() for source, weights, _ in hidden):
        return problem
    terms: list[Term] = [term for term in last.terms if not isinstance(nodes[term.source], Opaque)]
    network = Network.ending_at([*nodes[:-1], Affine.exact(terms, last.bias)], len(nodes) - 1)
    return problem._replace(model=problem.model._replace(network=network, unsquashed=network))


def _rewritten(problem: Problem, rewrite: Callable[[Formula], Formula]) -> Problem:
    return problem._replace(cases=tuple(case._replace(formula=rewrite(case.formula)) for case in problem.cases))


def _rebuilt(formula: And | Or, parts: list[Formula]) -> Formula:
    return all_of(parts) if isinstance(formula, And) else any_of(parts)


class _Outputs:
    def __init__(self, model: Model, precision: Precision) -> None:
        self._endings, self._precision = model.endings, precision
        self._ports = [(k, place) for k, port in enumerate(model.outputs) for place in range(port.size)]

    def within_limits(self, formula: Formula) -> Formula:
        """An atom that no output within its limits can meet is false, with no slack."""
        if not isinstance(formula, Atom):
            return _rebuilt(formula, [self.within_limits(part) for part in formula.parts])
        least = Fraction(0)
        for (kind, j), weight in formula.form:
            ending = self._ending(j) if kind == "Y" else Ending()
            end = ending.lower if weight > 0 else ending.upper
            if math.isinf(end) or not (ending.is_clipped or self._precision == REAL):
                return formula
            least += Fraction(weight) * Fraction(end)
        return any_of([]) if least > formula.limit or (least == formula.limit and formula.strict) else formula

    def on_logits(self, formula: Formula, rivals: dict[int, set[int]] | None = None) -> Formula:
        """`rivals` holds, for an output, those that some alternative to this formula says are at least as great."""
        if isinstance(formula, And):
            return all_of([self.on_logits(part) for part in formula.parts])
        if rivals is None:
            rivals = defaultdict(set)
            for part in formula.parts if isinstance(formula, Or) else [formula]:
                if isinstance(part, Atom) and (pair := _compared(part)):
                    rivals[pair[0]].add(pair[1])
        if isinstance(formula, Or):
            return any_of([self.on_logits(part, rivals) for part in formula.parts])
        squashed = [self._ending(j) for (kind, j), _ in formula.form if kind == "Y" and self._ending(j).squashing]
        if not squashed:
            return formula
        if len(formula.form) == 1 and squashed[0].squashing == Squashing.SIGMOID:
            return self._threshold(formula, squashed[0])
        if (pair := _compared(formula)) is None or len(squashed) < 2 or self._row(pair[0]) != self._row(pair[1]):
            raise _NeedsSquashingError
        return formula if self._precision == REAL else self._outranked(formula, pair[0], rivals[pair[0]])

    def _outranked(self, atom: Atom, loser: int, rivals: set[int]) -> Atom:
        """Rounded probabilities tie where their logits do not, and small ones may all be 0.

        But the greatest is at least 1/n. So if some other is as great, then some other logit is nearly as great.
        """
        ending = self._ending(loser)
        row = {self._place(j) for j in (loser, *rivals) if self._row(j) == self._row(loser)}
        if ending.squashing != Squashing.SOFTMAX or len(row) < ending.length:
            raise _NeedsSquashingError
        gap = Fraction(4 * self._precision.gamma(ending.roundings))
        return Atom(atom.form, gap * abs(Fraction(atom.form[0][1])), False)

    def _threshold(self, atom: Atom, ending: Ending) -> Formula:
        """±sigmoid(z) ≤ c, where execution may be off by its noise."""
        ((variable, weight),), noise = atom.form, Fraction(ending.roundings * self._precision.unit)
        sign = 1 if weight > 0 else -1
        share = Fraction(atom.limit) / Fraction(weight) + sign * noise
        if not 0 < share < 1:
            return all_of([]) if (share >= 1) == (sign > 0) else any_of([])
        limit: Number = 0.0
        if share != 0.5:
            logs = math.log(share.numerator), math.log(share.denominator - share.numerator)
            limit = sign * (logs[0] - logs[1]) + _LOGIT_ERROR * (1 + sum(logs))
        return Atom(((variable, float(sign)),), limit, atom.strict and share == 0.5)

    def _ending(self, output: int) -> Ending:
        return self._endings[self._ports[output][0]]

    def _place(self, output: int) -> int:
        """In the result of its softmax."""
        places = self._ending(output).places
        return 0 if places is None else int(places[self._ports[output][1]])

    def _row(self, output: int) -> tuple[int, int] | None:
        """Outputs of one row are in the order of their logits. All sigmoids make one row."""
        ending = self._ending(output)
        if ending.squashing != Squashing.SOFTMAX:
            return (-1, 0) if ending.squashing else None
        return self._ports[output][0], self._place(output) // ending.length


def _compared(atom: Atom) -> tuple[int, int] | None:
    """(i, j), if the atom says that Y_i is at most Y_j, or less."""
    if len(atom.form) != 2 or atom.limit != 0:
        return None
    ((kind, i), weight), ((_, j), other) = atom.form  # X sorts before Y
    if kind != "Y" or weight != -other:
        return None
    return (i, j) if weight > 0 else (j, i)
