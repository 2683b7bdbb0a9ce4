"""Interval bounds on the graph as exported."""

from collections.abc import Mapping

import numpy as np

from nnverify.ir.interval import Interval, affine_range, sign_range
from nnverify.ir.matrix import absolute
from nnverify.ir.network import Affine, Network, Relu
from nnverify.ir.rounding import Precision, own_gamma


def interval_ranges(
    network: Network, box: Interval, precision: Precision, known: Mapping[str, Interval] | None = None
) -> list[Interval]:
    """The range of each node. `known` holds ranges of the ReLUs' inputs, by name, found in some other way."""
    ranges = [box]
    for node in network.nodes[1:]:
        if isinstance(node, Affine):
            enclosure = affine_range(node, ranges, precision)
            ranges.append(enclosure & sign_range(node, ranges) if known is not None else enclosure)
        elif isinstance(node, Relu):
            if known and node.name in known:
                ranges[node.source] &= known[node.name]
            ranges.append(ranges[node.source].rectified())
    return ranges


def may_overflow(network: Network, ranges: list[Interval], precision: Precision) -> bool:
    """Whether any partial sum of an execution could pass the largest number."""
    for node in network.nodes:
        if isinstance(node, Affine) and node.roundings:
            size = np.abs(node.bias) + node.bias_error
            for source, weights, error in node.terms:
                size = (
                    size
                    + (absolute(weights) if error is None else absolute(weights) + error) @ ranges[source].magnitude
                )
            growth = 1 + precision.gamma(node.roundings) + own_gamma(node.roundings)
            if not np.all(size * growth < precision.largest):
                return True
    return False
