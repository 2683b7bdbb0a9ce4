"""Layers that are the identity in real arithmetic, and something else in a float32 execution.

Each takes values of about 1, and `big`, a power of two near 2²⁴.
"""

from collections.abc import Callable

import numpy as np

from fuzzing import operators as op
from fuzzing.graph import Graph, Tensor


def absorbed(g: Graph, x: Tensor, big: float) -> Tensor:
    """x + 2²⁴ − 2²⁴."""
    return op.shift(g, op.shift(g, x, big), -big)


def absorbed_by_biases(g: Graph, x: Tensor, big: float) -> Tensor:
    """A ReLU that is always active lies between them, for a pass to merge away."""
    identity, bias = np.eye(g.size(x)), np.full(g.size(x), big)
    return op.gemm(g, op.relu(g, op.gemm(g, x, identity, bias)), identity, -bias)


def absorbed_by_itself(g: Graph, x: Tensor, big: float) -> Tensor:
    """No constant is large but a factor."""
    large = op.times(g, x, 4 * big)
    return op.difference(g, op.total(g, x, large), large)


def cancelled_in_gemm(g: Graph, x: Tensor, big: float) -> Tensor:
    """x + big − big, in one sum."""
    return op.gemm(g, _with_ones(g, x), np.kron([1.0, big, -big], np.eye(g.size(x))), np.zeros(g.size(x)))


def cancelled_in_another_order(g: Graph, x: Tensor, big: float) -> Tensor:
    """Exact when summed as written, so onnxruntime may show nothing."""
    size = g.size(x)
    reordered = op.gather(g, _with_ones(g, x), np.roll(np.arange(3 * size), -size))
    return op.matmul(g, reordered, np.kron([big, -big, 1.0], np.eye(size)))


def cancelled_in_conv(g: Graph, x: Tensor, big: float) -> Tensor:
    return op.conv(g, _with_ones(g, x), (3, 1, g.size(x)), np.reshape([1.0, big, -big], (1, 3, 1, 1)), np.zeros(1))


def cancelled_in_sum(g: Graph, x: Tensor, big: float) -> Tensor:
    zeros = op.times(g, x, 0.0)
    return op.total(g, op.shift(g, zeros, big), x, op.shift(g, zeros, -big))


def cancelled_in_pool(g: Graph, x: Tensor, big: float) -> Tensor:
    size = g.size(x)
    rows = op.times(g, _with_ones(g, x), np.repeat([1.0, big, -big], size))
    return op.times(g, op.average_pool(g, rows, (1, 3, size), (3, 1)), 3.0)


def cancelled_in_batch_norm(g: Graph, x: Tensor, big: float) -> Tensor:
    """onnxruntime merges the mean with the bias, and so is exact; the formula as written is not."""
    ones = np.ones(g.size(x))
    return op.batch_norm(g, x, ones, big * ones, big * ones, ones)


def absorbed_before_batch_norm(g: Graph, x: Tensor, big: float) -> Tensor:
    ones = np.ones(g.size(x))
    raised = op.conv(g, x, (1, 1, g.size(x)), np.ones((1, 1, 1, 1)), np.array([big]))
    return op.batch_norm(g, raised, 3 * ones, 0 * ones, big * ones, 3 * ones)


def underflowed(g: Graph, x: Tensor, big: float) -> Tensor:
    """The least positive float32 is 2⁻¹⁴⁹."""
    return _there_and_back(g, x, 2.0**-100, 2.0**-26 / big)


def flushed(g: Graph, x: Tensor, big: float) -> Tensor:
    """Subnormal on the way, which matters only to a runtime that flushes such results to zero."""
    return _there_and_back(g, x, 2.0**-100, 2.0**-6 / big)


def overflowed(g: Graph, x: Tensor, big: float) -> Tensor:
    """An infinity, which a clip far outside the real range makes finite again."""
    return op.clip(g, _there_and_back(g, x, 2.0**100, 2.0**6 * big), -64.0, 64.0)


def _there_and_back(g: Graph, x: Tensor, first: float, second: float) -> Tensor:
    there = op.matmul(g, op.times(g, x, first), np.eye(g.size(x)) * second)
    return op.over(g, op.times(g, there, 1 / second), first)


def _with_ones(g: Graph, x: Tensor) -> Tensor:
    """x, and then twice as many ones."""
    size = g.size(x)
    return op.gemm(g, x, np.eye(3 * size, size), np.repeat([0.0, 1.0, 1.0], size))


TRAPS: list[Callable[[Graph, Tensor, float], Tensor]] = [
    absorbed,
    absorbed_by_biases,
    absorbed_by_itself,
    cancelled_in_gemm,
    cancelled_in_another_order,
    cancelled_in_conv,
    cancelled_in_sum,
    cancelled_in_pool,
    cancelled_in_batch_norm,
    absorbed_before_batch_norm,
    underflowed,
    flushed,
    overflowed,
]
