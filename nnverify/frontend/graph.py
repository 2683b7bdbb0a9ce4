"""Builds a `Network` from operations on shaped tensors."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnverify.ir.interval import Interval, affine_range
from nnverify.ir.matrix import Matrix, selection
from nnverify.ir.network import Affine, Input, Network, Node, Relu, Term, sources
from nnverify.ir.rounding import FLOAT32, above
from nnverify.native.arrays import Floats, Vector

MAX_ELEMENTS = 2**27


class UnsupportedError(ValueError):
    """Says why a node cannot be read. The walk adds the file and the node."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of a node. Operators that only move elements act on the index, and add no node."""

    node: int
    index: NDArray[np.int64]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape


Constant = NDArray[Any]
Value = Tensor | Constant


class Factor(NamedTuple):
    """A constant to multiply by."""

    value: Constant
    error: Floats | None = None


class Graph:
    def __init__(self, input_size: int) -> None:
        self.nodes: list[Node] = [Input(input_size)]
        # Arithmetic on constants stays in the graph, since real and float32 arithmetic disagree on it.
        self._constant_ranges: dict[int, Interval] = {}
        self.accumulations: dict[int, int] = {}
        """For an affine node, the longest matrix product whose result it holds, perhaps moved, scaled or added to."""
        self.scope = ""
        """The exported tensor that is being made."""
        self._names: Counter[str] = Counter()

    def add(self, node: Node, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
        if all(source in self._constant_ranges for source in sources(node)):
            self._constant_ranges[len(self.nodes)] = self._constant_range(node)
        if isinstance(node, Affine):
            self.accumulations[len(self.nodes)] = max((self.accumulations.get(s, 0) for s in sources(node)), default=0)
        self.nodes.append(node)
        return Tensor(len(self.nodes) - 1, np.arange(node.size).reshape(shape), dtype)

    def affine(
        self, terms: list[Term], bias: Constant, roundings: int, dtype: np.dtype[Any], divisor: Vector | None = None
    ) -> Tensor:
        """The result has the shape of the bias."""
        if roundings and dtype != np.float32:
            roundings += 1  # float32 execution would round the weights as well
        node = Affine(tuple(terms), finite(bias).astype(np.float64).ravel(), np.zeros(bias.size), roundings, divisor)
        return self.add(node, bias.shape, dtype)

    def name(self) -> str:
        """For a nonlinear node: that of the exported tensor, numbered if this is not its first."""
        self._names[self.scope] += 1
        return self.scope if self._names[self.scope] == 1 else f"{self.scope}#{self._names[self.scope]}"

    def relu(self, tensor: Tensor) -> Tensor:
        x = self.whole(tensor)
        return self.add(Relu(x.node, x.index.size, self.name()), x.shape, x.dtype)

    def term(self, tensor: Tensor, shape: Sequence[int], factor: Factor | None = None) -> Term:
        """The tensor times the factor, elementwise, both broadcast to a shape."""

        def matrix(scale: Constant) -> Matrix:
            columns = np.broadcast_to(tensor.index, within_limit(shape)).ravel()
            return selection(columns, self.size_of(tensor), np.broadcast_to(scale, shape).astype(float).ravel())

        value, error = factor or Factor(np.ones(()))
        return Term(tensor.node, matrix(value), None if error is None else matrix(error))

    def size_of(self, tensor: Tensor) -> int:
        return self.nodes[tensor.node].size

    def tensor(self, value: Value) -> Tensor:
        return value if isinstance(value, Tensor) else self.affine([], value, 0, value.dtype)

    def whole(self, value: Value) -> Tensor:
        """The same tensor as a view of a whole node, in order."""
        tensor = self.tensor(value)
        if np.array_equal(tensor.index.ravel(), np.arange(self.size_of(tensor))):
            return tensor
        return self.affine([self.term(tensor, tensor.shape)], np.zeros(tensor.shape), 0, tensor.dtype)

    def joined(self, values: Sequence[Value]) -> list[Tensor]:
        """The same tensors as views of one node."""
        tensors = [self.tensor(value) for value in values]
        sizes = {tensor.node: self.size_of(tensor) for tensor in tensors}
        if len(sizes) == 1:
            return tensors
        *offsets, total = np.cumsum([0, *sizes.values()]).tolist()
        starts = dict(zip(sizes, offsets, strict=True))
        terms = [Term(node, selection(starts[node] + np.arange(size), total).T) for node, size in sizes.items()]
        node = self.affine(terms, np.zeros(total), 0, tensors[0].dtype).node
        return [replace(tensor, node=node, index=tensor.index + starts[tensor.node]) for tensor in tensors]

    def factor(self, value: Value) -> Factor | None:
        """None if the value depends on the input."""
        if not isinstance(value, Tensor):
            return Factor(finite(value))
        if value.node not in self._constant_ranges:
            return None
        lower, upper = map(finite, self._constant_ranges[value.node].part(value.index))
        centre = lower / 2 + upper / 2
        return Factor(centre, above(np.maximum(upper - centre, centre - lower)))

    def network(self, outputs: Sequence[Value]) -> Network:
        views = self.joined(outputs)
        flat = replace(views[0], index=np.concatenate([view.index.ravel() for view in views]))
        return Network.ending_at(self.nodes, self.whole(flat).node)

    def _constant_range(self, node: Node) -> Interval:
        if isinstance(node, Relu):
            return self._constant_ranges[node.source].rectified()
        assert isinstance(node, Affine)
        return affine_range(node, self._constant_ranges, FLOAT32)


def finite(constant: Constant) -> Constant:
    if not np.isfinite(constant).all():
        raise UnsupportedError(f"its weights hold {'NaN' if np.isnan(constant).any() else 'an infinity'}")
    return constant


def within_limit(shape: Sequence[int]) -> tuple[int, ...]:
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(f"a tensor of shape {tuple(shape)} is over the limit of {MAX_ELEMENTS:,} elements")
    return tuple(shape)
