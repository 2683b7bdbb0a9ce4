"""Float32 executions that onnxruntime does not make, and that a proof for float32 must cover all the same."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzing.graph import Array, Graph, Linear, Step, in_doubles, single

_LEAST_NORMAL = 2.0**-126


class Runtime(NamedTuple):
    order: str  # of a sum's terms, among which the bias is last
    fuses: bool  # a product is not rounded before it is added
    flushes: bool  # a subnormal result becomes 0

    def rounded(self, values: Array) -> Array:
        values = single(values)
        return np.where(np.abs(values) < _LEAST_NORMAL, 0.0, values) if self.flushes else values

    def step(self, step: Step, operands: Sequence[Array]) -> Array:
        if not isinstance(step, Linear):
            return self.rounded(in_doubles(step, operands))
        products = np.where(step.weights == 0, 0.0, np.hstack(operands)[:, None] * step.weights)  # exact in doubles
        terms = np.dstack([products, np.broadcast_to(step.bias, products.shape[:2])])
        total = 0.0
        for term in np.moveaxis(_ORDERS[self.order](terms if self.fuses else self.rounded(terms)), -1, 0):
            total = self.rounded(total + term)
        return self.rounded(total / step.divisor)


_ORDERS = {"forwards": np.asarray, "backwards": lambda terms: terms[..., ::-1], "ascending": np.sort}
RUNTIMES = list(itertools.starmap(Runtime, itertools.product(_ORDERS, (False, True), (False, True))))


def emulated(graph: Graph, points: Array, runtime: Runtime) -> Array:
    return graph.values(single(points), runtime.step)
