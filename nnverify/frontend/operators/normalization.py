"""Normalisation."""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Factor, RefusedError, Tensor, Value, finite, moved
from nnverify.frontend.linear import mean, total
from nnverify.frontend.nonlinear import applied, product, quotient
from nnverify.frontend.operators.reductions import REDUCTIONS, along
from nnverify.frontend.operators.table import Call, rule
from nnverify.ir.convolution import Convolution
from nnverify.ir.functions import Function
from nnverify.ir.network import Affine, Term
from nnverify.ir.rounding import TINY, own_gamma

_NORMALISING = 10  # roundings: four make the scale, and the rest apply it, the mean and the offset


@rule("BatchNormalization", limits="constant statistics")
def batch_normalization(call: Call) -> Value:
    """(x − mean)·scale + offset. It joins a convolution before it, as it may in a runtime."""
    if call.attributes.get("training_mode") or len(call.node.output) > 1:
        raise RefusedError("it is in training mode; export the model for inference")
    graph, x = call.graph, call.graph.whole(call.real())
    gain, offset, centre, variance = (finite(np.asarray(call.constant(k), float)) for k in range(1, 5))
    variance = variance + call.number("epsilon", 1e-5)
    if not np.all(variance > 0):
        raise RefusedError("its variance is not positive")
    gamma, channel_scale = own_gamma(_NORMALISING), gain / np.sqrt(variance)
    scale, offset, centre = (
        np.broadcast_to(part.reshape(part.shape + (1,) * (len(x.shape) - 1 - part.ndim)), x.shape).ravel()
        for part in (channel_scale, offset, centre)
    )
    producer, start = graph.nodes[x.node], np.zeros(x.index.size)
    weights = producer.terms[0].weights if isinstance(producer, Affine) and len(producer.terms) == 1 else None
    if (
        isinstance(producer, Affine)
        and isinstance(weights, Convolution)
        and producer.terms[0].error is None
        and weights.shape[0] == gain.size * weights.output_positions == x.index[0].size
        and gain.ndim == 1
    ):
        kernel = weights.kernel * channel_scale.reshape(*weights.kernel.shape[:2], 1, 1)
        error = weights.with_kernel(gamma * np.abs(kernel) + TINY)
        term, start = Term(producer.terms[0].source, weights.with_kernel(kernel), error), producer.bias
    else:
        if isinstance(producer, Affine) and producer.roundings:  # its weights may be scaled, and rounded again
            graph.nodes[x.node] = replace(producer, roundings=producer.roundings + 1)
        term = graph.term(x, x.shape, Factor(scale.reshape(x.shape), (gamma * np.abs(scale) + TINY).reshape(x.shape)))
    roundings = graph.accumulations.get(x.node, 0) + _NORMALISING
    summands = (np.abs(start) + np.abs(centre)) * np.abs(scale) + np.abs(offset)  # they may cancel in the bias
    noise = roundings * float(summands.max(initial=0))
    node = Affine((term,), (start - centre) * scale + offset, gamma * summands + TINY, roundings, noise=noise)
    y = graph.add(node, x.shape, x.dtype)
    graph.accumulations[y.node] = roundings
    return y


@rule("LayerNormalization")
def layer_normalization(call: Call) -> list[Value]:
    graph, x = call.graph, call.graph.tensor(call.real())
    kept = x.shape[: call.attributes.get("axis", -1)]
    y, *statistics = _standardised(call, replace(x, index=x.index.reshape(*kept, -1)))
    y = product(graph, replace(y, index=y.index.reshape(x.shape)), call.inputs[1])
    shape = kept + (1,) * (len(x.shape) - len(kept))
    y = total(graph, [y, *call.inputs[2:]]) if call.inputs[2:] else y
    return [y, *(replace(part, index=part.index.reshape(shape)) for part in statistics)]


@rule("InstanceNormalization", "GroupNormalization")
def group_normalization(call: Call) -> Value:
    x = call.real()
    groups, trailing = int(call.attributes.get("num_groups") or x.shape[1]), [1] * (len(x.shape) - 2)
    y, _, _ = _standardised(call, call.graph.tensor(moved(x, lambda array: array.reshape(x.shape[0], groups, -1))))
    gain, offset = (
        moved(part, lambda array: array.repeat(x.shape[1] // len(array)).reshape(-1, *trailing))
        for part in call.inputs[1:]
    )
    return total(call.graph, [product(call.graph, moved(y, lambda array: array.reshape(x.shape)), gain), offset])


@rule("LpNormalization")
def unit_vector(call: Call) -> Value:
    norm = REDUCTIONS[f"ReduceL{call.attributes.get('p', 2)}"]
    return quotient(call.graph, call.real(), along(call.graph, norm, call.real(), [call.attributes.get("axis", -1)]))


def _standardised(call: Call, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Over the last axis: the result, the mean, and the reciprocal of the standard deviation."""
    graph, minus = call.graph, Factor(-np.ones(()))
    centre = mean(graph, x)
    # A runtime may scale x and the mean before it subtracts them, so this rounds for that as well.
    terms = [graph.term(x, x.shape), graph.term(centre, x.shape, minus)]
    deviation = graph.affine(terms, np.zeros(x.shape), 4, x.dtype)
    variance = mean(graph, applied(graph, Function.POWER, deviation, 2.0))
    # It may also take the variance as mean(x²) − centre², whose error grows with centre². So does this sum's.
    square, shape = applied(graph, Function.POWER, centre, 2.0), centre.shape
    terms = [graph.term(variance, shape), graph.term(square, shape), graph.term(square, shape, minus)]
    spread = graph.affine(terms, np.full(shape, call.number("epsilon", 1e-5)), 2 * x.shape[-1] + 8, x.dtype)
    scale = applied(graph, Function.POWER, spread, -0.5)
    return product(graph, deviation, scale), centre, scale
