"""Backward linear bounds on one box, in NumPy and BLAS: the schedule for a root, and for a large network.

Reference: Zhang et al., NeurIPS 2018 (CROWN); Wong and Kolter, ICML 2018, for parallel lines.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nnverify.bounds.interval import interval_ranges
from nnverify.bounds.layout import Layout
from nnverify.bounds.relaxation import Relaxation, pass_gamma, relax, row_slack
from nnverify.bounds.zonotope import zonotope_ranges
from nnverify.ir.block import Block
from nnverify.ir.interval import Interval, is_unstable, node_range
from nnverify.ir.matrix import absolute, row_lengths
from nnverify.ir.network import Affine, Elementwise, Network, Relu, sources
from nnverify.ir.query import Query
from nnverify.ir.rounding import REAL, TINY, below
from nnverify.native.arrays import Flags, Floats, Indices, Vector

_FEW_NEURONS = 2000  # so many backward passes cost too little to be worth a forward one

Method = Literal["interval", "parallel", "linear"]
"""No backward pass; one with each lower line parallel to the upper; or one with the lower line of least area."""


def linear_ranges(
    network: Network,
    box: Interval,
    method: Method = "linear",
    known: Mapping[int, Interval] | None = None,
    threads: int = 1,
    is_enough: Callable[[Interval], bool] = lambda outputs: False,
) -> list[Interval]:
    """The range of each node of a fused network. `known` has ranges found before, by node."""
    known, layout = known or {}, Layout(network, threads)
    deeper = [node.size for node in network.nodes if isinstance(node, Relu)][1:]
    if method != "interval" and len(known) < len(network.nodes) and sum(deeper) > 2 * len(box.lower) + _FEW_NEURONS:
        known = dict(enumerate(zonotope_ranges(network, box, known, layout)))
        quick = Propagation(network, box, method, known, layout, outputs_only=True).ranges
        if is_enough(quick[-1]):
            return quick
    return Propagation(network, box, method, known, layout).ranges


def relu_inputs(network: Network, ranges: list[Interval]) -> dict[str, Interval]:
    return {node.name: ranges[node.source] for node in network.nodes if isinstance(node, Relu | Elementwise)}


def exported_ranges(query: Query, fused_ranges: list[Interval]) -> list[Interval]:
    """The ranges of the exported graph, where signs are exact, given those of the fused one on the same box."""
    inputs = Interval(*map(query.all_inputs, fused_ranges[0]))
    known = {} if query.is_renumbered else relu_inputs(query.network, fused_ranges)
    ranges = interval_ranges(query.exported, inputs, query.precision, known)
    ranges[-1] &= fused_ranges[-1]
    return ranges


class Pass(NamedTuple):
    """The result of a backward pass: (what it began with) ≥ multipliers[0]·x + constant − paid."""

    multipliers: dict[int, Block]  # of the input, and of each nonlinear node on the way if they were kept
    constant: Vector
    paid: Vector


class Propagation:
    """Of a ReLU's input, only the rows that cheaper bounds leave unstable get a backward pass."""

    def __init__(
        self,
        network: Network,
        box: Interval,
        method: Method,
        known: Mapping[int, Interval],
        layout: Layout,
        outputs_only: bool = False,
        least_on_inputs: Callable[[Block], Vector] | None = None,
    ) -> None:
        """`least_on_inputs` bounds linear functions from below, on a region that is smaller than the box."""
        self._least_on_inputs = least_on_inputs
        self._nodes, self._layout = network.nodes, layout
        self._gamma = pass_gamma(sum(node.size for node in self._nodes))
        self._slack: dict[int, Vector] = {}
        self._relaxations: dict[int, Relaxation] = {}
        self._largest = box.magnitude.max(initial=1.0)  # what an underflow in a multiplier can be scaled by
        self.ranges = [box]
        for index, node in network.steps:
            if not isinstance(node, Affine) and method != "interval":
                for source in () if outputs_only else sources(node):
                    self._tighten(source, is_unstable(self.ranges[source]) | (not isinstance(node, Relu)))
                lower, upper = relax(node, self.ranges, self._gamma)
                is_parallel = method == "parallel" and isinstance(node, Relu)
                self._relaxations[index] = Relaxation(
                    lower._replace(slopes=upper.slopes) if is_parallel else lower, upper
                )
            elif isinstance(node, Affine):
                self._slack[index] = self._node_slack(node)
            interval = node_range(node, self.ranges, REAL)
            self.ranges.append(interval & known.get(index, interval))
        if method != "interval":
            self._tighten(len(self._nodes) - 1, np.ones(self._nodes[-1].size, bool))

    def descend(self, top: int, start: Block, relaxations: Mapping[int, Relaxation], keep: bool = False) -> Pass:
        """From weighted sums of the rows of the affine node `top`."""
        pending, count = {top: start}, start.values.shape[1]
        constant, paid = np.zeros(count), np.full(count, TINY * self._largest)

        def hand_down(source: int, multipliers: Block) -> None:
            if len(multipliers.support):
                pending[source] = multipliers.plus(pending.get(source))

        for index in range(top, 0, -1):
            node = self._nodes[index]
            block = pending.get(index) if keep and not isinstance(node, Affine) else pending.pop(index, None)
            if block is not None and isinstance(node, Affine):
                constant += block.dot(node.bias)
                paid += self._slack[index][block.support] @ np.abs(block.values)
                for term in node.terms:
                    hand_down(term.source, block.mapped(term.weights.T))
            elif block is not None:
                lower, upper = relaxations[index]
                constant += _offsets(block, lower.offset, np.maximum) + _offsets(block, upper.offset, np.minimum)
                for source, *slopes in zip(sources(node), lower.slopes, upper.slopes, strict=False):
                    hand_down(source, _sloped(block, *slopes))
        return Pass(pending, constant, paid)

    def _node_slack(self, node: Affine) -> Vector:
        error, size = node.bias_error, np.abs(node.bias)
        for term in node.terms:
            extent = self.ranges[term.source].magnitude
            size = size + absolute(term.weights) @ extent
            error = error if term.error is None else error + term.error @ extent
        self._largest = np.max(size + error, initial=self._largest)
        return row_slack(error, size, self._gamma)

    def _tighten(self, index: int, wanted: Flags) -> None:
        node, wanted = self._nodes[index], wanted & self._layout.needed[index]
        assert isinstance(node, Affine)
        if not node.terms or (set(sources(node)) == {0} and not self._least_on_inputs):
            return  # intervals are exact on the first layer
        (source, weights, _), *others = node.terms
        if not others and isinstance(self._nodes[source], Affine) and row_lengths(weights).max(initial=0) <= 1:
            # It only copies and scales, perhaps each row many times.
            self._tighten(source, absolute(weights).T @ (1.0 * wanted) > 0)
            self.ranges[index] &= node_range(node, self.ranges, REAL)
            return
        box, ends = self.ranges[0], np.full((2, len(wanted)), np.nan)

        def bound(rows: Indices) -> None:
            signs = np.repeat([1.0, -1.0], len(rows))
            multipliers, constant, paid = self.descend(index, Block.units(np.tile(rows, 2), signs), self._relaxations)
            least = constant - paid
            if (block := multipliers.get(0)) and self._least_on_inputs:
                least += self._least_on_inputs(block)
            elif block:
                least += _offsets(block, box.lower, np.maximum) + _offsets(block, box.upper, np.minimum)
            ends[:, rows] = np.split(signs * below(least), 2)  # below turns an overflow into NaN

        rows = np.flatnonzero(wanted)
        self._layout.each(bound, self._layout.groups(index, rows, self._layout.width // 2))
        self.ranges[index] &= Interval(*ends)


def _offsets(block: Block, offsets: Vector, part: Callable[[Floats, float], Floats]) -> Vector:
    """The positive or the negative part of the multipliers, times the offsets."""
    support, values = block.within(offsets != 0)
    return offsets[support] @ part(values, 0.0)


def _sloped(block: Block, lower_slope: Vector, upper_slope: Vector) -> Block:
    """A positive multiplier takes the lower slope, and a negative one the upper."""
    support, values = block.within((lower_slope != 0) | (upper_slope != 0))
    low, high = lower_slope[support, None], upper_slope[support, None]
    sloped, differing = values * high, np.flatnonzero(low != high)
    own = values[differing]
    sloped[differing] = np.maximum(own, 0.0) * low[differing] + np.minimum(own, 0.0) * high[differing]
    return Block(support, sloped)
