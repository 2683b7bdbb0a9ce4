"""Convolutions and pools: operators that slide a window over the axes after the batch and the channel."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.linear import divided, reciprocal, total
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.piecewise import greatest
from nnverify.ir.convolution import Convolution, Taps
from nnverify.ir.matrix import Matrix, compact, sparse
from nnverify.ir.network import Term
from nnverify.native.arrays import IndexTable


class _Axis(NamedTuple):
    """How a window slides along one axis."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int = 0  # padding
    after: int = 0
    stops: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def places(self) -> IndexTable:
        """Of each tap at each stop."""
        return np.arange(self.taps)[:, None] * self.dilation + np.arange(self.stops) * self.stride - self.before


@rule("Conv", limits="a constant kernel")
def convolve(call: Call) -> Value:
    x, kernel = call.graph.tensor(call.real()), _kernel(call)
    axes = _sliding(call, x.shape[2:], kernel.value.shape[2:])
    return _by_kernel(call, x, kernel, axes, transposed=False)


@rule("ConvTranspose", limits="a constant kernel")
def convolve_transposed(call: Call) -> Value:
    """The transpose of the convolution that leads from the output back to the input."""
    x, kernel = call.graph.tensor(call.real()), _kernel(call)
    mode, rank = call.attributes.get("auto_pad", b"NOTSET"), len(x.shape) - 2
    wanted = call.attributes.get("output_shape", [None] * rank)[-rank:]
    extras = call.attributes.get("output_padding", [0] * rank)
    axes = []
    for axis, length, extra in zip(_axes(call, x.shape[2:], kernel.value.shape[2:]), wanted, extras, strict=True):
        full, before = (axis.length - 1) * axis.stride + axis.span + extra, axis.before
        if length is None and not mode.startswith(b"SAME"):
            length = full - axis.before - axis.after
        else:
            length = min(axis.length * axis.stride, full) if length is None else length
            before = _padding_before(max(full - length, 0), mode)
        axes.append(axis._replace(length=length, before=before, stops=axis.length))
    return _by_kernel(call, x, kernel, axes, transposed=True)


@rule("AveragePool", "GlobalAveragePool")
def average_pool(call: Call) -> Value:
    graph, x = call.graph, call.graph.tensor(call.real())
    axes = _sliding(call, x.shape[2:], call.attributes.get("kernel_shape", x.shape[2:]))
    reads, stops = _reads(axes, x.shape[0]), [axis.stops for axis in axes]
    if call.attributes.get("count_include_pad"):
        axes = [axis._replace(length=axis.before + axis.length + axis.after, before=0) for axis in axes]
    counts = (_reads(axes, 1) >= 0).sum(axis=0).astype(float).reshape(stops)
    sums = Convolution(np.ones((x.shape[1], 1, 1, len(reads))), Taps(reads, x.index[:, 0].size))
    if np.ptp(counts):
        return divided(graph, _convolved(graph, x, sums, None, np.zeros(()), stops), Factor(counts))
    share, error, _ = reciprocal(Factor(counts.max()))
    spread = None if error is None else sums * float(error)
    return _convolved(graph, x, sums * float(share), spread, np.zeros(()), stops, counts.max())


@rule("GlobalMaxPool")
@rule("MaxPool", limits="no use of the indices")
def max_pool(call: Call) -> Value:
    x = call.graph.tensor(call.real())
    axes = _sliding(call, x.shape[2:], call.attributes.get("kernel_shape", x.shape[2:]))
    reads = _reads(axes, 1).T
    within_limit([*x.shape[:2], *reads.shape])
    windows = np.where(reads >= 0, x.index.reshape(*x.shape[:2], -1)[..., reads], -1)
    y = greatest(call.graph, replace(x, index=windows))
    return replace(y, index=y.index.reshape(*x.shape[:2], *(axis.stops for axis in axes)))


def _kernel(call: Call) -> Factor:
    call.require_finite_weights()
    if (kernel := call.graph.factor(call.inputs[1])) is None:
        raise UnsupportedError("its kernel depends on the input")
    return kernel.widened()


