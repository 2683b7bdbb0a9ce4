"""What is left of a network on a box: an affine system over its free inputs and its unstable neurons."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import Pass, Propagation, is_unstable
from nnverify.bounds.relaxation import Plane, Relaxation
from nnverify.ir.block import Block
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.interval import Interval
from nnverify.ir.network import Affine, Network, Neuron, Relu
from nnverify.native.arrays import Flags, Indices, Table, Vector

MAX_ENTRIES = 2**24  # of a linear program
_LOCAL_ROWS = 64  # of a strip in a convolutional network: fewer rows see fewer columns
_NEURON_COST = 200  # of a pass through one neuron, in multiplications


class Strip(NamedTuple):
    """Consecutive rows of one layer, on the columns that any of them uses."""

    rows: slice
    columns: Indices
    weights: Table


@dataclass(frozen=True, eq=False)
class Reduced:
    """Row r says z_r = weights[r]·(x, h) + bias[r] ± slack[r]. The neurons' rows come first, then the forms'."""

    box: Interval
    neurons: list[Neuron]  # in topological order
    strips: list[Strip]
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
    def entries(self) -> int:
        return sum(strip.weights.size for strip in self.strips)

    @property
    def is_finite(self) -> bool:
        parts = [*self.box, self.bias, self.slack, *self.ranges, *(strip.weights for strip in self.strips)]
        return all(np.isfinite(part).all() for part in parts)

    @property
    def fits_a_program(self) -> bool:
        return len(self.bias) * (self.inputs + self.unstable) <= MAX_ENTRIES

    @cached_property
    def weights(self) -> Table:
        if not self.fits_a_program:
            raise UnsuitedError(
                f"{self.unstable:,} unstable neurons are too many for a linear program", "--engine relu-bab"
            )
        weights = np.zeros((len(self.bias), self.inputs + self.unstable))
        for rows, columns, values in self.strips:
            weights[rows, columns] = values
        return weights


def reduce(network: Network, ranges: list[Interval], threads: int = 1, leanest: bool = False) -> Reduced:
    """Dead neurons go, and active ones are substituted. The ranges are those of a fused network's nodes.

    With `leanest`, a layer's active neurons stay where substituting them would make more entries than it saves.
    """
    layout, last = Layout(network, threads), len(network.nodes) - 1
    passage: dict[int, Relaxation] = {}
    unknowns: dict[int, Indices] = {0: np.arange(network.nodes[0].size)}
    rows: dict[int, Indices] = {}
    neurons: list[Neuron] = []
    for index, node in enumerate(network.nodes):
        if isinstance(node, Relu):
            z, needed = ranges[node.source], layout.needed[index]
            is_active = (z.lower >= 0) & (z.upper > 0) & needed
            is_merged = is_active & (not (leanest and _fills_in(network, ranges, index, is_active)))
            # A pass with this line goes through the merged neurons and stops at the others.
            line = Plane((is_merged.astype(float),), np.zeros(node.size))
            passage[index] = Relaxation(line, line)
            kept = np.flatnonzero(is_unstable(z) & needed | is_active & ~is_merged)
            unknowns[index] = rows[node.source] = layout.ordered(index, kept)
            neurons += [Neuron(node.name, row) for row in unknowns[index].tolist()]
    rows[last] = np.arange(network.nodes[-1].size)
    layer = np.concatenate([np.full(len(kept), top) for top, kept in rows.items()])

    columns, count = {}, 0  # of each node's neurons, or -1
    for index, kept in unknowns.items():
        columns[index] = np.full(network.nodes[index].size, -1)
        columns[index][kept], count = count + np.arange(len(kept)), count + len(kept)
    propagation = Propagation(network, ranges[0], "interval", dict(enumerate(ranges)), layout)
    most, bias, slack = _LOCAL_ROWS if network.convolves else layout.width, *np.zeros((2, len(layer)))
    originals = np.concatenate(list(rows.values()))

    def strip(own: slice) -> Strip:
        start = Block.units(originals[own], np.ones(own.stop - own.start))
        done = propagation.descend(int(layer[own.start]), start, passage, keep=True)
        bias[own], slack[own] = done.constant, done.paid
        return Strip(own, *_on_unknowns(done, columns))

    spans = [part for top in rows for part in _split(np.flatnonzero(layer == top), most)]
    row_ranges = Interval(*np.hstack([ranges[top].part(kept) for top, kept in rows.items()]))
    return Reduced(ranges[0], neurons, layout.each(strip, spans), bias, slack, row_ranges, layer)


def _fills_in(network: Network, ranges: list[Interval], relu: int, is_active: Flags) -> bool:
    """Substitution gives the rows that read a dense layer all the columns of that layer's own rows."""
    own = network.nodes[relu - 1]
    if not isinstance(own, Affine) or not all(isinstance(term.weights, np.ndarray) for term in own.terms):
        return False
    columns = sum(int(np.count_nonzero(ranges[term.source].magnitude)) for term in own.terms)
    readers = sum(
        int(np.count_nonzero(ranges[index].upper > 0))
        for index, node in enumerate(network.nodes)
        if isinstance(node, Affine) and any(term.source == relu for term in node.terms)
    )
    return int(is_active.sum()) * (columns + readers + _NEURON_COST) < readers * columns


def _split(rows: Indices, most: int) -> list[slice]:
    parts = np.array_split(rows, -(-len(rows) // most)) if len(rows) else []
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]


def _on_unknowns(done: Pass, numbers: dict[int, Indices]) -> tuple[Indices, Table]:
    blocks = {node: block.within(numbers[node] >= 0) for node, block in done.multipliers.items()}
    columns = np.concatenate([np.zeros(0, int), *(numbers[node][block.support] for node, block in blocks.items())])
    values = np.vstack([np.zeros((0, len(done.paid))), *(block.values for block in blocks.values())])
    order = np.argsort(columns)
    used = order[np.count_nonzero(values, axis=1)[order] > 0]
    return columns[used], np.ascontiguousarray(values[used].T)
