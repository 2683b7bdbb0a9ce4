"""The table of rules, and what a rule is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from nnverify.frontend.graph import FLOAT_TYPES, Constant, Graph, RefusedError, Tensor, UnsupportedError, Value

Body = onnx.GraphProto | onnx.FunctionProto


class Call(NamedTuple):
    """One ONNX node, with its inputs already read."""

    graph: Graph
    node: onnx.NodeProto
    opset: int
    slots: list[Value | None]  # by position; None where an optional one is omitted
    attributes: dict[str, Any]
    inline: Callable[[Body, Sequence[Value | None]], list[Value]]  # reads a subgraph or a function in its place

    @property
    def operator(self) -> str:
        return str(self.node.op_type)

    @property
    def inputs(self) -> list[Value]:
        """Those that are present."""
        return [value for value in self.slots if value is not None]

    def optional(self, position: int) -> Value | None:
        return self.slots[position] if position < len(self.slots) else None

    def real(self, position: int = 0) -> Value:
        """An input that must be of a floating type, since integers wrap and truncate."""
        value = self.inputs[position]
        if value.dtype not in FLOAT_TYPES:
            raise UnsupportedError(f"it computes in {value.dtype}")
        return value

    def require_finite_weights(self) -> None:
        """An infinity may be a mask, or a limit. In a layer's weights it is a fault."""
        if any(not isinstance(value, Tensor) and np.isinf(value).any() for value in self.inputs):
            raise RefusedError("its weights hold an infinity")

    def constant(self, position: int) -> Constant | None:
        if isinstance(value := self.optional(position), Tensor):
            raise UnsupportedError(f"its input {position} is computed, and not a constant")
        return value

    def integers(self, name: str, position: int, default: Any = None) -> Any:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        value = self.constant(position)
        return self.attributes.get(name, default) if value is None else value.ravel().tolist()

    def number(self, name: str, default: float) -> float:
        """ONNX holds a real attribute, and its default, in float32."""
        return float(np.float32(self.attributes.get(name, default)))


Rule = Callable[[Call], Value | Sequence[Value | None]]
"""Gives the node's outputs. One that it leaves out, or gives as None, cannot be bounded."""

RULES: dict[str, Rule] = {}
LIMITS: dict[str, str] = {}
"""What a rule asks of a node, for the documentation."""


def rule(*operators: str, limits: str = "") -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        LIMITS.update(dict.fromkeys(operators, limits))
        return function

    return register
