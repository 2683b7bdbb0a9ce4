"""Backward linear bounds on one box, in NumPy and BLAS: the schedule for a root, and for a large network.

Reference: Zhang et al., NeurIPS 2018 (CROWN).
"""

from typing import Any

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


def linear_ranges(network: Network, box: Interval) -> list[Interval]:
    """The range of each node of a fused network. Only rows that intervals leave unstable get a backward pass."""
    return _Propagation(network, box).ranges


def relu_inputs(network: Network, ranges: list[Interval]) -> dict[str, Interval]:
    return {node.name: ranges[node.source] for node in network.nodes if isinstance(node, Relu)}


def exported_ranges(query: Query, fused_ranges: list[Interval]) -> list[Interval]:
    """The ranges of the exported graph, where signs are exact, given those of the fused one on the same box."""
    inputs = Interval(*map(query.all_inputs, fused_ranges[0]))
    ranges = interval_ranges(query.exported, inputs, query.precision, relu_inputs(query.network, fused_ranges))
    ranges[-1] &= fused_ranges[-1]
    return ranges


class _Propagation:
    def __init__(self, network: Network, box: Interval) -> None:
        self._nodes = network.nodes
        self._gamma = pass_gamma(sum(node.size for node in self._nodes))
        self._slack: dict[int, Vector] = {}
        self._lines: dict[int, tuple[Vector, Vector, Vector]] = {}
        self._largest = box.magnitude.max(initial=1.0)  # what an underflow in a multiplier can be scaled by
        self.ranges = [box]
        for index, node in enumerate(self._nodes):
            if isinstance(node, Affine):
                self._slack[index] = self._node_slack(node)
                self.ranges.append(self._tightened(index, affine_range(node, self.ranges, REAL)))
            elif isinstance(node, Relu):
                self._lines[index] = relax_relu(*self.ranges[node.source], self._gamma)
                self.ranges.append(self.ranges[node.source].rectified())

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
        width = max(self._row_cost(node) for node in self._nodes[: index + 1])
        for block in np.array_split(rows, min(len(rows), 1 + 2 * len(rows) * width // _BLOCK_ENTRIES)):
            signs = np.repeat([1.0, -1.0], len(block))
            lower[block], upper[block] = np.split(signs * self._lower_bounds(index, np.tile(block, 2), signs), 2)
        return interval & Interval(lower, upper)

    @staticmethod
    def _row_cost(node: Any) -> int:
        terms = node.terms if isinstance(node, Affine) else ()
        return max([node.size, *(entry_count(term.weights) for term in terms if isinstance(term.weights, Sparse))])

    def _lower_bounds(self, top: int, rows: Indices, signs: Vector) -> Vector:
        """Of sign·row, for rows of the affine node `top`."""
        pending: dict[int, Any] = {top: selection(rows, self._nodes[top].size, signs)}
        constant = np.full(len(rows), -TINY * self._largest)

        def hand_down(source: int, multipliers: Floats) -> None:
            pending[source] = pending[source] + multipliers if source in pending else multipliers

        for index in range(top, 0, -1):
            node, multipliers = self._nodes[index], pending.pop(index, None)
            if isinstance(node, Affine) and multipliers is not None:
                constant += multipliers @ node.bias - absolute(multipliers) @ self._slack[index]
                for term in node.terms:
                    hand_down(term.source, dense(multipliers @ term.weights))
            elif isinstance(node, Relu) and multipliers is not None:
                lower_slope, upper_slope, intercept = self._lines[index]
                constant += np.minimum(multipliers, 0.0) @ intercept
                hand_down(node.source, multipliers * np.where(multipliers > 0, lower_slope, upper_slope))
        if 0 in pending:
            box = self.ranges[0]
            constant += np.maximum(pending[0], 0.0) @ box.lower + np.minimum(pending[0], 0.0) @ box.upper
        return below(constant)  # also turns an overflow to +∞ into NaN
