"""The table of rules, and what a rule is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnverify.frontend.graph import Constant, Graph, Tensor, UnsupportedError, Value


class Call(NamedTuple):
    """One ONNX node, with its inputs already read."""

    graph: Graph
    operator: str
    inputs: list[Value]  # those that are present
    slots: list[Value | None]  # by position; None where an optional one is omitted
    attributes: dict[str, Any]
    outputs: Sequence[str]
    opset: int

    def constant(self, position: int) -> Constant | None:
        value = self.slots[position] if position < len(self.slots) else None
        if isinstance(value, Tensor):
            raise UnsupportedError(f"its input {position} must be a constant")
        return value

    def integers(self, name: str, position: int, default: Any = None) -> Any:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        value = self.constant(position)
        return self.attributes.get(name, default) if value is None else value.ravel().tolist()


Rule = Callable[[Call], Value | list[Value]]

RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register
