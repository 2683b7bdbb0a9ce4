"""Settles a subproblem with few unstable neurons in exact arithmetic: ties, which no bound with slack can."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.formula import Formula, Linear, Variable, all_of, any_of, at_most, atoms, substituted
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import entry_count
from nnverify.ir.network import Affine, Neuron, Relu
from nnverify.ir.problem import Box
from nnverify.ir.query import Query
from nnverify.native.arrays import Vector
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

_MAX_UNSTABLE = 12  # of those that the formula depends on
_MAX_PRODUCTS = 4_000_000
_BUDGET = 400_000


class _Rationals(NamedTuple):
    """An array of Python integers over one denominator, which is far faster than one of Fractions."""

    integers: Any
    denominator: int

    @staticmethod
    def of(values: Sequence[Fraction]) -> "_Rationals":
        common = math.lcm(*{value.denominator for value in values})
        return _Rationals(np.array([v.numerator * (common // v.denominator) for v in values], object), common)

    @staticmethod
    def constants(values: Vector, width: int) -> "_Rationals":
        """As affine functions: a column for each variable, and the last for the constant."""
        column, table = _Rationals.of(list(map(Fraction, values.tolist()))), np.zeros((len(values), width), object)
        table[:, -1] = column.integers
        return _Rationals(table, column.denominator)

    def plus(self, other: "_Rationals") -> "_Rationals":
        common = math.lcm(self.denominator, other.denominator)
        return _Rationals(sum(part.integers * (common // part.denominator) for part in (self, other)), common)

    def linear(self, row: int, variables: list[Variable]) -> Linear:
        entries = zip([*variables, None], self.integers[row], strict=True)
        return {name: Fraction(integer, self.denominator) for name, integer in entries if integer}


def solve_exactly(
    query: Query, case: int, box: Interval, ranges: Mapping[str, Interval], phases: Mapping[Neuron, int]
) -> Vector | None:
    """A counterexample in real arithmetic, rounded to doubles, or None if the box holds none with these phases.

    `ranges` has the range of each ReLU's input over the box. Raises OutOfBudgetError if it cannot tell.
    """
    network, (case_box, formula) = query.model, query.cases[case]
    if not network.is_piecewise_linear:
        raise OutOfBudgetError
    free = np.flatnonzero(box.lower < box.upper)
    unstable = [
        Neuron(name, int(row)) for name, (low, high) in ranges.items() for row in np.flatnonzero((low < 0) & (high > 0))
    ]
    variables: list[Variable] = [("X", int(i)) for i in free] + [_variable(n) for n in unstable if n not in phases]
    if sum(map(entry_count, network.matrices), len(box.lower)) * (len(variables) + 1) > _MAX_PRODUCTS:
        raise OutOfBudgetError

    # Each node's values, as affine functions of the variables.
    values = [_Rationals.constants(np.where(box.lower < box.upper, 0.0, box.lower), len(variables) + 1)]
    values[0].integers[free, range(len(free))] = values[0].denominator
    required, definitions = [], {}
    for node in network.nodes[1:]:
        if isinstance(node, Affine):
            values.append(_apply(node, values))
        elif isinstance(node, Relu):
            z = values[node.source]
            h = z.integers * (ranges[node.name].lower >= 0)[:, None] if node.name in ranges else z.integers * 0
            for neuron in (neuron for neuron in unstable if neuron.name == node.name):
                own = z.linear(neuron.row, variables)
                if neuron in phases:
                    h[neuron.row] = z.integers[neuron.row] * (phases[neuron] > 0)
                    required.append(at_most({}, own) if phases[neuron] > 0 else at_most(own, {}))
                else:
                    h[neuron.row, variables.index(_variable(neuron))] = z.denominator
                    definitions[_variable(neuron)] = relu_formula(own, {_variable(neuron): Fraction(1)})
            values.append(_Rationals(h, z.denominator))

    def meaning(variable: Variable) -> Linear:
        return values[0 if variable[0] == "X" else -1].linear(variable[1], variables)

    closed = np.zeros(len(box.lower), bool)
    region = case_box & Box(box.lower, box.upper, closed, closed)
    required.append(substituted(all_of([*region.atoms(), formula]), meaning))
    point = RationalSolver(_BUDGET).solve(_with_definitions(all_of(required), definitions))
    if point is None:
        return None
    return np.clip([nearest_double(point.get(("X", i), Fraction(0))) for i in range(len(box.lower))], *box)


def relu_formula(z: Linear, h: Linear) -> Formula:
    """h ≥ 0 and h ≥ z, with equality in one of them."""
    return all_of([at_most({}, h), at_most(z, h), any_of([at_most(h, {}), at_most(h, z)])])


def nearest_double(value: Fraction) -> float:
    largest = Fraction(np.finfo(np.float64).max)
    return float(max(-largest, min(value, largest)))


def _variable(neuron: Neuron) -> Variable:
    return f"relu {neuron.name}", neuron.row


def _with_definitions(formula: Formula, definitions: dict[Variable, Formula]) -> Formula:
    """Only the neurons that it depends on: others may have cancelled out."""
    parts = [formula]
    for part in parts:
        read = {variable for atom in atoms(part) for variable, _ in atom.form}
        parts += [definitions.pop(variable) for variable in list(definitions) if variable in read]
        if len(parts) > 1 + _MAX_UNSTABLE:
            raise OutOfBudgetError
    return all_of(parts)


def _apply(node: Affine, values: list[_Rationals]) -> _Rationals:
    if (terms := node.exact_terms()) is None:
        raise OutOfBudgetError
    total = _Rationals.constants(node.bias, values[0].integers.shape[1])
    for source, entries, exact in terms:
        weights, product = _Rationals.of(exact), np.zeros(total.integers.shape, object)
        np.add.at(product, entries.rows, weights.integers[:, None] * values[source].integers[entries.columns])
        total = total.plus(_Rationals(product, weights.denominator * values[source].denominator))
    return total
