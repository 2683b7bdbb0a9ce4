"""Backward linear bounds on one box, in NumPy and BLAS: the schedule for a root, and for a large network.

Reference: Zhang et al., NeurIPS 2018 (CROWN); Wong and Kolter, ICML 2018, for parallel lines.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from nnverify.bounds.interval import interval_ranges
from nnverify.bounds.relaxation import pass_gamma, relax_relu, row_slack
from nnverify.ir.interval import Interval, affine_range
from nnverify.ir.matrix import Sparse, absolute, dense, entry_count, selection
from nnverify.ir.network import Affine, Network, Relu
from nnverify.ir.query import Query
from nnverify.ir.rounding import REAL, TINY, below
from nnverify.native.arrays import Floats, Indices, Vector

_BLOCK_ENTRIES = 2**21  # of the multipliers in flight

Method = Literal["interval", "parallel", "linear"]
"""No backward pass; one with each lower line parallel to the upper; or one with the lower line of least area."""

Lines = tuple[Vector, Vector, Vector]
"""The lower slope, the upper slope and the upper intercept of each neuron of a node."""


def linear_ranges(
    network: Network, box: Interval, method: Method = "linear", known: Mapping[int, Interval] | None = None
) -> list[Interval]:
    """The range of each node of a fused network. `known` has ranges found before, by node."""
    return Propagation(network, box, method, known or {}).ranges


def relu_inputs(network: Network, ranges: list[Interval]) -> dict[str, Interval]:
    return {node.name: ranges[node.source] for node in network.nodes if isinstance(node, Relu)}


def exported_ranges(query: Query, fused_ranges: list[Interval]) -> list[Interval]:
    """The ranges of the exported graph, where signs are exact, given those of the fused one on the same box."""
    inputs = Interval(*map(query.all_inputs, fused_ranges[0]))
    ranges = interval_ranges(query.exported, inputs, query.precision, relu_inputs(query.network, fused_ranges))
    ranges[-1] &= fused_ranges[-1]
    return ranges


class Pass(NamedTuple):
    """The result of a backward pass: (each row) ≥ multipliers[0]·x + constant − paid."""

    multipliers: dict[int, Floats]  # of the input, and of each ReLU node on the way if they were kept
    constant: Vector
    paid: Vector


class Propagation:
    """Only the rows that intervals leave unstable get a backward pass."""

    def __init__(self, network: Network, box: Interval, method: Method, known: Mapping[int, Interval]) -> None:
        self._nodes = network.nodes
        self._gamma = pass_gamma(sum(node.size for node in self._nodes))
        self._slack: dict[int, Vector] = {}
        self._lines: dict[int, Lines] = {}
        self._largest = box.magnitude.max(initial=1.0)  # what an underflow in a multiplier can be scaled by
        self._row_cost = max(
            [node.size for node in self._nodes] + [entry_count(m) for m in network.matrices if isinstance(m, Sparse)]
        )
        self.ranges = [box]
        for index, node in enumerate(self._nodes):
            if isinstance(node, Affine):
                self._slack[index] = self._node_slack(node)
                interval = affine_range(node, self.ranges, REAL)
                interval &= known.get(index, interval)
                self.ranges.append(interval if method == "interval" else self._tightened(index, interval))
            elif isinstance(node, Relu):
                lower_slope, slope, intercept = relax_relu(*self.ranges[node.source], self._gamma)
                self._lines[index] = slope if method == "parallel" else lower_slope, slope, intercept
                self.ranges.append(self.ranges[node.source].rectified())

    def blocks(self, rows: Indices) -> list[Indices]:
        """Few enough rows at a time to keep a pass's memory small."""
        return np.array_split(rows, max(1, min(len(rows), 2 * len(rows) * self._row_cost // _BLOCK_ENTRIES)))

    def descend(self, top: int, rows: Indices, signs: Vector, lines: Mapping[int, Lines], keep: bool = False) -> Pass:
        """From sign·row, for rows of the affine node `top`."""
        pending: dict[int, Any] = {top: selection(rows, self._nodes[top].size, signs)}
        constant, paid = np.zeros(len(rows)), np.full(len(rows), TINY * self._largest)

        def hand_down(source: int, multipliers: Floats) -> None:
            pending[source] = pending[source] + multipliers if source in pending else multipliers

        for index in range(top, 0, -1):
            node = self._nodes[index]
            multipliers = pending.get(index) if keep and isinstance(node, Relu) else pending.pop(index, None)
            if isinstance(node, Affine) and multipliers is not None:
                constant += multipliers @ node.bias
                paid += absolute(multipliers) @ self._slack[index]
                for term in node.terms:
                    hand_down(term.source, dense(multipliers @ term.weights))
            elif isinstance(node, Relu) and multipliers is not None:
                lower_slope, upper_slope, intercept = lines[index]
                constant += np.minimum(multipliers, 0.0) @ intercept
                hand_down(node.source, multipliers * np.where(multipliers > 0, lower_slope, upper_slope))
        return Pass(pending, constant, paid)

    def _node_slack(self, node: Affine) -> Vector:
        error, size = node.bias_error, np.abs(node.bias)
        for term in node.terms:
            extent = self.ranges[term.source].magnitude
            size = size + absolute(term.weights) @ extent
            error = error if term.error is None else error + term.error @ extent
        self._largest = np.max(size + error, initial=self._largest)
        return row_slack(error, size, self._gamma)

    def _tightened(self, index: int, interval: Interval) -> Interval:
        is_output = index == len(self._nodes) - 1
        rows = np.flatnonzero((interval.lower < 0) & (interval.upper > 0) | is_output)
        if index == 1 or not len(rows):
            return interval  # intervals are exact on the first layer
        lower, upper = np.full((2, len(interval.lower)), np.nan)
        for block in self.blocks(rows):
            signs = np.repeat([1.0, -1.0], len(block))
            multipliers, constant, paid = self.descend(index, np.tile(block, 2), signs, self._lines)
            least, box = constant - paid, self.ranges[0]
            if 0 in multipliers:
                least += np.maximum(multipliers[0], 0.0) @ box.lower + np.minimum(multipliers[0], 0.0) @ box.upper
            lower[block], upper[block] = np.split(signs * below(least), 2)  # below turns an overflow into NaN
        return interval & Interval(lower, upper)
