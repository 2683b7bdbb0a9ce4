"""Decides a formula over linear constraints exactly: a search over its disjunctions, on a rational simplex.

Reference for strict constraints: Dutertre and de Moura, CAV 2006.
"""

from collections.abc import Mapping
from fractions import Fraction

from nnverify.ir.formula import And, Atom, Formula, Or, Variable

Point = dict[Variable, Fraction]

_Row = list[Fraction]
"""A basic variable: a constant, a multiple of an infinitesimal δ, and a coefficient for each nonbasic one."""


class OutOfBudgetError(Exception):
    """Nothing follows from it."""


class RationalSolver:
    def __init__(self, budget: int) -> None:
        """The budget counts operations on rationals, over all calls."""
        self._budget = budget

    def solve(self, formula: Formula) -> Point | None:
        """A solution, or None if there is none. A variable that it omits may be 0."""
        branches: list[tuple[list[Atom], list[Formula]]] = [([], [formula])]
        while branches:
            atoms, pending = branches.pop()
            choices: list[Or] = []
            while pending:
                part = pending.pop()
                if isinstance(part, And):
                    pending += part.parts
                elif isinstance(part, Or):
                    choices.append(part)
                else:
                    atoms.append(part)
            if isinstance(point := self._solve_conjunction(atoms), list):
                continue
            if not choices:
                return point
            choice = choices.pop()
            self.spend(len(choice.parts) * (len(atoms) + len(choices)) // 100)
            branches += [(list(atoms), [part, *reversed(choices)]) for part in choice.parts]
        return None

    def refutation(self, atoms: list[Atom]) -> list[Fraction] | None:
        """Weights of at least 0 under which the atoms add up to a falsehood, or None if they have a solution."""
        return weights if isinstance(weights := self._solve_conjunction(atoms), list) else None

    def spend(self, operations: int) -> None:
        self._budget -= operations + 10
        if self._budget < 0:
            raise OutOfBudgetError

    def _solve_conjunction(self, atoms: list[Atom]) -> Point | list[Fraction]:
        """A solution or a refutation. Each atom has a slack limit − form − δ·[strict], which must be at least 0."""
        variables = sorted({variable for atom in atoms for variable, _ in atom.form})
        self.spend(len(atoms) * len(variables))
        rows = [_slack_row(atom, dict(atom.form), variables) for atom in atoms]
        basic, nonbasic = list(range(len(rows))), [-1] * len(variables)
        # A free variable enters the basis once, and its row then constrains nothing.
        definitions: dict[Variable, int] = {}
        for column, variable in enumerate(variables):
            if (
                row := next((r for r, name in enumerate(basic) if name >= 0 and rows[r][2 + column]), None)
            ) is not None:
                self._pivot(rows, basic, nonbasic, row, column)
                definitions[variable] = row
        # Bland's rule: always the lowest-numbered slack, so that it cannot cycle.
        while violated := [r for r, name in enumerate(basic) if name >= 0 and (rows[r][0] or rows[r][1]) < 0]:
            row = min(violated, key=basic.__getitem__)
            raising = [column for column, weight in enumerate(rows[row][2:]) if weight > 0]
            if not raising:
                weights = dict(zip(nonbasic, rows[row][2:], strict=True)) | {basic[row]: Fraction(-1)}
                return [-weights.get(slack, Fraction(0)) for slack in range(len(atoms))]
            self._pivot(rows, basic, nonbasic, row, min(raising, key=nonbasic.__getitem__))
        room = [-row[0] / row[1] for row, name in zip(rows, basic, strict=True) if name >= 0 and row[1] < 0]
        delta = min(room, default=Fraction(1))
        return {variable: rows[row][0] + delta * rows[row][1] for variable, row in definitions.items()}

    def _pivot(self, rows: list[_Row], basic: list[int], nonbasic: list[int], row: int, column: int) -> None:
        place, pivot = 2 + column, rows[row][2 + column]
        rows[row][place] = Fraction(-1)
        solved = rows[row] = [-entry / pivot for entry in rows[row]]
        cost = len(solved) * (1 + pivot.numerator.bit_length() // 256)
        for other in rows:
            if other is not solved and (factor := other[place]):
                self.spend(cost)
                other[place] = Fraction(0)
                other[:] = [a + factor * b if b else a for a, b in zip(other, solved, strict=True)]
        basic[row], nonbasic[column] = nonbasic[column], basic[row]


def _slack_row(atom: Atom, weights: Mapping[Variable, float | Fraction], variables: list[Variable]) -> _Row:
    return [Fraction(atom.limit), Fraction(-atom.strict), *(-Fraction(weights.get(name, 0)) for name in variables)]
