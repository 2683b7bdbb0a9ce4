"""A network: a DAG of affine maps and ReLUs on flat vectors."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.matrix import Matrix, Sparse, entry_count, magnitude, sparse
from nnverify.ir.rounding import Precision, own_gamma
from nnverify.native.arrays import Vector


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
        if gamma == 0:
            return replace(self, roundings=0)

        def widened(value: Any, error: Any) -> Any:
            rounding = magnitude(value) * gamma
            return (rounding if error is None else rounding + magnitude(error) * (1 + gamma)) * (1 + own_gamma(0))

        terms = tuple(Term(source, weights, widened(weights, error)) for source, weights, error in self.terms)
        underflow = 2 * self.roundings * precision.underflow * (1 + gamma)  # of each product and each sum
        return Affine(terms, self.bias, widened(self.bias, self.bias_error) + underflow)


class Relu(NamedTuple):
    source: int
    size: int
    name: str  # of its tensor in the exported graph; passes keep it, so (name, index) identifies a neuron


class Neuron(NamedTuple):
    name: str  # of its `Relu`
    row: int

    def __str__(self) -> str:
        return f"{self.name}[{self.row}]"


Node = Input | Affine | Relu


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
    def matrices(self) -> list[Matrix]:
        return [term.weights for node in self.nodes if isinstance(node, Affine) for term in node.terms]

    @property
    def pass_work(self) -> int:
        """Roughly the nanoseconds that NumPy takes for each vector of a batch sent through the network."""
        return sum(4 * entry_count(m) if isinstance(m, Sparse) else entry_count(m) // 16 for m in self.matrices)


def sources(node: Node) -> list[int]:
    if isinstance(node, Affine):
        return [term.source for term in node.terms]
    return [node.source] if isinstance(node, Relu) else []


def rewired(node: Node, renumbered: dict[int, int]) -> Node:
    if isinstance(node, Affine):
        return replace(node, terms=tuple(term._replace(source=renumbered[term.source]) for term in node.terms))
    return node._replace(source=renumbered[node.source]) if isinstance(node, Relu) else node
