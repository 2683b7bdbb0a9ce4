"""Sums, and products with constants. Each states how often its execution rounds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, RefusedError, Tensor, Value, finite, within_limit
from nnverify.ir.matrix import Matrix, Sparse, compact, row_lengths
from nnverify.ir.network import Affine, Term
from nnverify.ir.rounding import TINY, UNIT, own_gamma

Operand = Value | float


def total(
    graph: Graph, operands: Sequence[Operand], signs: Sequence[float] | None = None, exact: bool = False
) -> Tensor:
    """An `exact` sum is a step in our own account of an operator, and nothing that a runtime executes.

    A runtime may start a matrix product from another summand, which then takes part in all its roundings.
    """
    values = [np.array(operand) if isinstance(operand, float) else operand for operand in operands]
    shape = within_limit(np.broadcast_shapes(*(value.shape for value in values)))
    dtype = next((value for value in values if isinstance(value, Tensor)), values[0]).dtype
    bias: Constant | None = None
    summands: list[tuple[Tensor, float]] = []
    for value, sign in zip(values, signs or [1.0] * len(values), strict=True):
        if bias is None and not isinstance(value, Tensor):
            bias = sign * value
        else:
            summands.append((graph.tensor(value), sign))
    accumulation = max((graph.accumulations.get(tensor.node, 0) for tensor, _ in summands), default=0)
    constant = np.broadcast_to(0.0 if bias is None else bias, shape)
    if not exact and bias is not None and [(tensor.shape, sign) for tensor, sign in summands] == [(shape, 1)]:
        node = graph.nodes[graph.whole(summands[0][0]).node]  # a bias joins the node before it
        if isinstance(node, Affine) and not node.bias.any():
            roundings = max(node.roundings, accumulation) + 1 + (dtype == np.float64)
            biased = replace(node, bias=finite(constant).astype(np.float64).ravel(), roundings=roundings)
            result = graph.add(biased, shape, dtype)
            graph.accumulations[result.node] = accumulation
            return result
    terms = [graph.term(tensor, shape, Factor(np.array(sign))) for tensor, sign in summands]
    return graph.affine(terms, constant, 0 if exact else accumulation + len(values) - 1, dtype)


def difference(graph: Graph, left: Operand, right: Operand, exact: bool = False) -> Tensor:
    return total(graph, [left, right], [1.0, -1.0], exact)


def scaled(
    graph: Graph, value: Value, factor: Factor | float, roundings: int = 1, divisor: Constant | None = None
) -> Tensor:
    factor = factor if isinstance(factor, Factor) else Factor(np.array(factor))
    shape = np.broadcast_shapes(value.shape, factor.value.shape)
    term = graph.term(graph.tensor(value), shape, factor)
    divisors = None if divisor is None else np.broadcast_to(divisor, shape).ravel()
    return graph.affine([term], np.zeros(shape), roundings + factor.roundings, value.dtype, divisors)


def divided(graph: Graph, value: Value, divisor: Factor, roundings: int = 2) -> Tensor:
    """Two roundings, since a runtime may multiply by the reciprocal."""
    exact = divisor.value.astype(float) if divisor.error is None else None
    return scaled(graph, value, reciprocal(divisor), roundings, exact)


def reciprocal(divisor: Factor) -> Factor:
    divisor = divisor.widened()
    value, spread = divisor.value.astype(float), 0.0 if divisor.error is None else divisor.error
    size = np.abs(value)
    if not np.all(size > spread + TINY):
        raise RefusedError("it divides by zero")
    # |1/(c ± e) − 1/c| ≤ e/(|c|(|c| − e)), and 1/c itself is rounded unless c is a power of two.
    rounding = np.where(np.frexp(size)[0] == 0.5, 0.0, 2 * UNIT / size + TINY)
    error = spread / size / (size - spread) * (1 + own_gamma(0)) + rounding
    return Factor(1 / value, error if error.any() else None)


def executed(graph: Graph, tensor: Tensor, roundings: int, noise: float = 0.0) -> Tensor:
    """The same values, with the relative and the absolute error of computing them."""
    x = graph.distinct(tensor)
    size = graph.size_of(x)
    identity = graph.term(replace(x, index=np.arange(size)), [size])
    node = Affine((identity,), np.zeros(size), np.zeros(size), roundings, noise=noise)
    return replace(x, node=graph.add(node, [size], x.dtype).node)


def summed(graph: Graph, x: Tensor, exact: bool = False) -> Tensor:
    """Over the last axis, which stays with a length of 1."""
    rows, length = math.prod(x.shape[:-1]), x.shape[-1]
    ones = Sparse.summing(
        (rows, graph.size_of(x)), np.arange(rows).repeat(length), x.index.ravel(), np.ones(x.index.size)
    )
    return graph.affine([Term(x.node, compact(ones))], np.zeros((*x.shape[:-1], 1)), 0 if exact else length, x.dtype)


def mean(graph: Graph, x: Tensor) -> Tensor:
    """Over the last axis, which stays with a length of 1."""
    return divided(graph, summed(graph, x), Factor(np.array(x.shape[-1])))


def product_shape(left: Value, right: Value) -> tuple[int, ...]:
    if left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"it multiplies matrices of shapes {left.shape} and {right.shape}")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return within_limit([*batch, *left.shape[-2:-1], *right.shape[1:][-1:]])


def paired(left: Constant, right: Constant) -> Sequence[Constant]:
    """The factors of each product in a matrix product, with the summed axis last."""
    a, b = np.atleast_2d(left), right[None] if right.ndim == 1 else right.swapaxes(-1, -2)
    within_limit(np.broadcast_shapes(a[..., :, None, :].shape, b[..., None, :, :].shape))
    return np.broadcast_arrays(a[..., :, None, :], b[..., None, :, :])


def linear_map(graph: Graph, variable: Value, factor: Factor, on_the_left: bool) -> Tensor:
    """The matrix product with a constant."""
    x = graph.whole(variable)
    shape = product_shape(factor.value, x) if on_the_left else product_shape(x, factor.value)
    depth = (factor.value if on_the_left else x).shape[-1]

    def matrix(weights: Constant) -> Matrix:
        if x.index.size == depth:
            rows = weights if on_the_left or weights.ndim == 1 else weights.swapaxes(-1, -2)
            return compact(rows.reshape(math.prod(shape), depth))
        values, columns = paired(weights, x.index) if on_the_left else paired(x.index, weights)[::-1]
        rows = np.arange(math.prod(shape)).repeat(depth)
        return compact(Sparse((math.prod(shape), x.index.size), rows, columns.ravel(), values.astype(float).ravel()))

    term = Term(x.node, matrix(factor.value), None if factor.error is None else matrix(factor.error))
    # Adding an exact zero does not round.
    roundings = depth + factor.roundings if factor.error is not None else int(row_lengths(term.weights).max(initial=0))
    product = graph.affine([term], np.zeros(shape), roundings, x.dtype)
    graph.accumulations[product.node] = roundings
    return product
