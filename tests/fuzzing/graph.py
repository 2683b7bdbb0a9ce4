"""A network, written down twice as it is built: in ONNX for the verifier, and in four kinds of step for the oracles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from support import model_of, node

Array = NDArray[Any]
Tensor = int  # the input is 0, and step k gives k + 1

CURVES = {
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Exp": np.exp,
    "Sin": np.sin,
    "Cos": np.cos,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}


class Linear(NamedTuple):
    """(weights·sources + bias) / divisor, with the sources end to end."""

    sources: tuple[Tensor, ...]
    weights: Array
    bias: Array
    divisor: Array


class Maximum(NamedTuple):
    sources: tuple[Tensor, Tensor]


class Product(NamedTuple):
    sources: tuple[Tensor, Tensor]


class Curve(NamedTuple):
    sources: tuple[Tensor]
    name: str


Step = Linear | Maximum | Product | Curve


def in_doubles(step: Step, operands: Sequence[Array]) -> Array:
    """Points are rows."""
    match step:
        case Linear(_, weights, bias, divisor):
            return (np.hstack(operands) @ weights.T + bias) / divisor
        case Maximum():
            return np.maximum(*operands)
        case Product():
            return np.multiply(*operands)
        case Curve(_, name):
            return CURVES[name](*operands)


def single(values: Any) -> Array:
    """Rounded to float32, and held in doubles."""
    return np.asarray(values, np.float32).astype(float)


class Graph:
    """Every tensor is one row. Its values at some points of the region are kept, for layers to aim their kinks at."""

    def __init__(self, points: Array) -> None:
        self.steps: list[Step] = []
        self.samples = [points]
        self._names, self._nodes, self._constants = {0: "x"}, [], {}

    @property
    def output(self) -> Tensor:
        return len(self.steps)

    @property
    def is_piecewise_linear(self) -> bool:
        return all(isinstance(step, Linear | Maximum) for step in self.steps)

    @property
    def kinks(self) -> int:
        return sum(self.size(step.sources[0]) for step in self.steps if isinstance(step, Maximum))

    def size(self, tensor: Tensor) -> int:
        return self.samples[tensor].shape[1]

    def values(self, points: Array, rule: Any = in_doubles) -> Array:
        """The outputs, where `rule` takes a step and its operands to its result."""
        values = [points]
        for step in self.steps:
            values.append(rule(step, [values[source] for source in step.sources]))
        return values[-1]

    def model(self) -> onnx.ModelProto:
        nodes = [*self._nodes, node("Identity", self._names[self.output])]
        return model_of(nodes, [1, self.size(0)], **self._constants)

    # The description.

    def add(self, step: Step) -> Tensor:
        self.steps.append(step)
        self.samples.append(in_doubles(step, [self.samples[source] for source in step.sources]))
        return self.output

    def linear(self, sources: Sequence[Tensor], weights: Array, bias: Any = 0.0, divisor: Any = 1.0) -> Tensor:
        ones = np.ones(len(weights))
        return self.add(Linear(tuple(sources), weights, bias * ones, divisor * ones))

    def scaled(self, x: Tensor, factor: Any = 1.0, bias: Any = 0.0, divisor: Any = 1.0) -> Tensor:
        return self.linear([x], np.eye(self.size(x)) * factor, bias, divisor)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.add(Maximum((a, b)))

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return self.scaled(self.maximum(self.scaled(a, -1.0), self.scaled(b, -1.0)), -1.0)

    def constant(self, like: Tensor, value: Any) -> Tensor:
        return self.linear([like], np.zeros((self.size(like),) * 2), value)

    # The ONNX.

    def node(self, operator: str, *operands: Tensor | str | Array, **attributes: Any) -> str:
        """An operand is a tensor, the result of another node, or a constant."""
        name = f"t{len(self._nodes)}"
        self._nodes.append(node(operator, ",".join(map(self._name, operands)), name, **attributes))
        return name

    def means(self, name: str, tensor: Tensor) -> Tensor:
        """Says that a node's result and a tensor of the description are the same."""
        self._names[tensor] = name
        return tensor

    def _name(self, operand: Tensor | str | Array) -> str:
        if isinstance(operand, int | str):
            return self._names.get(operand, operand)
        self._constants[name := f"c{len(self._constants)}"] = operand
        return name
