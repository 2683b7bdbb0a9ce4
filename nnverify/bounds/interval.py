"""Interval bounds on the graph as exported."""

from collections.abc import Mapping

import numpy as np

from nnverify.ir.interval import Interval, node_range, sign_range
from nnverify.ir.matrix import absolute
from nnverify.ir.network import Affine, Elementwise, Input, Network, Product, Relu
from nnverify.ir.rounding import Precision, own_gamma


def interval_ranges(
    network: Network, box: Interval, precision: Precision, known: Mapping[str, Interval] | None = None
) -> list[Interval]:
    """The range of each node. `known` holds ranges of neurons' inputs, by name, found in some other way."""
    ranges = [box]
    needs_signs = {n.source for n in network.nodes if isinstance(n, Elementwise) and n.exponent % 1}  # for a root
    for node in network.nodes:
        if isinstance(node, Input):
            continue
        if known and isinstance(node, Relu | Elementwise) and node.name in known:
            ranges[node.source] &= known[node.name]
        enclosure = node_range(node, ranges, precision)
        if isinstance(node, Affine) and (known is not None or len(ranges) in needs_signs):
            enclosure &= sign_range(node, ranges)
        ranges.append(enclosure)
    return ranges


def may_overflow(network: Network, ranges: list[Interval], precision: Precision) -> bool:
    """Whether any value or partial sum of an execution could pass the largest number."""
    for node, own in zip(network.nodes, ranges, strict=True):
        if isinstance(node, Elementwise | Product) and not np.all(own.magnitude < precision.largest):
            return True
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
