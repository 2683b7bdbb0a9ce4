"""Sums, products with constants, and ReLU. Each rule states how often its execution rounds."""

import math
from collections.abc import Sequence

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators.constants import FLOAT_TYPES
from nnverify.frontend.operators.layout import moved
from nnverify.frontend.operators.table import Call, rule
from nnverify.ir.matrix import Matrix, Sparse, compact, row_lengths, selection
from nnverify.ir.network import Affine, Term
from nnverify.ir.rounding import TINY, UNIT, own_gamma

_ON_INTEGERS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,  # towards zero
}


def _integer_result(call: Call) -> Constant | None:
    """Integers are always constants, and their arithmetic is exact."""
    if call.inputs[0].dtype.kind in "iu" and call.operator in _ON_INTEGERS:
        return np.asarray(_ON_INTEGERS[call.operator](*call.inputs))  # type: ignore[operator]
    if call.inputs[0].dtype not in FLOAT_TYPES:
        raise UnsupportedError(f"arithmetic in {call.inputs[0].dtype} is not supported")
    return None


@rule("Relu")
def relu(call: Call) -> Value:
    if not isinstance(call.inputs[0], Tensor):
        return np.asarray(np.maximum(call.inputs[0], 0))
    return call.graph.relu(call.inputs[0])


@rule("Neg")
def negate(call: Call) -> Value:
    x = call.inputs[0]
    return _scaled(call.graph, x, Factor(-np.ones(())), 0) if isinstance(x, Tensor) else np.asarray(-x)


@rule("Add", "Sub", "Sum")
def add(call: Call) -> Value:
    if (result := _integer_result(call)) is not None:
        return result
    signs = [1.0, -1.0] if call.operator == "Sub" else [1.0] * len(call.inputs)
    return _sum(call.graph, call.inputs, signs)


@rule("Mul")
def multiply(call: Call) -> Value:
    if (result := _integer_result(call)) is not None:
        return result
    variable, factor, _ = _split_product(call.graph, *call.inputs)
    return _scaled(call.graph, variable, factor, 1)


@rule("Div")
def divide(call: Call) -> Value:
    if (result := _integer_result(call)) is not None:
        return result
    return quotient(call.graph, *call.inputs)


def quotient(graph: Graph, dividend: Value, by: Value) -> Tensor:
    divisor = graph.factor(by)
    if divisor is None:
        raise UnsupportedError("division by a value that depends on the input is not supported")
    # Two roundings, since a runtime may multiply by the reciprocal.
    exact = divisor.value.astype(float) if divisor.error is None else None
    return _scaled(graph, dividend, reciprocal(divisor), 2, exact)


def reciprocal(divisor: Factor) -> Factor:
    value, spread = divisor.value.astype(float), 0.0 if divisor.error is None else divisor.error
    size = np.abs(value)
    if not np.all(size > spread + TINY):
        raise UnsupportedError("it divides by zero")
    # |1/(c ± e) − 1/c| ≤ e/(|c|(|c| − e)), and 1/c itself is rounded unless c is a power of two.
    rounding = np.where(np.frexp(size)[0] == 0.5, 0.0, 2 * UNIT / size + TINY)
    error = spread / size / (size - spread) * (1 + own_gamma(0)) + rounding
    return Factor(1 / value, error if error.any() else None)


def greatest(graph: Graph, x: Tensor) -> Tensor:
    """Along the last axis, where an index of -1 is a gap: a tournament of max(a, b) = a + relu(b − a)."""
    table = x.index.reshape(-1, x.shape[-1])
    if (table < 0).any():
        table = np.take_along_axis(table, np.argsort(table < 0, axis=1, kind="stable"), axis=1)
    if (table[:, 0] < 0).any():
        raise UnsupportedError("it takes the greatest of no values")
    node = x.node
    while (table[:, 1:] >= 0).any():
        table = np.pad(table, [(0, 0), (0, table.shape[1] % 2)], constant_values=-1)
        present = table[:, ::2] >= 0
        first, second = table[:, ::2][present], table[:, 1::2][present]
        paired, width = np.flatnonzero(second >= 0), graph.nodes[node].size
        pair = [Term(node, selection(second[paired], width)), Term(node, selection(first[paired], width) * -1.0)]
        excess = graph.relu(graph.affine(pair, np.zeros(len(paired)), 0, x.dtype))
        terms = [Term(node, selection(first, width)), Term(excess.node, selection(paired, len(first)).T)]
        node = graph.affine(terms, np.zeros(len(first)), 0, x.dtype).node
        table = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
    return Tensor(node, table[:, 0].reshape(x.shape[:-1]), x.dtype)


