"""Operators over whole axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnverify.frontend.graph import Graph, Tensor, UnsupportedError, Value, moved, within_limit
from nnverify.frontend.linear import mean, scaled, summed
from nnverify.frontend.nonlinear import applied, matrix_product, product
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.piecewise import absolute, greatest
from nnverify.frontend.softmax import log_softmax, log_sum_exp, softmax
from nnverify.ir.functions import Function

Reduction = Callable[[Graph, Tensor], Tensor]
"""Over the last axis, which stays."""


def along(graph: Graph, reduction: Reduction, value: Value, axes: Sequence[int]) -> Tensor:
    """Over several axes at once. They keep their lengths, or have a length of 1."""
    x = value if isinstance(value, Tensor) else graph.tensor(value)
    axes = normalize_axis_tuple(axes, len(x.shape))
    last = range(len(x.shape) - len(axes), len(x.shape))
    index = np.moveaxis(x.index, axes, last)
    rest, lengths = index.shape[: last.start], index.shape[last.start :]
    if not math.prod(lengths):
        raise UnsupportedError("it reduces an empty axis")
    y = reduction(graph, replace(x, index=index.reshape(*rest, math.prod(lengths))))
    shape = (*rest, *(lengths if y.shape[-1] > 1 else [1] * len(axes)))
    return replace(y, index=np.moveaxis(y.index.reshape(shape), last, axes))


def _sum_of_squares(graph: Graph, x: Tensor) -> Tensor:
    return summed(graph, applied(graph, Function.POWER, x, 2.0))


def _product(graph: Graph, x: Tensor) -> Tensor:
    if (half := x.shape[-1] // 2) == 0:
        return x
    return product(graph, *(_product(graph, replace(x, index=part)) for part in np.split(x.index, [half], axis=-1)))


REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": summed,
    "ReduceMean": mean,
    "ReduceMax": greatest,
    "ReduceMin": lambda graph, x: scaled(graph, greatest(graph, scaled(graph, x, -1.0, 0)), -1.0, 0),
    "ReduceProd": _product,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda graph, x: summed(graph, absolute(graph, x)),
    "ReduceL2": lambda graph, x: applied(graph, Function.POWER, _sum_of_squares(graph, x), 0.5),
    "ReduceLogSum": lambda graph, x: applied(graph, Function.LOG, summed(graph, x)),
    "ReduceLogSumExp": log_sum_exp,
}


@rule(*REDUCTIONS)
def reduce(call: Call) -> Value:
    x, axes = call.real(), call.integers("axes", 1)
    if not axes:
        axes = [] if call.attributes.get("noop_with_empty_axes") else range(len(x.shape))
    if call.operator in ("ReduceMax", "ReduceMin") and not isinstance(x, Tensor) and x.size:
        y: Value = np.asarray((x.max if call.operator == "ReduceMax" else x.min)(tuple(axes), keepdims=True))
    else:
        y = along(call.graph, REDUCTIONS[call.operator], x, axes)
    return y if call.attributes.get("keepdims", 1) else moved(y, lambda array: array.squeeze(tuple(axes)))


@rule("Softmax", "LogSoftmax")
def normalise(call: Call) -> Value:
    x, axis = call.real(), call.attributes.get("axis", -1 if call.opset >= 13 else 1)
    axes = [axis] if call.opset >= 13 else range(len(x.shape))[axis:]
    return along(call.graph, softmax if call.operator == "Softmax" else log_softmax, x, axes)


@rule("CumSum")
def running_sum(call: Call) -> Value:
    x, axes = call.real(), call.integers("axis", 1)
    length, _ = within_limit([x.shape[axes[0]]] * 2)
    steps = np.triu(np.ones((length, length)), call.attributes.get("exclusive", 0))
    steps = steps.T if call.attributes.get("reverse") else steps
    return along(call.graph, lambda graph, rows: matrix_product(graph, rows, steps), x, axes)
