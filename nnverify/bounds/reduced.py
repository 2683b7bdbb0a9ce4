"""What is left of a network on a box: an affine system over its free inputs and its unstable neurons."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnverify.bounds.linear import Lines, Propagation
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.interval import Interval
from nnverify.ir.network import Network, Neuron, Relu
from nnverify.native.arrays import Indices, Table, Vector

MAX_ENTRIES = 2**24


class Reduced(NamedTuple):
    """Row r says z_r = weights[r]·(x, h) + bias[r] ± slack[r]. The neurons' rows come first, then the forms'."""

    box: Interval
    neurons: list[Neuron]  # in topological order
    weights: Table
    bias: Vector
    slack: Vector
    ranges: Interval  # of each row
    layer: Indices  # the affine node that each row comes from

    @property
    def inputs(self) -> int:
        return len(self.box.lower)

    @property
    def unstable(self) -> int:
        return len(self.neurons)

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in (self.box, self.weights, self.bias, self.slack, self.ranges))


def reduce(network: Network, ranges: list[Interval]) -> Reduced:
    """Dead neurons go, and active ones are substituted. The ranges are those of a fused network's nodes."""
    lines: dict[int, Lines] = {}
    unknowns: dict[int, Indices] = {0: np.arange(network.nodes[0].size)}
    rows: dict[int, Indices] = {}
    neurons: list[Neuron] = []
    for index, node in enumerate(network.nodes):
        if isinstance(node, Relu):
            lower, upper = ranges[node.source]
            # A pass with these lines goes through the active neurons and stops at the others.
            slope = np.where(lower >= 0, 1.0, 0.0)
            lines[index] = slope, slope, np.zeros(node.size)
            unknowns[index] = rows[node.source] = np.flatnonzero((lower < 0) & (upper > 0))
            neurons += [Neuron(node.name, row) for row in unknowns[index].tolist()]
    rows[len(network.nodes) - 1] = np.arange(network.nodes[-1].size)
    layer = np.concatenate([np.full(len(kept), top) for top, kept in rows.items()])
    if len(layer) * sum(map(len, unknowns.values())) > MAX_ENTRIES:
        raise UnsuitedError(
            f"{len(neurons):,} unstable neurons are too many for a linear program",
            "--engine input-bab with linear bounds",
        )

    propagation = Propagation(network, ranges[0], "interval", dict(enumerate(ranges)))
    passes = [
        propagation.descend(top, block, np.ones(len(block)), lines, keep=True)
        for top, kept in rows.items()
        for block in propagation.blocks(kept)
    ]
    return Reduced(
        box=ranges[0],
        neurons=neurons,
        weights=np.vstack([_coefficients(done.multipliers, unknowns, len(done.paid)) for done in passes]),
        bias=np.concatenate([done.constant for done in passes]),
        slack=np.concatenate([done.paid for done in passes]),
        ranges=Interval(*np.hstack([ranges[top].part(kept) for top, kept in rows.items()])),
        layer=layer,
    )


def _coefficients(multipliers: Mapping[int, Table], unknowns: Mapping[int, Indices], rows: int) -> Table:
    return np.hstack(
        [
            multipliers[node][:, kept] if node in multipliers else np.zeros((rows, len(kept)))
            for node, kept in unknowns.items()
        ]
    )