@rule("MatMul")
def matmul(call: Call) -> Value:
    _integer_result(call)
    return _matrix_product(call.graph, *call.inputs)


@rule("Gemm")
def gemm(call: Call) -> Value:
    _integer_result(call)
    graph, (a, b, *addend) = call.graph, call.inputs
    alpha, beta = (call.attributes.get(name, 1.0) for name in ("alpha", "beta"))
    a = moved(a, np.transpose) if call.attributes.get("transA") else a
    b = moved(b, np.transpose) if call.attributes.get("transB") else b
    product = _matrix_product(graph, a, b)
    if alpha != 1:
        product = _scaled(graph, product, Factor(np.array(alpha)), 1)
    if beta != 1:
        addend = [_scaled(graph, c, Factor(np.array(beta)), 1) for c in addend]
    return _sum(graph, [product, *addend], [1.0, 1.0]) if addend else product


def _sum(graph: Graph, values: Sequence[Value], signs: Sequence[float]) -> Tensor:
    """A runtime may start a matrix product from another summand, which then takes part in all its roundings."""
    shape, dtype = within_limit(np.broadcast_shapes(*(value.shape for value in values))), values[0].dtype
    bias: Constant | None = None
    summands: list[tuple[Tensor, float]] = []
    for value, sign in zip(values, signs, strict=True):
        if bias is None and not isinstance(value, Tensor):
            bias = sign * value
        else:
            summands.append((graph.tensor(value), sign))
    accumulation = max(graph.accumulations.get(tensor.node, 0) for tensor, _ in summands) if summands else 0
    constant = np.broadcast_to(0.0 if bias is None else bias, shape)
    if bias is not None and len(summands) == 1 and summands[0][1] == 1 and summands[0][0].shape == shape:
        node = graph.nodes[graph.whole(summands[0][0]).node]  # a bias joins the node before it
        if isinstance(node, Affine) and not node.bias.any():
            total = graph.affine(list(node.terms), constant, max(node.roundings, accumulation) + 1, dtype, node.divisor)
            graph.accumulations[total.node] = accumulation
            return total
    terms = [graph.term(tensor, shape, Factor(np.array(sign))) for tensor, sign in summands]
    return graph.affine(terms, constant, accumulation + len(values) - 1, dtype)


def _scaled(graph: Graph, value: Value, factor: Factor, roundings: int, divisor: Constant | None = None) -> Tensor:
    shape = np.broadcast_shapes(value.shape, factor.value.shape)
    term = graph.term(graph.tensor(value), shape, factor)
    divisors = None if divisor is None else np.broadcast_to(divisor, shape).ravel()
    return graph.affine([term], np.zeros(shape), roundings, value.dtype, divisors)


def _split_product(graph: Graph, left: Value, right: Value) -> tuple[Value, Factor, bool]:
    """The other operand, the constant one, and whether that is on the left."""
    if factor := graph.factor(right):
        return left, factor, False
    if factor := graph.factor(left):
        return right, factor, True
    raise UnsupportedError("a product of two values that depend on the input is not supported")


def _matrix_product(graph: Graph, left: Value, right: Value) -> Tensor:
    variable, factor, on_the_left = _split_product(graph, left, right)
    x = graph.whole(variable)
    depth = right.shape[-2:][0]
    if left.shape[-1] != depth:
        raise UnsupportedError(f"it multiplies matrices of shapes {left.shape} and {right.shape}")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = within_limit([*batch, *left.shape[-2:-1], *right.shape[1:][-1:]])

    def matrix(weights: Constant) -> Matrix:
        a, b = (weights, x.index) if on_the_left else (x.index, weights)
        a, b = np.atleast_2d(a), b[None] if b.ndim == 1 else b.swapaxes(-1, -2)  # both end in the summed axis
        if x.index.size == depth:
            return compact((a if on_the_left else b).reshape(-1, depth))
        within_limit([*shape, depth])
        a, b = (part.ravel() for part in np.broadcast_arrays(a[..., :, None, :], b[..., None, :, :]))
        values, columns = (a, b) if on_the_left else (b, a)
        rows = np.arange(math.prod(shape)).repeat(depth)
        return compact(Sparse((math.prod(shape), x.index.size), rows, columns, values.astype(float)))

    term = Term(x.node, matrix(factor.value), None if factor.error is None else matrix(factor.error))
    # Adding an exact zero does not round.
    roundings = depth if factor.error is not None else int(row_lengths(term.weights).max(initial=0))
    product = graph.affine([term], np.zeros(shape), roundings, x.dtype)
    graph.accumulations[product.node] = roundings
    return product
