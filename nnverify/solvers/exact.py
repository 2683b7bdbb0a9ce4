"""Settles a subproblem with few unstable neurons in exact arithmetic: ties, which no bound with slack can."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.formula import Formula, Linear, Variable, all_of, any_of, at_most, atoms, substituted
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import absolute, entry_count, sparse
from nnverify.ir.network import Affine, Network, Relu
from nnverify.ir.problem import Box
from nnverify.ir.query import Query
from nnverify.native.arrays import Floats, Vector
from nnverify.solvers.rational import OutOfBudgetError, RationalSolver

_MAX_UNSTABLE = 12
_MAX_PRODUCTS = 4_000_000
_BUDGET = 400_000


class _Dyadic(NamedTuple):
    """Python integers times one power of two. Doubles, their sums and their products all have this form."""

    integers: Any
    exponent: int

    @staticmethod
    def of(values: Floats) -> "_Dyadic":
        mantissas, exponents = np.frexp(values)
        least = int(exponents.min(initial=0))
        integers = (mantissas * 2.0**53).astype(np.int64).astype(object)
        return _Dyadic(integers << (exponents - least).astype(object), least - 53)

    def plus(self, other: "_Dyadic") -> "_Dyadic":
        low, high = sorted((self, other), key=lambda number: number.exponent)
        return _Dyadic(low.integers + (high.integers << high.exponent - low.exponent), low.exponent)

    def linear(self, row: int, variables: list[Variable]) -> Linear:
        unit = Fraction(2) ** self.exponent
        return {name: unit * n for name, n in zip([*variables, None], self.integers[row], strict=True) if n}


def solve_exactly(query: Query, case: int, box: Interval, phases: dict[str, Interval]) -> Vector | None:
    """A counterexample in real arithmetic, rounded to doubles, or None if the box holds none.

    `phases` has the range of each ReLU's input over the box. Raises OutOfBudgetError if it cannot tell.
    """
    network, (case_box, formula) = query.model, query.cases[case]
    if not phases:  # no formula reads an output
        phases = {n.name: Interval(*np.zeros((2, n.size))) for n in network.nodes if isinstance(n, Relu)}
    open_rows = _unstable_rows(network, phases, formula)
    free = np.flatnonzero(box.lower < box.upper)
    neurons = [(f"relu {name}", int(row)) for name, rows in open_rows.items() for row in rows]
    variables: list[Variable] = [*(("X", int(i)) for i in free), *neurons]
    products = sum(map(entry_count, network.matrices), len(box.lower)) * (len(variables) + 1)
    if len(neurons) > _MAX_UNSTABLE or products > _MAX_PRODUCTS:
        raise OutOfBudgetError
    # Each node's values as affine functions of the variables; the last column is the constant.
    start = np.zeros((len(box.lower), len(variables) + 1))
    start[free, range(len(free))] = 1
    start[:, -1] = np.where(box.lower < box.upper, 0.0, box.lower)
    values, relus = [_Dyadic.of(start)], []
    for node in network.nodes[1:]:
        if isinstance(node, Affine):
            values.append(_apply(node, values))
        elif isinstance(node, Relu):
            z, own = values[node.source], np.zeros((node.size, len(variables) + 1))
            for row in open_rows[node.name].tolist():
                neuron = f"relu {node.name}", row
                own[row, variables.index(neuron)] = 1
                relus.append(_relu(z.linear(row, variables), {neuron: Fraction(1)}))
            is_active = (phases[node.name].lower >= 0)[:, None]
            values.append(_Dyadic(np.where(is_active, z.integers, 0), z.exponent).plus(_Dyadic.of(own)))

    def meaning(variable: Variable) -> Linear:
        return values[0 if variable[0] == "X" else -1].linear(variable[1], variables)

    closed = np.zeros(len(box.lower), bool)
    region = case_box & Box(box.lower, box.upper, closed, closed)
    point = RationalSolver(_BUDGET).solve(all_of([substituted(all_of([*region.atoms(), formula]), meaning), *relus]))
    if point is None:
        return None
    largest = Fraction(np.finfo(np.float64).max)
    found = [float(max(-largest, min(point.get(("X", i), Fraction(0)), largest))) for i in range(len(box.lower))]
    return np.clip(found, box.lower, box.upper)


def _unstable_rows(network: Network, phases: dict[str, Interval], formula: Formula) -> dict[str, Any]:
    """Those that the formula depends on through neurons that are not dead. The others may be taken as 0."""
    needed = [np.zeros(node.size, bool) for node in network.nodes]
    needed[-1][[index for atom in atoms(formula) for (kind, index), _ in atom.form if kind == "Y"]] = True
    rows = {}
    for index, node in reversed(list(enumerate(network.nodes))):
        if isinstance(node, Relu):
            is_live = needed[index] & (phases[node.name].upper > 0)
            rows[node.name] = np.flatnonzero(is_live & (phases[node.name].lower < 0))
            needed[node.source] |= is_live
        elif isinstance(node, Affine):
            for term in node.terms:
                needed[term.source] |= (1.0 * needed[index]) @ absolute(term.weights) > 0
    return rows


def _apply(node: Affine, values: list[_Dyadic]) -> _Dyadic:
    if node.bias_error.any() or any(term.error is not None for term in node.terms):
        raise OutOfBudgetError  # its exact weights are not known
    bias = np.zeros((node.size, values[0].integers.shape[1]))
    bias[:, -1] = node.bias
    total = _Dyadic.of(bias)
    for term in node.terms:
        matrix, source = sparse(term.weights), values[term.source]
        weights, product = _Dyadic.of(matrix.values), np.zeros(bias.shape, object)
        np.add.at(product, matrix.rows, weights.integers[:, None] * source.integers[matrix.columns])
        total = total.plus(_Dyadic(product, weights.exponent + source.exponent))
    return total


def _relu(z: Linear, h: Linear) -> Formula:
    """h ≥ 0 and h ≥ z, with equality in one of them."""
    return all_of([at_most({}, h), at_most(z, h), any_of([at_most(h, {}), at_most(h, z)])])
