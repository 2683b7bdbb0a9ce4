"""A network and a formula as SMT-LIB, in linear real arithmetic. Every number is written exactly."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from nnverify.ir.formula import And, Atom, Formula, Number
from nnverify.ir.matrix import sparse
from nnverify.ir.network import Affine, Network, Relu
from nnverify.ir.rounding import REAL, Precision


def network_commands(network: Network, precision: Precision) -> Iterator[str]:
    """Declares each X_i and Y_j, and asserts what relates them. It uses no bounds: a ReLU is two clauses."""
    assert network.is_piecewise_linear
    names = [[f"X_{i}" for i in range(network.nodes[0].size)]]
    names += [[f"n{index}_{row}" for row in range(node.size)] for index, node in enumerate(network.nodes) if index]
    outputs = [f"Y_{j}" for j in range(network.nodes[-1].size)]
    yield "(set-logic QF_LRA)"
    yield from (f"(declare-const {name} Real)" for group in (*names, outputs) for name in group)
    for node, own in zip(network.nodes, names, strict=True):
        if isinstance(node, Affine):
            yield from _affine_assertions(node if precision == REAL else node.executed_in(precision), own, names)
        elif isinstance(node, Relu):
            for z, h in zip(names[node.source], own, strict=True):
                yield f"(assert (or (< {z} 0) (= {h} {z})))"
                yield f"(assert (or (>= {z} 0) (= {h} 0)))"
    yield from (f"(assert (= {y} {value}))" for y, value in zip(outputs, names[-1], strict=True))


def formula_text(formula: Formula) -> str:
    if isinstance(formula, Atom):
        form = _sum(_product(weight, f"{kind}_{index}") for (kind, index), weight in formula.form)
        return f"({'<' if formula.strict else '<='} {form} {_number(formula.limit)})"
    connective, empty = ("and", "true") if isinstance(formula, And) else ("or", "false")
    return f"({connective} {' '.join([formula_text(part) for part in formula.parts])})" if formula.parts else empty


def _affine_assertions(node: Affine, own: list[str], names: list[list[str]]) -> Iterator[str]:
    exact = node.exact_terms()
    values = [[_number(bias)] for bias in node.bias.tolist()]
    errors = [[_number(error)] for error in node.bias_error.tolist()]
    for position, (source, weights, error) in enumerate(node.terms):
        entries = sparse(weights)
        numbers = entries.values.tolist() if exact is None else exact[position][2]
        for row, column, weight in zip(entries.rows, entries.columns, numbers, strict=True):
            values[row].append(_product(weight, names[source][column]))
        if exact is None and error is not None:
            entries = sparse(error)
            for row, column, weight in zip(entries.rows, entries.columns, entries.values.tolist(), strict=True):
                errors[row].append(_product(weight, "(ite (< {0} 0) (- {0}) {0})".format(names[source][column])))
    for name, value, bound in zip(own, map(_sum, values), map(_sum, errors), strict=True):
        if exact is None:
            yield f"(assert (let ((off (- {name} {value})) (most {bound})) (and (<= off most) (<= (- off) most))))"
        else:
            yield f"(assert (= {name} {value}))"


def _sum(terms: Iterable[str]) -> str:
    listed = list(terms) or ["0"]
    return listed[0] if len(listed) == 1 else f"(+ {' '.join(listed)})"


def _product(weight: Number, term: str) -> str:
    return term if weight == 1 else f"(* {_number(weight)} {term})"


def _number(number: Number) -> str:
    numerator, denominator = Fraction(number).as_integer_ratio()
    size = f"(- {-numerator})" if numerator < 0 else str(numerator)
    return size if denominator == 1 else f"(/ {size} {denominator})"
