"""A property as it is described, and as it is stated of a model: what a counterexample would satisfy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, Protocol

from nnverify.ir.declared import Declared
from nnverify.ir.formula import Formula, Number, Variable, all_of, at_most
from nnverify.ir.network import Port
from nnverify.ir.problem import Box, Model, Property
from nnverify.native.arrays import Vector


class Subject(Protocol):
    """A model that can be run."""

    model: Model

    def run(self, inputs: Vector) -> Vector: ...


class Section(NamedTuple):
    comment: str
    formulas: Sequence[Formula]


class Statement(NamedTuple):
    """The inputs and outputs of a second network are numbered on from those of the first."""

    comments: Sequence[str]
    models: tuple[Model, ...]  # a second one that is the first is a copy of it
    box: Box
    sections: Sequence[Section]

    def tensors(self) -> list[list[tuple[Declared, Port]]]:
        """Of each network: X and Y, and X2 and Y2 of a second one. Several inputs are X_0, X_1 and so on."""
        starts, networks = {"X": 0, "Y": 0}, []
        for number, model in enumerate(self.models):
            networks.append(own := list[tuple[Declared, Port]]())
            for kind, ports in (("X", model.inputs), ("Y", model.outputs)):
                for position, port in enumerate(ports):
                    name = kind + "2" * number + f"_{position}" * (len(ports) > 1)
                    own.append((Declared(name, "real", port.shape, kind, starts[kind]), port))
                    starts[kind] += port.size
        return networks

    def as_property(self) -> Property:
        """What reading it from a file would give, with the arithmetic left to the options."""
        formula = all_of(formula for section in self.sections for formula in section.formulas)
        named = [tensor for network in self.tensors() for tensor, _ in network] if len(self.models) > 1 else []
        return Property("the property", self.box, formula, tuple(named))


class Claim(ABC):
    """What should hold of a model."""

    @abstractmethod
    def state(self, subject: Subject) -> Statement: ...


def closed_box(lower: Vector, upper: Vector) -> Box:
    return Box.everything(len(lower))._replace(lower=lower, upper=upper)


def below(weights: Mapping[Variable, Number], limit: Number, strict: bool = False) -> Formula:
    """Σ weight·variable ≤ limit, or <."""
    return at_most({name: Fraction(weight) for name, weight in weights.items()}, {None: Fraction(limit)}, strict)


def sizes(model: Model) -> tuple[int, int]:
    """Of its inputs and its outputs."""
    return model.network.nodes[0].size, model.network.nodes[-1].size


def short(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
