"""A property, the cases that it falls into, and the problem that joins them to a model."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nnverify.ir.declared import Declared, variable_name
from nnverify.ir.formula import Atom, Factors, Formula, Variable
from nnverify.ir.network import Network, Port, Twins
from nnverify.ir.rounding import Precision
from nnverify.native.arrays import Flags, Indices, Vector


class Box(NamedTuple):
    """A range for each input. An end may be infinite, and is excluded where it is marked open."""

    lower: Vector
    upper: Vector
    lower_open: Flags
    upper_open: Flags

    @staticmethod
    def everything(size: int) -> "Box":
        return Box(np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size, bool), np.zeros(size, bool))

    def __and__(self, other: "Box") -> "Box":
        lower, upper = np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper)
        return Box(
            lower,
            upper,
            self.lower_open & (self.lower == lower) | other.lower_open & (other.lower == lower),
            self.upper_open & (self.upper == upper) | other.upper_open & (other.upper == upper),
        )

    def part(self, inputs: slice) -> "Box":
        return Box(self.lower[inputs], self.upper[inputs], self.lower_open[inputs], self.upper_open[inputs])

    def empty_ranges(self) -> Flags:
        return (self.lower > self.upper) | (self.lower == self.upper) & (self.lower_open | self.upper_open)

    def admits(self, point: Vector) -> Flags:
        above = np.where(self.lower_open, point > self.lower, point >= self.lower)
        return above & np.where(self.upper_open, point < self.upper, point <= self.upper)

    def atoms(self) -> list[Atom]:
        ends = ((-1.0, self.lower, self.lower_open), (1.0, self.upper, self.upper_open))
        return [
            Atom(((("X", index), sign),), sign * float(end[index]), bool(is_open[index]))
            for sign, end, is_open in ends
            for index in np.flatnonzero(np.isfinite(end)).tolist()
        ]


class Case(NamedTuple):
    """The counterexamples that lie in a box and meet a formula."""

    box: Box
    formula: Formula


def hull(cases: Sequence[Case]) -> Box:
    """The least closed box around all of theirs."""
    lower, upper = (
        np.min([case.box.lower for case in cases], axis=0),
        np.max([case.box.upper for case in cases], axis=0),
    )
    return Box.everything(len(lower))._replace(lower=lower, upper=upper)


class Property(NamedTuple):
    """What a counterexample satisfies: it lies in the box, and meets the formula."""

    path: str
    box: Box
    formula: Formula
    tensors: tuple[Declared, ...] = ()  # in VNN-LIB 2.0
    products: tuple[Factors, ...] = ()  # its nonlinear terms, which follow the outputs in "Y"

    @property
    def is_about_execution(self) -> bool:
        """Whether it declares a machine type, and so asks about the model with its rounding."""
        return any(tensor.type != "real" for tensor in self.tensors)

    def name(self, variable: Variable) -> str:
        outputs = max((tensor.part.stop for tensor in self.tensors if tensor.kind == "Y"), default=0)
        if not self.products or variable[0] == "X" or variable[1] < outputs:
            return variable_name(self.tensors, variable)
        return "*".join(map(self._factor_text, self.products[variable[1] - outputs]))

    def _factor_text(self, factor: Atom) -> str:
        terms = [self.name(v) if weight == 1 else f"{float(weight)}*{self.name(v)}" for v, weight in factor.form]
        terms += [str(-float(factor.limit))] * bool(factor.limit)
        return f"({' + '.join(terms).replace('+ -', '- ')})" if len(terms) > 1 else terms[0]


class Squashing(Enum):
    """An increasing map of logits."""

    SIGMOID = auto()
    SOFTMAX = auto()  # or its logarithm


class Ending(NamedTuple):
    """What the operator that makes an output says of its values."""

    lower: float = -np.inf
    upper: float = np.inf
    is_clipped: bool = False  # the limits hold in any arithmetic, and not only on the reals
    squashing: Squashing | None = None
    roundings: int = 0  # the squashing's error in unit roundoffs: absolute for a sigmoid, relative for a softmax
    length: int = 1  # of a softmax's rows
    places: Indices | None = None  # of the outputs in those rows, laid end to end

    @property
    def is_silent(self) -> bool:
        return self.lower == -np.inf and self.upper == np.inf


class Obstacle(NamedTuple):
    """A node of the model that cannot be bounded."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class Model(NamedTuple):
    path: str
    content: bytes  # the file itself, for onnxruntime
    network: Network  # as exported; its output joins all output ports
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    operators: tuple[str, ...]  # of the nodes that the outputs depend on
    rectified: tuple[str, ...]  # the results of those that are Relu, which name their nodes in the network
    endings: tuple[Ending, ...]  # of each output port
    unsquashed: Network  # with logits in place of the outputs that a `Squashing` makes
    precision: Precision  # the coarsest that it computes in, and at best float32
    obstacles: tuple[Obstacle, ...]  # what the network's `Opaque` node hides
    evaluated: tuple[Obstacle, ...]  # those whose inputs are constant, and whose results come from onnxruntime
    parts: tuple["Model", ...] = ()  # if it joins several models, or one and the products of a property
    twins: Twins = ()

    @property
    def tensors(self) -> tuple[Declared, ...]:
        """Its ports, each with its place among the X_i or the Y_j."""
        return tuple(
            Declared(port.name, port.dtype, port.shape, kind, end - port.size)
            for kind, ports in (("X", self.inputs), ("Y", self.outputs))
            for port, end in zip(ports, accumulate(port.size for port in ports), strict=True)
        )


class Problem(NamedTuple):
    model: Model
    property: Property
    cases: tuple[Case, ...]  # their union is the property; no box is empty
    leaders: Indices | None = None  # if so, the cases hold x, and the property is asked of x[leaders]
