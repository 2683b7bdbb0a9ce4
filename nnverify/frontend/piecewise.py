"""Piecewise-linear functions, as exact compositions of ReLUs."""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Graph, RefusedError, Tensor, Value
from nnverify.frontend.linear import difference, total
from nnverify.ir.matrix import selection
from nnverify.ir.network import Relu, Term
from nnverify.ir.problem import Ending

_REMOTE = 2.0**20  # adding and subtracting a larger constant would cost the other operand its digits


def relu(graph: Graph, value: Value) -> Tensor:
    x = graph.whole(value)
    return graph.add(Relu(x.node, x.index.size, graph.name()), x.shape, x.dtype)


def signed_parts(graph: Graph, x: Value) -> tuple[Tensor, Tensor]:
    """max(x, 0) and min(x, 0), with one neuron."""
    positive = relu(graph, x)
    return positive, difference(graph, x, positive, exact=True)


def absolute(graph: Graph, x: Value) -> Tensor:
    return difference(graph, *signed_parts(graph, x), exact=True)


def extreme(graph: Graph, a: Value, b: Value, sign: float) -> Tensor:
    """max(a, b) = a + relu(b − a) for a sign of 1, and min(a, b) = a − relu(a − b) for −1.

    A constant takes the place of a, so that intervals alone show it to be a limit.
    """
    if not isinstance(a, Tensor):
        a, b = b, a
    if not isinstance(b, Tensor) and np.all(np.abs(b.astype(float)) < _REMOTE):
        a, b = b, a
    excess = relu(graph, total(graph, [b, a], [sign, -sign], exact=True))
    return total(graph, [a, excess], [1.0, sign], exact=True)


def clipped(graph: Graph, x: Value, lower: Value, upper: Value) -> Value:
    """Where the limits cross, the result is the upper one."""
    steps, ending = [(lower, 1.0), (upper, -1.0)], None
    if not isinstance(lower, Tensor) and not isinstance(upper, Tensor):
        ending = Ending(float(np.minimum(lower, upper).min()), float(upper.max()), is_clipped=True)
        steps = [(upper, -1.0), (np.asarray(np.minimum(lower, upper)), 1.0)]  # a limit of 0 then shows as a sign
    y = x
    for limit, sign in steps:
        if isinstance(limit, Tensor) or np.any(sign * limit != -np.inf):
            y = extreme(graph, y, limit, sign)
    if ending and isinstance(y, Tensor) and y is not x:
        graph.endings[y.node] = ending
    return y


def greatest(graph: Graph, x: Tensor) -> Tensor:
    """Over the last axis, which stays with a length of 1. An index of -1 is a gap."""
    if isinstance(last := graph.nodes[x.node], Relu):  # the same, with fewer neurons and each a layer earlier
        return relu(graph, greatest(graph, replace(x, node=last.source)))
    table = x.index.reshape(-1, x.shape[-1])
    if (table < 0).any():
        table = np.take_along_axis(table, np.argsort(table < 0, axis=1, kind="stable"), axis=1)
    if (table[:, 0] < 0).any():
        raise RefusedError("it takes the greatest of no values")
    node = x.node
    while (table[:, 1:] >= 0).any():  # a round of a tournament
        table = np.pad(table, [(0, 0), (0, table.shape[1] % 2)], constant_values=-1)
        present = table[:, ::2] >= 0
        first, second = table[:, ::2][present], table[:, 1::2][present]
        paired = np.flatnonzero(second >= 0)
        a, b = (Tensor(node, side[paired], x.dtype) for side in (first, second))
        excess = relu(graph, difference(graph, b, a, exact=True))
        holders = graph.term(Tensor(node, first, x.dtype), first.shape)
        node = graph.affine([holders, Term(excess.node, selection(paired, len(first)).T)], first * 0, 0, x.dtype).node
        table = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
    return Tensor(node, table[:, 0].reshape(*x.shape[:-1], 1), x.dtype)
