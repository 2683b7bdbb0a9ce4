"""A network: a DAG of affine maps, elementwise functions and products, on flat vectors.

Only affine nodes round. The others are exact real functions, and what executing one loses is stated by an affine
node after it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.convolution import Convolution
from nnverify.ir.functions import Function
from nnverify.ir.matrix import Matrix, Sparse, entry_count, magnitude, sparse
from nnverify.ir.rounding import Precision, own_gamma
from nnverify.native.arrays import Floats, Vector


class Input(NamedTuple):
    """Node 0: all input ports, flattened and joined."""

    size: int


class Term(NamedTuple):
    source: int
    weights: Matrix
    error: Matrix | None = None  # bounds |true weights − weights|; None if they are exact


@dataclass(frozen=True, eq=False)
class Affine:
    """Σ weights·source + bias, up to Σ error·|source| + bias_error.

    The errors cover what is not known exactly: the reciprocal of a divisor, a fused product, and, after
    `executed_in`, the model's own rounding.
    """

    terms: tuple[Term, ...]
    bias: Vector
    bias_error: Vector
    roundings: int = 0  # the most that executing the node applies to any one of its products
    divisor: Vector | None = None  # of a division: each row's one weight is exactly 1/divisor
    noise: float = 0.0  # a further absolute error of executing it, in unit roundoffs

    @staticmethod
    def exact(terms: list[Term], bias: Vector, roundings: int = 0) -> "Affine":
        return Affine(tuple(terms), bias, np.zeros(len(bias)), roundings)

    @property
    def size(self) -> int:
        return len(self.bias)

    def exact_terms(self) -> list[tuple[int, Sparse, list[Fraction]]] | None:
        """Each term's source, entries and their exact values. None if those are not known."""
        terms = [(term.source, sparse(term.weights)) for term in self.terms]
        if (divisor := self.divisor) is not None:
            return [(source, m, [1 / Fraction(c) for c in divisor[m.rows].tolist()]) for source, m in terms]
        if self.bias_error.any() or any(term.error is not None for term in self.terms):
            return None
        return [(source, m, list(map(Fraction, m.values.tolist()))) for source, m in terms]

    def executed_in(self, precision: Precision) -> "Affine":
        """The node with the rounding of its execution moved into its errors."""
        gamma = precision.gamma(self.roundings)
        if gamma == 0 and self.noise * precision.unit == 0:
            return replace(self, roundings=0, noise=0.0)

        def widened(value: Any, error: Any) -> Any:
            rounding = magnitude(value) * gamma
            return (rounding if error is None else rounding + magnitude(error) * (1 + gamma)) * (1 + own_gamma(0))

        terms = tuple(Term(source, weights, widened(weights, error)) for source, weights, error in self.terms)
        return Affine(terms, self.bias, widened(self.bias, self.bias_error) + self.absolute_error(precision))

    def absolute_error(self, precision: Precision) -> float:
        """The part of its execution's error that does not scale: each product and each sum may underflow."""
        error = 2 * self.roundings * precision.underflow + self.noise * precision.unit
        return error * (1 + precision.gamma(self.roundings) + own_gamma(0))


class Relu(NamedTuple):
    source: int
    size: int
    name: str  # of its tensor in the exported graph; passes keep it, so (name, index) identifies a neuron


class Elementwise(NamedTuple):
    source: int
    size: int
    name: str
    function: Function
    exponent: float = 0.0  # of a power


class Product(NamedTuple):
    """Elementwise."""

    left: int
    right: int
    size: int
    name: str


class Opaque(NamedTuple):
    """A part of the model that can be evaluated, but not bounded."""

    operands: tuple[int, ...]
    size: int
    name: str
    evaluate: Callable[[list[Floats]], Floats]  # on the operands' values, with a column for each point
    truncated: tuple[int, ...] | None = None  # if all that varies in its one operand is the integer part of these


class Neuron(NamedTuple):
    name: str  # of its `Relu`
    row: int

    def __str__(self) -> str:
        return f"{self.name}[{self.row}]"


Nonlinear = Relu | Elementwise | Product | Opaque
Node = Input | Affine | Nonlinear


Twins = tuple[tuple[str, str], ...]
"""Names of `Relu` nodes: one of a second network, and its like in the first."""


class Port(NamedTuple):
    """An input or output tensor of the model."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes in topological order, from the `Input` to the output."""

    nodes: tuple[Node, ...]

    @staticmethod
    def ending_at(nodes: list[Node], output: int) -> "Network":
        """The nodes that `output` depends on."""
        needed = {0, output}
        for index in range(output, 0, -1):
            if index in needed:
                needed.update(sources(nodes[index]))
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        return Network(tuple(rewired(nodes[old], renumbered) for old in renumbered))

    @property
    def steps(self) -> list[tuple[int, Affine | Nonlinear]]:
        """The nodes after the input, with their indices."""
        return [(index, node) for index, node in enumerate(self.nodes) if not isinstance(node, Input)]

    @property
    def matrices(self) -> list[Matrix]:
        return [term.weights for node in self.nodes if isinstance(node, Affine) for term in node.terms]

    @cached_property
    def convolves(self) -> bool:
        return any(isinstance(matrix, Convolution) for matrix in self.matrices)

    @property
    def has_chains(self) -> bool:
        """Of a fused network: whether it has a convolution, or an affine node that reads another."""
        affine = {index for index, node in enumerate(self.nodes) if isinstance(node, Affine)}
        return self.convolves or any(affine.intersection(sources(self.nodes[index])) for index in affine)

    @property
    def is_piecewise_linear(self) -> bool:
        return all(isinstance(node, Input | Affine | Relu) for node in self.nodes)

    @cached_property
    def pass_work(self) -> int:
        """Roughly the nanoseconds that NumPy takes for each vector of a batch sent through the network."""
        return sum(4 * entry_count(m) if isinstance(m, Sparse) else entry_count(m) // 16 for m in self.matrices)


def sources(node: Node) -> list[int]:
    if isinstance(node, Affine):
        return [term.source for term in node.terms]
    if isinstance(node, Product):
        return [node.left, node.right]
    if isinstance(node, Opaque):
        return list(node.operands)
    return [] if isinstance(node, Input) else [node.source]


def with_sources(node: Node, new: list[int]) -> Node:
    if isinstance(node, Affine):
        return replace(node, terms=tuple(t._replace(source=source) for t, source in zip(node.terms, new, strict=True)))
    if isinstance(node, Product):
        return node._replace(left=new[0], right=new[1])
    if isinstance(node, Opaque):
        return node._replace(operands=tuple(new))
    return node if isinstance(node, Input) else node._replace(source=new[0])


def rewired(node: Node, renumbered: dict[int, int]) -> Node:
    return with_sources(node, [renumbered[source] for source in sources(node)])
