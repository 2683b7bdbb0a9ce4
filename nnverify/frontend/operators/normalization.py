"""Normalisation."""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Factor, UnsupportedError, Value, finite
from nnverify.frontend.operators.table import Call, rule
from nnverify.ir.convolution import Convolution
from nnverify.ir.network import Affine, Term
from nnverify.ir.rounding import TINY, own_gamma

_NORMALISING = 10  # roundings: four make the scale, and the rest apply it, the mean and the offset


@rule("BatchNormalization")
def batch_normalization(call: Call) -> Value:
    """(x − mean)·scale + offset. It joins a convolution before it, as it may in a runtime."""
    if call.attributes.get("training_mode"):
        raise UnsupportedError("it is in training mode; export the model for inference")
    graph, x = call.graph, call.graph.whole(call.inputs[0])
    gain, offset, mean, variance = (finite(np.asarray(call.constant(k), float)) for k in range(1, 5))
    variance = variance + call.attributes.get("epsilon", float(np.float32(1e-5)))
    if not np.all(variance > 0):
        raise UnsupportedError("its variance is not positive")
    gamma, channel_scale = own_gamma(_NORMALISING), gain / np.sqrt(variance)
    scale, offset, mean = (
        np.broadcast_to(part.reshape(part.shape + (1,) * (len(x.shape) - 1 - part.ndim)), x.shape).ravel()
        for part in (channel_scale, offset, mean)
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
    summands = (np.abs(start) + np.abs(mean)) * np.abs(scale) + np.abs(offset)  # they may cancel in the bias
    noise = roundings * float(summands.max(initial=0))
    node = Affine((term,), (start - mean) * scale + offset, gamma * summands + TINY, roundings, noise=noise)
    y = graph.add(node, x.shape, x.dtype)
    graph.accumulations[y.node] = roundings
    return y
