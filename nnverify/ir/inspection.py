"""What `inspect` reports. Plain Python values only: the supervisor reads them without NumPy."""

from typing import NamedTuple


class Tensor(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    first: int  # the number of its first X_i or Y_j
    size: int


class Layer(NamedTuple):
    tensor: str
    function: str
    neurons: int
    unstable: int | None  # of ReLUs, over a property's input region


class PropertyFacts(NamedTuple):
    boxes: int
    free_inputs: int
    constraints: int
    is_on_logits: bool  # whether it allows a final softmax or sigmoid to be removed


class Inspection(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: dict[str, int]
    layers: list[Layer]
    unsupported: list[str]  # each node that cannot be bounded, and why
    evaluated: list[str]  # each that onnxruntime evaluates, since its inputs are constant
    property: PropertyFacts | None
    engines: list[str]
    is_decidable: bool  # whether `unsat` is a possible answer
