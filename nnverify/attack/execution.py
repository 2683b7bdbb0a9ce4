"""Runs a network on a batch of points, one in each column, and differentiates it. Rounding is ignored."""

from typing import Any

import numpy as np

from nnverify.ir.functions import Function, derivative, value
from nnverify.ir.matrix import entrywise
from nnverify.ir.network import Affine, Elementwise, Network, Opaque, Product, Relu
from nnverify.native.arrays import Floats, Vector

_WORTH_SINGLES = 10_000  # of `pass_work`: above it, float32's speed matters more than float64's precision


class Execution:
    def __init__(self, network: Network) -> None:
        self._nodes = network.nodes
        largest = max((np.abs(node.bias).max(initial=0) for node in self._nodes if isinstance(node, Affine)), default=0)
        self._type = np.float32 if network.pass_work > _WORTH_SINGLES and largest < 2.0**100 else np.float64
        self.itemsize = np.dtype(self._type).itemsize
        self._terms = {
            index: [(term.source, entrywise(self._converted, term.weights)) for term in node.terms]
            for index, node in enumerate(self._nodes)
            if isinstance(node, Affine)
        }

    def values(self, points: Floats) -> list[Floats]:
        """Of all nodes."""
        values = [self._converted(points)]
        for index, node in enumerate(self._nodes):
            if isinstance(node, Affine):
                total = self._converted(node.bias)[:, None].repeat(points.shape[1], axis=1)
                for source, weights in self._terms[index]:
                    total += weights @ values[source]
                values.append(total)
            elif isinstance(node, Relu):
                values.append(np.maximum(values[node.source], 0.0))
            elif isinstance(node, Elementwise):
                values.append(value(node.function, node.exponent, values[node.source]))
            elif isinstance(node, Product):
                values.append(values[node.left] * values[node.right])
            elif isinstance(node, Opaque):
                values.append(self._converted(node.evaluate([values[i].astype(float) for i in node.operands])))
        return values

    def gradient(self, values: list[Floats], of_outputs: Floats, softness: Vector) -> Floats:
        """In the inputs. A step has none, so it is taken for a ramp, `softness` times as wide as its input spreads."""
        pending: dict[int, Any] = {len(self._nodes) - 1: self._converted(of_outputs)}

        def hand_down(source: int, part: Floats) -> None:
            pending[source] = pending[source] + part if source in pending else part

        for index in range(len(self._nodes) - 1, 0, -1):
            node, gradient = self._nodes[index], pending.pop(index, None)
            if gradient is None:
                continue
            if isinstance(node, Affine):
                for source, weights in self._terms[index]:
                    hand_down(source, weights.T @ gradient)
            elif isinstance(node, Relu):
                hand_down(node.source, gradient * (values[index] > 0))
            elif isinstance(node, Elementwise) and node.function in (Function.SIGN, Function.STEP):
                z = values[node.source]
                z = z / (self._converted(softness) * np.abs(z).mean(axis=0) + 1e-30)
                hand_down(node.source, gradient * (1 + self._converted(softness) ** -2) / (1 + z * z))
            elif isinstance(node, Elementwise):
                hand_down(node.source, gradient * derivative(node.function, node.exponent, values[node.source]))
            elif isinstance(node, Product):
                hand_down(node.left, gradient * values[node.right])
                hand_down(node.right, gradient * values[node.left])
        of_inputs = pending[0] if 0 in pending else np.zeros_like(values[0])
        return of_inputs if np.isfinite(of_inputs).all() else np.nan_to_num(of_inputs)

    def _converted(self, array: Floats) -> Any:
        return array.astype(self._type, copy=False)
