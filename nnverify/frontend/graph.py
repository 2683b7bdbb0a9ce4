"""Builds a `Network` from operations on shaped tensors."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnverify.ir.interval import Interval, node_range
from nnverify.ir.limits import MAX_ELEMENTS
from nnverify.ir.matrix import Matrix, magnitude, selection
from nnverify.ir.network import Affine, Input, Network, Node, Nonlinear, Term, sources
from nnverify.ir.problem import Ending
from nnverify.ir.rounding import FLOAT16, FLOAT32, REAL, TINY, above, below
from nnverify.native.arrays import Flags, Floats, Vector

_MOST_ROUNDINGS = 1024
FLOAT_TYPES = (np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64))


class UnsupportedError(Exception):
    """Says why a node cannot be bounded. The walk leaves it to onnxruntime."""


class RefusedError(Exception):
    """Says why a node cannot be used at all. The walk adds the file and the node."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of a node. Operators that only move elements act on the index, and add no node."""

    node: int
    index: NDArray[np.int64]
    dtype: np.dtype[Any]
    is_masked: bool = False  # see `masks`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape


Constant = NDArray[Any]
Value = Tensor | Constant


def moved(value: Value, move: Callable[[Constant], Constant]) -> Value:
    """`move` only rearranges elements, so it can run on a tensor's indices."""
    if isinstance(value, Tensor):
        return replace(value, index=np.asarray(move(value.index)))
    return np.asarray(move(value))


class Factor(NamedTuple):
    """A constant to multiply by."""

    value: Constant
    error: Floats | None = None
    roundings: int = 0  # by which its executed value may differ further

    def widened(self) -> "Factor":
        """With its roundings moved into its error."""
        if self.error is None:
            return self
        return Factor(self.value, above(self.error + FLOAT32.gamma(self.roundings) * np.abs(self.value)))


