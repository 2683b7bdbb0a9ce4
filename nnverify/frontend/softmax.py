"""Softmax and its logarithm over the last axis, in the forms that have the tightest bounds.

Each is composed exactly, and its execution's error is stated once, at the end: a runtime subtracts the greatest
logit, and so never computes these steps.
"""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, Tensor, UnsupportedError
from nnverify.frontend.linear import difference, executed, scaled, summed, total
from nnverify.frontend.nonlinear import exactly
from nnverify.ir.functions import Function
from nnverify.ir.network import Affine
from nnverify.ir.problem import Ending, Squashing

_MOST_PAIRS = 2048  # each is a neuron
_NEGLIGIBLE = 1000.0  # a logit whose constant part is so far below the others' is as good as masked


def _roundings(length: int) -> int:
    """Rounding a difference d of logits changes exp(d) by |d| units, and below −104 that underflows."""
    return length + 192


def softmax(graph: Graph, x: Tensor) -> Tensor:
    length = x.shape[-1]
    if x.is_masked:
        return _masked_softmax(graph, x)
    if length == 2:
        p = exactly(graph, Function.SIGMOID, difference(graph, x, replace(x, index=x.index[..., ::-1]), exact=True))
    elif length > 2 and x.index.size * (length - 1) <= _MOST_PAIRS and _significant(graph, x).all():
        # pᵢ = 1/(1 + Σⱼ exp(xⱼ − xᵢ)), over j ≠ i
        others = replace(x, index=x.index[..., (np.arange(length)[:, None] + np.arange(1, length)) % length])
        odds = exactly(graph, Function.EXP, difference(graph, others, replace(x, index=x.index[..., None]), exact=True))
        p = exactly(graph, Function.POWER, total(graph, [summed(graph, odds, exact=True), 1.0], exact=True), -1.0)
    else:
        p = exactly(graph, Function.EXP, difference(graph, x, _log_sum_exp(graph, x), exact=True))
    return _squashed(graph, executed(graph, p, _roundings(length)), x, 0.0, 1.0)


def _masked_softmax(graph: Graph, x: Tensor) -> Tensor:
    present = x.index >= 0
    if not present.any(axis=-1).all():
        raise UnsupportedError("a whole row is masked")
    x = Tensor(x.node, np.where(present, x.index, x.index.max(axis=-1, keepdims=True)), x.dtype)
    p = exactly(graph, Function.EXP, difference(graph, x, _log_sum_exp(graph, x, present), exact=True))
    return scaled(graph, p, Factor(1.0 * present), _roundings(x.shape[-1]))


def log_softmax(graph: Graph, x: Tensor) -> Tensor:
    y = difference(graph, x, _log_sum_exp(graph, x), exact=True)
    return _squashed(graph, executed(graph, y, 8, _roundings(x.shape[-1])), x, -np.inf, 0.0)


def log_sum_exp(graph: Graph, x: Tensor) -> Tensor:
    return executed(graph, _log_sum_exp(graph, x), 8, _roundings(x.shape[-1]))


def _log_sum_exp(graph: Graph, x: Tensor, present: Constant | None = None) -> Tensor:
    """m + log Σ exp(x − m), for any m. The mean takes out what the logits share."""
    counted = _significant(graph, x)
    shares = Factor(counted / counted.sum(axis=-1, keepdims=True))
    middle = summed(graph, scaled(graph, x, shares, 0), exact=True)
    exponentials = exactly(graph, Function.EXP, difference(graph, x, middle, exact=True))
    if present is not None:
        exponentials = scaled(graph, exponentials, Factor(1.0 * present), 0)
    return total(graph, [middle, exactly(graph, Function.LOG, summed(graph, exponentials, exact=True))], exact=True)


def _significant(graph: Graph, x: Tensor) -> Constant:
    node = graph.nodes[x.node]
    offsets = node.bias[x.index] if isinstance(node, Affine) else np.zeros(x.shape)
    return np.asarray(offsets >= offsets.max(axis=-1, keepdims=True) - _NEGLIGIBLE)


def _squashed(graph: Graph, y: Tensor, logits: Tensor, lower: float, upper: float) -> Tensor:
    """`y` is a whole node, in the order of the logits."""
    graph.logits[y.node] = replace(logits, index=logits.index.ravel())
    length = logits.shape[-1]
    graph.endings[y.node] = Ending(lower, upper, False, Squashing.SOFTMAX, _roundings(length), length)
    return replace(y, index=y.index.reshape(logits.shape))
