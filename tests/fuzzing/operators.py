"""ONNX operators, each beside what it means. Constants are float32 values."""

import itertools
from typing import Any

import numpy as np

from fuzzing.graph import Array, Curve, Graph, Product, Tensor

Image = tuple[int, int, int]  # channels, height, width


def gemm(g: Graph, x: Tensor, weights: Array, bias: Array) -> Tensor:
    return g.means(g.node("Gemm", x, weights, bias, transB=1), g.linear([x], weights, bias))


def matmul(g: Graph, x: Tensor, weights: Array) -> Tensor:
    return g.means(g.node("MatMul", x, weights.T), g.linear([x], weights))


def shift(g: Graph, x: Tensor, by: Any) -> Tensor:
    return g.means(g.node("Add", x, np.asarray(by)), g.scaled(x, bias=by))


def times(g: Graph, x: Tensor, factor: Any) -> Tensor:
    return g.means(g.node("Mul", x, np.asarray(factor)), g.scaled(x, factor))


def over(g: Graph, x: Tensor, divisor: Any) -> Tensor:
    return g.means(g.node("Div", x, np.asarray(divisor)), g.scaled(x, divisor=divisor))


def total(g: Graph, *terms: Tensor) -> Tensor:
    meaning = g.linear(terms, np.tile(np.eye(g.size(terms[0])), len(terms)))
    return g.means(g.node("Add" if len(terms) == 2 else "Sum", *terms), meaning)


def difference(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    return g.means(g.node("Sub", a, b), g.linear([a, b], np.kron([1.0, -1.0], np.eye(g.size(a)))))


def concat(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    return g.means(g.node("Concat", a, b, axis=1), g.linear([a, b], np.eye(g.size(a) + g.size(b))))


def gather(g: Graph, x: Tensor, indices: Array) -> Tensor:
    return g.means(g.node("Gather", x, indices, axis=1), g.linear([x], np.eye(g.size(x))[indices]))


def batch_norm(g: Graph, x: Tensor, scale: Array, bias: Array, mean: Array, deviation: Array) -> Tensor:
    """The square of the deviation must be exact."""
    meaning = g.scaled(g.scaled(x, bias=-mean, divisor=deviation), scale, bias)
    return g.means(g.node("BatchNormalization", x, scale, bias, mean, deviation**2, epsilon=0.0), meaning)


def relu(g: Graph, x: Tensor) -> Tensor:
    return g.means(g.node("Relu", x), g.maximum(x, g.constant(x, 0.0)))


def leaky_relu(g: Graph, x: Tensor, slope: float) -> Tensor:
    """For a slope of at most 1."""
    return g.means(g.node("LeakyRelu", x, alpha=slope), g.maximum(x, g.scaled(x, slope)))


def absolute(g: Graph, x: Tensor) -> Tensor:
    return g.means(g.node("Abs", x), g.maximum(x, g.scaled(x, -1.0)))


def clip(g: Graph, x: Tensor, least: float, most: float) -> Tensor:
    meaning = g.minimum(g.maximum(x, g.constant(x, least)), g.constant(x, most))
    return g.means(g.node("Clip", x, np.asarray(least), np.asarray(most)), meaning)


def maximum(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    return g.means(g.node("Max", a, b), g.maximum(a, b))


def minimum(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    return g.means(g.node("Min", a, b), g.minimum(a, b))


def product(g: Graph, a: Tensor, b: Tensor) -> Tensor:
    return g.means(g.node("Mul", a, b), g.add(Product((a, b))))


def curve(g: Graph, x: Tensor, name: str) -> Tensor:
    return g.means(g.node(name, x), g.add(Curve((x,), name)))


def softmax(g: Graph, x: Tensor) -> Tensor:
    powers = g.add(Curve((x,), "Exp"))
    share = g.add(Curve((g.linear([powers], np.ones((g.size(x),) * 2)),), "Reciprocal"))
    return g.means(g.node("Softmax", x), g.add(Product((powers, share))))


def conv(g: Graph, x: Tensor, image: Image, kernel: Array, bias: Array, stride: int = 1, pad: int = 0) -> Tensor:
    taps = _taps(image, kernel.shape[2:], stride, pad)
    weights = np.einsum("oct,tcpi->opi", kernel.reshape(*kernel.shape[:2], -1), taps)
    meaning = g.linear([x], weights.reshape(-1, g.size(x)), np.repeat(bias, weights.shape[1]))
    return g.means(_on_image(g, "Conv", x, image, kernel, bias, strides=[stride] * 2, pads=[pad] * 4), meaning)


def max_pool(g: Graph, x: Tensor, image: Image, window: tuple[int, int]) -> Tensor:
    greatest, *others = [g.linear([x], tap.reshape(-1, g.size(x))) for tap in _taps(image, window)]
    for other in others:
        greatest = g.maximum(greatest, other)
    return g.means(_on_image(g, "MaxPool", x, image, kernel_shape=window), greatest)


def average_pool(g: Graph, x: Tensor, image: Image, window: tuple[int, int]) -> Tensor:
    taps = _taps(image, window)
    meaning = g.linear([x], taps.sum(axis=0).reshape(-1, g.size(x)), divisor=len(taps))
    return g.means(_on_image(g, "AveragePool", x, image, kernel_shape=window), meaning)


def _on_image(g: Graph, operator: str, x: Tensor, image: Image, *constants: Array, **attributes: Any) -> str:
    return g.node("Flatten", g.node(operator, g.node("Reshape", x, np.array([1, *image])), *constants, **attributes))


def _taps(image: Image, window: tuple[int, ...], stride: int = 1, pad: int = 0) -> Array:
    """Which element each tap reads: 0 or 1, by tap, channel, position of the window and element."""
    elements = np.pad(np.eye(np.prod(image)).reshape(*image, -1), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    rows, columns = (side - reach + 1 for side, reach in zip(elements.shape[1:3], window, strict=True))
    taps = [
        elements[:, i : i + rows : stride, j : j + columns : stride] for i, j in itertools.product(*map(range, window))
    ]
    return np.reshape(taps, (len(taps), image[0], -1, elements.shape[-1]))