class Graph:
    def __init__(self, is_free: Flags) -> None:
        self.nodes: list[Node] = [Input(len(is_free))]
        self.has_halves = False  # whether anything is computed in float16
        self._varying = [is_free]  # of each node's elements, as far as has been asked
        # Arithmetic on constants stays in the graph, since real and float32 arithmetic disagree on it.
        self._exact_ranges: dict[int, Interval] = {}
        self._executed_ranges: dict[int, Interval] = {}
        self.accumulations: dict[int, int] = {}
        """For an affine node, the longest matrix product whose result it holds, perhaps moved, scaled or added to."""
        self.endings: dict[int, Ending] = {}
        self.logits: dict[int, Tensor] = {}
        """For the result of a sigmoid or a softmax, what each of its elements was before."""
        self.scope = ""
        """The exported tensor that is being made."""
        self._names: Counter[str] = Counter()

    def add(self, node: Affine | Nonlinear, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
        precision = FLOAT16 if dtype == np.float16 else FLOAT32
        if all(source in self._exact_ranges for source in sources(node)):
            self._exact_ranges[len(self.nodes)] = node_range(node, self._exact_ranges, REAL)
            self._executed_ranges[len(self.nodes)] = node_range(node, self._executed_ranges, precision)
        if isinstance(node, Affine):
            self.accumulations[len(self.nodes)] = max((self.accumulations.get(s, 0) for s in sources(node)), default=0)
        self.has_halves |= dtype == np.float16
        self.nodes.append(node)
        return Tensor(len(self.nodes) - 1, np.arange(node.size).reshape(shape), dtype)

    def affine(
        self, terms: list[Term], bias: Constant, roundings: int, dtype: np.dtype[Any], divisor: Vector | None = None
    ) -> Tensor:
        """The result has the shape of the bias."""
        if roundings and dtype == np.float64:
            roundings += 1  # float32 execution would round the weights as well
        node = Affine(tuple(terms), finite(bias).astype(np.float64).ravel(), np.zeros(bias.size), roundings, divisor)
        return self.add(node, bias.shape, dtype)

    def name(self) -> str:
        """For a nonlinear node: that of the exported tensor, numbered if this is not its first."""
        name = self.scope
        while self._names[name]:
            self._names[self.scope] += 1
            name = f"{self.scope}#{self._names[self.scope]}"
        self._names[name] += 1
        return name

    def term(self, tensor: Tensor, shape: Sequence[int], factor: Factor | None = None) -> Term:
        """The tensor times the factor, elementwise, both broadcast to a shape."""

        def matrix(scale: Constant) -> Matrix:
            columns = np.broadcast_to(tensor.index, within_limit(shape)).ravel()
            return selection(columns, self.size_of(tensor), np.broadcast_to(scale, shape).astype(float).ravel())

        value, error, _ = factor or Factor(np.ones(()))
        return Term(tensor.node, matrix(value), None if error is None else matrix(error))

    def size_of(self, tensor: Tensor) -> int:
        return self.nodes[self.tensor(tensor).node].size

    def tensor(self, value: Value) -> Tensor:
        """All that makes a node passes through here, so nothing computes with a mask by mistake."""
        if isinstance(value, Tensor) and value.is_masked:
            raise UnsupportedError("it computes with an infinity")
        return value if isinstance(value, Tensor) else self.affine([], value, 0, value.dtype)

    def whole(self, value: Value) -> Tensor:
        """The same tensor as a view of a whole node, in order."""
        tensor = self.tensor(value)
        if np.array_equal(tensor.index.ravel(), np.arange(self.size_of(tensor))):
            return tensor
        return self.affine([self.term(tensor, tensor.shape)], np.zeros(tensor.shape), 0, tensor.dtype)

    def distinct(self, value: Value) -> Tensor:
        """The same tensor as a view of a node that holds only its elements, and each of them once."""
        tensor = self.tensor(value)
        used = np.zeros(self.size_of(tensor), bool)
        used[tensor.index] = True
        node = self.whole(replace(tensor, index=np.flatnonzero(used))).node
        return replace(tensor, node=node, index=np.asarray((used.cumsum() - 1)[tensor.index]))

    def joined(self, values: Sequence[Value]) -> list[Tensor]:
        """The same tensors as views of one node."""
        sizes = {value.node: self.size_of(value) for value in values if isinstance(value, Tensor)}
        if len(sizes) == 1 and all(isinstance(value, Tensor) for value in values):
            return [self.tensor(value) for value in values]
        *offsets, end = np.cumsum([0, *sizes.values()]).tolist()
        starts, indices, bias = dict(zip(sizes, offsets, strict=True)), [], [np.zeros(end)]
        for value in values:
            if isinstance(value, Tensor):
                indices.append(np.asarray(value.index + starts[value.node]))
            else:
                indices.append(np.arange(end, end := end + value.size).reshape(value.shape))
                bias.append(value.ravel())
        terms = [Term(node, selection(starts[node] + np.arange(size), end).T) for node, size in sizes.items()]
        node = self.affine(terms, np.concatenate(bias), 0, values[0].dtype).node
        return [Tensor(node, index, value.dtype) for index, value in zip(indices, values, strict=True)]

    def combined(self, values: Sequence[Value], move: Callable[[list[Constant]], Constant]) -> Value:
        """Like `moved`, for several values."""
        within_limit([sum(math.prod(value.shape) for value in values)])
        constants = [value for value in values if not isinstance(value, Tensor)]
        if len(constants) == len(values):
            return np.asarray(move(constants))
        views = self.joined(values)
        return replace(views[0], index=np.asarray(move([view.index for view in views])))

    def factor(self, value: Value) -> Factor | None:
        """None if the value depends on the input."""
        if not isinstance(value, Tensor):
            return Factor(finite(value))
        if self.tensor(value).node not in self._exact_ranges:
            return None
        exact, rounded = (
            ranges[value.node].part(value.index) for ranges in (self._exact_ranges, self._executed_ranges)
        )
        if not np.isfinite(rounded).all():
            raise UnsupportedError("one of its constants may be infinite or undefined")
        centre = exact.lower / 2 + exact.upper / 2
        error, drift = (above(np.maximum(upper - centre, centre - lower)) for lower, upper in (exact, rounded))
        # As far as execution's drift is relative, it counts as roundings, which real arithmetic ignores.
        unit = FLOAT32.unit * np.abs(centre)
        roundings = int(np.max(np.minimum(drift / (unit + TINY) + 1, _MOST_ROUNDINGS), initial=0, where=unit > 0))
        return Factor(centre, np.maximum(error, above(drift - below(roundings * unit))), roundings)

    def varies(self, tensor: Tensor) -> bool:
        """Whether it depends on a free input."""
        for node in self.nodes[len(self._varying) : tensor.node + 1]:
            reach = np.zeros(node.size)
            if isinstance(node, Affine):
                for source, weights, error in node.terms:
                    sizes = magnitude(weights) if error is None else magnitude(weights) + magnitude(error)
                    reach += sizes @ (1.0 * self._varying[source])
            else:
                reach += sum(self._varying[source] for source in sources(node))
            self._varying.append(reach > 0)
        return bool(self._varying[tensor.node][tensor.index].any())

    def before_squashing(self, tensor: Tensor) -> Tensor:
        logits = self.logits.get(tensor.node)
        return tensor if logits is None else replace(logits, index=np.asarray(logits.index[tensor.index]))

    def ending(self, tensor: Tensor) -> Ending:
        ending = self.endings.get(tensor.node, Ending())
        return ending._replace(places=tensor.index.ravel()) if ending.squashing else ending

    def network(self, outputs: Sequence[Value]) -> Network:
        views = self.joined(outputs)
        flat = replace(views[0], index=np.concatenate([view.index.ravel() for view in views]))
        return Network.ending_at(self.nodes, self.whole(flat).node)


def finite(constant: Constant) -> Constant:
    if not np.isfinite(constant).all():
        if np.isnan(constant).any():
            raise RefusedError("its weights hold NaN")
        raise UnsupportedError("it computes with an infinity")
    return constant


def within_limit(shape: Sequence[int]) -> tuple[int, ...]:
    if math.prod(shape) > MAX_ELEMENTS:
        raise RefusedError(f"a tensor of shape {tuple(shape)} is over the limit of {MAX_ELEMENTS:,} elements")
    return tuple(shape)
