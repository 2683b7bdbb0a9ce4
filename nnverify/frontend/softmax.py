"""Softmax and its logarithm over the last axis, in the forms that have the tightest bounds.

Each is composed exactly, and its execution's error is stated once, at the end: a runtime subtracts the greatest
logit, and so never computes these steps.
"""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Factor, Graph, Tensor
from nnverify.frontend.linear import difference, executed, scaled, summed, total
from nnverify.frontend.nonlinear import exactly
from nnverify.ir.functions import Function
from nnverify.ir.network import Affine
from nnverify.ir.problem import Ending, Squashing

_MOST_PAIRS = 2048  # each is a neuron
_MASKED = 1000.0  # a logit whose constant part is so far below the others' is masked out


def _roundings(length: int) -> int:
    """Rounding a difference d of logits changes exp(d) by |d| units, and below −104 that underflows."""
    return length + 192


def softmax(graph: Graph, x: Tensor) -> Tensor:
    length = x.shape[-1]
    if length == 2:
        p = exactly(graph, Function.SIGMOID, difference(graph, x, replace(x, index=x.index[..., ::-1]), exact=True))
    elif length > 2 and x.index.size * (length - 1) <= _MOST_PAIRS and _unmasked(graph, x).all():
        # pᵢ = 1/(1 + Σⱼ exp(xⱼ − xᵢ)), over j ≠ i
        others = replace(x, index=x.index[..., (np.arange(length)[:, None] + np.arange(1, length)) % length])
        odds = exactly(graph, Function.EXP, difference(graph, others, replace(x, index=x.index[..., None]), exact=True))
        p = exactly(graph, Function.POWER, total(graph, [summed(graph, odds, exact=True), 1.0], exact=True), -1.0)
    else:
        p = exactly(graph, Function.EXP, difference(graph, x, _log_sum_exp(graph, x), exact=True))
    return _squashed(graph, executed(graph, p, _roundings(length)), x, 0.0, 1.0)


def log_softmax(graph: Graph, x: Tensor) -> Tensor:
    y = difference(graph, x, _log_sum_exp(graph, x), exact=True)
    return _squashed(graph, executed(graph, y, 8, _roundings(x.shape[-1])), x, -np.inf, 0.0)


def log_sum_exp(graph: Graph, x: Tensor) -> Tensor:
    return executed(graph, _log_sum_exp(graph, x), 8, _roundings(x.shape[-1]))


def _log_sum_exp(graph: Graph, x: Tensor) -> Tensor:
    """m + log Σ exp(x − m), for any m. The mean takes out what the logits share."""
    counted = _unmasked(graph, x)
    shares = Factor(counted / counted.sum(axis=-1, keepdims=True))
    middle = summed(graph, scaled(graph, x, shares, 0), exact=True)
    exponentials = exactly(graph, Function.EXP, difference(graph, x, middle, exact=True))
    return total(graph, [middle, exactly(graph, Function.LOG, summed(graph, exponentials, exact=True))], exact=True)


def _unmasked(graph: Graph, x: Tensor) -> np.ndarray:
    node = graph.nodes[x.node]
    offsets = node.bias[x.index] if isinstance(node, Affine) else np.zeros(x.shape)
    return np.asarray(offsets >= offsets.max(axis=-1, keepdims=True) - _MASKED)


def _squashed(graph: Graph, y: Tensor, logits: Tensor, lower: float, upper: float) -> Tensor:
    """`y` is a whole node, in the order of the logits."""
    graph.logits[y.node] = replace(logits, index=logits.index.ravel())
    length = logits.shape[-1]
    graph.endings[y.node] = Ending(lower, upper, False, Squashing.SOFTMAX, _roundings(length), length)
    return replace(y, index=y.index.reshape(logits.shape))