def _axes(call: Call, lengths: Sequence[int], taps: Sequence[int]) -> list[_Axis]:
    rank, padded = len(lengths), call.attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"")
    strides, dilations = (call.attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = call.attributes["pads"] if padded and "pads" in call.attributes else [0] * 2 * rank
    if min(*strides, *dilations, *taps) < 1:
        raise ValueError("a stride, a dilation or a kernel size is not positive")
    return [_Axis(*axis) for axis in zip(lengths, taps, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def _sliding(call: Call, lengths: Sequence[int], taps: Sequence[int]) -> list[_Axis]:
    mode, axes = call.attributes.get("auto_pad", b"NOTSET"), []
    for axis in _axes(call, lengths, taps):
        if mode.startswith(b"SAME"):
            stops = -(-axis.length // axis.stride)
            padding = (stops - 1) * axis.stride + axis.span - axis.length
            if padding < -1 or (call.operator != "Conv" and axis.span > axis.taps):
                raise UnsupportedError("runtimes disagree on its automatic padding; export it with explicit pads")
            padding = max(padding, 0)
            before = _padding_before(padding, mode)
            axes.append(axis._replace(before=before, after=padding - before, stops=stops))
            continue
        stops, left_over = divmod(axis.before + axis.length + axis.after - axis.span + axis.stride, axis.stride)
        # One more window may hang over the end, unless it would start in the padding.
        stops += bool(call.attributes.get("ceil_mode") and left_over)
        stops -= bool(call.attributes.get("ceil_mode") and (stops - 1) * axis.stride >= axis.before + axis.length)
        if stops < 1:
            raise UnsupportedError("its window is larger than its input")
        axes.append(axis._replace(stops=stops))
    return axes


def _padding_before(padding: int, mode: bytes) -> int:
    return padding // 2 if mode == b"SAME_UPPER" else padding - padding // 2


def _reads(axes: Sequence[_Axis], batch: int) -> IndexTable:
    """The position that each tap reads at each stop, or -1. The batch is one more axis, with a window of one."""
    within_limit([batch, *(axis.taps * axis.stops for axis in axes)])
    reads = np.arange(batch)[None]
    for axis in axes:
        outer, inner = reads[:, None, :, None], axis.places()[:, None]
        joint = np.where((outer >= 0) & (inner >= 0) & (inner < axis.length), outer * axis.length + inner, -1)
        reads = joint.reshape(len(reads) * axis.taps, -1)
    return reads


def _by_kernel(call: Call, x: Tensor, kernel: Factor, axes: list[_Axis], transposed: bool) -> Tensor:
    """The convolution by an ONNX kernel, [outputs, channels of a group, *taps], plus the node's bias."""
    reads, lengths = _reads(axes, x.shape[0]), [axis.length for axis in axes]
    stops = lengths if transposed else [axis.stops for axis in axes]

    def by(values: Constant) -> Convolution:
        grouped = values.reshape(call.attributes.get("group", 1), -1, values.shape[1], len(reads))
        taps = Taps(reads, math.prod(within_limit([x.shape[0], *lengths])))
        convolution = Convolution(grouped.astype(np.float64), taps)
        return convolution.T if transposed else convolution

    weights = by(kernel.value)
    error = None if kernel.error is None else weights.with_kernel(by(kernel.error).kernel)
    bias, shape = call.inputs[2] if len(call.inputs) > 2 else np.zeros(()), (-1, *[1] * len(stops))
    if not isinstance(bias, Tensor):
        return _convolved(call.graph, x, weights, error, bias.reshape(shape), stops)
    product = _convolved(call.graph, x, weights, error, np.zeros(()), stops)
    return total(call.graph, [product, replace(bias, index=bias.index.reshape(shape))])


def _convolved(
    graph: Graph,
    x: Tensor,
    weights: Convolution,
    error: Convolution | None,
    bias: Constant,
    stops: list[int],
    divisor: float | None = None,
) -> Tensor:
    """A `Convolution` has the channels first, and the batch among its positions."""
    if weights.shape[1] != x.index.size:
        raise ValueError(f"its kernel does not fit an input of shape {x.shape}")
    source = graph.whole(replace(x, index=x.index.swapaxes(0, 1)))
    groups, outputs, channels, taps = weights.kernel.shape
    term = Term(source.node, _simplest(weights), None if error is None else _simplest(error))
    biases = np.broadcast_to(bias[..., None], within_limit([groups * outputs, x.shape[0], *stops]))
    divisors = None if divisor is None else np.full(biases.size, divisor)
    # Two roundings more: for the bias and a scale that is folded into the kernel, or for a division.
    y = graph.affine([term], biases, channels * taps + 2, x.dtype, divisors)
    graph.accumulations[y.node] = channels * taps + 1
    return replace(y, index=y.index.swapaxes(0, 1))


def _simplest(convolution: Convolution) -> Matrix:
    """With a single output position, no weight is shared."""
    if convolution.output_positions > 1:
        return convolution
    if len(convolution.kernel) > 1:
        return compact(sparse(convolution))
    taps = np.flatnonzero(convolution.reads >= 0)
    matrix = np.zeros((*convolution.kernel.shape[:3], convolution.input_positions))
    matrix[..., convolution.reads[taps, 0]] = convolution.kernel[..., taps]
    return matrix.reshape(convolution.shape)
