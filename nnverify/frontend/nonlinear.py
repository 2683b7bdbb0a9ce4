"""Smooth functions, steps and products. Each is an exact node, followed by the error of executing it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnverify.frontend.graph import Graph, Tensor, Value, within_limit
from nnverify.frontend.linear import divided, executed, linear_map, paired, product_shape, scaled, summed
from nnverify.ir.functions import Function, is_staircase
from nnverify.ir.network import Elementwise, Product
from nnverify.ir.problem import Ending, Squashing


class Accuracy(NamedTuple):
    """The error assumed of a runtime, in unit roundoffs."""

    relative: int
    absolute: int


ACCURACIES = {
    Function.SIGMOID: Accuracy(0, 32),
    Function.TANH: Accuracy(0, 64),
    Function.ERF: Accuracy(0, 32),
    Function.GELU: Accuracy(32, 128),
    Function.SILU: Accuracy(32, 512),
    Function.SOFTPLUS: Accuracy(64, 32),
    Function.EXP: Accuracy(32, 0),
    Function.LOG: Accuracy(32, 32),
    Function.POWER: Accuracy(32, 0),
    Function.SIN: Accuracy(0, 32),
    Function.COS: Accuracy(0, 32),
}
"""Over eight times the worst seen of onnxruntime. Only a staircase is exact, and needs no entry."""

_ENDINGS = {
    Function.SIGMOID: Ending(0.0, 1.0, squashing=Squashing.SIGMOID, roundings=ACCURACIES[Function.SIGMOID].absolute),
    **dict.fromkeys([Function.TANH, Function.ERF, Function.SIN, Function.COS], Ending(-1.0, 1.0)),
}


def exactly(graph: Graph, function: Function, value: Value, exponent: float = 0.0) -> Tensor:
    x = graph.distinct(value)
    node = Elementwise(x.node, graph.size_of(x), graph.name(), function, exponent)
    return replace(x, node=graph.add(node, [node.size], x.dtype).node)


def applied(graph: Graph, function: Function, value: Value, exponent: float = 0.0) -> Tensor:
    x = graph.distinct(value)
    y = exactly(graph, function, x, exponent)
    if not is_staircase(function):
        y = executed(graph, y, *(Accuracy(1, 0) if exponent in (2, -1) else ACCURACIES[function]))
    if function in _ENDINGS:
        graph.endings[y.node] = _ENDINGS[function]
    if function == Function.SIGMOID:
        graph.logits[y.node] = replace(x, index=np.arange(graph.size_of(x)))
    return y


def power(graph: Graph, value: Value, exponent: float) -> Value:
    if exponent == 0:
        return np.ones(value.shape, value.dtype)
    return value if exponent == 1 else applied(graph, Function.POWER, value, exponent)


def product(graph: Graph, left: Value, right: Value) -> Tensor:
    for variable, other in ((left, right), (right, left)):
        if factor := graph.factor(other):
            return scaled(graph, variable, factor)
    a, b = graph.tensor(left), graph.tensor(right)
    if _same(a, b):
        return applied(graph, Function.POWER, a, 2.0)
    for x, gate in ((a, b), (b, a)):
        is_sigmoid = graph.ending(gate).squashing == Squashing.SIGMOID
        if is_sigmoid and _same(x, graph.before_squashing(gate)):
            return applied(graph, Function.SILU, x)
    return executed(graph, _exact_product(graph, a, b), 1)


def quotient(graph: Graph, dividend: Value, divisor: Value) -> Tensor:
    if factor := graph.factor(divisor):
        return divided(graph, dividend, factor)
    return product(graph, dividend, power(graph, divisor, -1.0))


def matrix_product(graph: Graph, left: Value, right: Value) -> Tensor:
    if factor := graph.factor(right):
        return linear_map(graph, left, factor, on_the_left=False)
    if factor := graph.factor(left):
        return linear_map(graph, right, factor, on_the_left=True)
    shape, a, b = product_shape(left, right), graph.tensor(left), graph.tensor(right)
    rows, columns = paired(a.index, b.index)
    sums = summed(graph, _exact_product(graph, replace(a, index=rows), replace(b, index=columns)))
    graph.accumulations[sums.node] = left.shape[-1]
    return replace(sums, index=sums.index.reshape(shape))


def _exact_product(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    shape = within_limit(np.broadcast_shapes(left.shape, right.shape))
    a, b = (graph.whole(replace(x, index=np.broadcast_to(x.index, shape))) for x in (left, right))
    return graph.add(Product(a.node, b.node, a.index.size, graph.name()), shape, left.dtype)


def _same(a: Tensor, b: Tensor) -> bool:
    return a.node == b.node and np.array_equal(a.index, b.index)
