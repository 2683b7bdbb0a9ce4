"""What is left of a network on a box: an affine system over its free inputs and its unstable neurons."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnverify.bounds.layout import Layout, in_groups
from nnverify.bounds.linear import Pass, Propagation
from nnverify.bounds.relaxation import Plane, Relaxation
from nnverify.bounds.system import Numbering
from nnverify.ir.block import Block
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.interval import Interval, is_unstable
from nnverify.ir.network import Affine, Network, Neuron, Nonlinear, Relu, sources
from nnverify.native.arrays import Flags, FlagTable, Indices, Table, Vector

MAX_ENTRIES = 2**24  # of a linear program
_MAX_STORED = 2**27
_LOCAL_ROWS = 64  # of a strip in a convolutional network: fewer rows see fewer columns
_NEURON_COST = 200  # of a pass through one neuron, in multiplications


class Strip(NamedTuple):
    """Consecutive rows of one layer, on the columns that any of them uses."""

    rows: slice
    columns: Indices
    weights: Table


class Stage(NamedTuple):
    """The rows that one node reads: a product's left operands, then its right. The last stage has no node."""

    node: Nonlinear | None
    rows: slice
    strips: list[Strip]


@dataclass(frozen=True, eq=False)
class Reduced:
    """Row r says z_r = weights[r]·(x, h) + bias[r] ± slack[r]. The neurons' rows come first, then the forms'.

    Neuron r has the value h_r. Cuts may follow the forms: rows that are at most 0 on all of the network, and
    whose lower ends only give their scale.
    """

    box: Interval
    neurons: list[Neuron]  # in topological order
    forms: int
    stages: list[Stage]
    bias: Vector
    slack: Vector
    ranges: Interval  # of each row
    values: Interval  # of each neuron
    layer: Indices  # the affine node that each row comes from
    variables: Indices  # the number of each row in a proof, for a network of ReLUs
    owners: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # the neuron that each cut bounds

    @property
    def inputs(self) -> int:
        return len(self.box.lower)

    @property
    def unstable(self) -> int:
        return len(self.neurons)

    @property
    def cuts(self) -> slice:
        return slice(self.unstable + self.forms, None)

    @property
    def strips(self) -> list[Strip]:
        return [strip for stage in self.stages for strip in stage.strips]

    @cached_property
    def is_relu(self) -> Flags:
        return np.concatenate([np.full(s.rows.stop - s.rows.start, isinstance(s.node, Relu)) for s in self.stages])

    @property
    def is_finite(self) -> bool:
        parts = [*self.box, self.bias, self.slack, *self.ranges, *self.values, *(s.weights for s in self.strips)]
        return all(np.isfinite(part).all() for part in parts)

    @property
    def fits_a_program(self) -> bool:
        return len(self.bias) * (self.inputs + self.unstable) <= MAX_ENTRIES and all(self.is_relu[: self.unstable])

    @cached_property
    def weights(self) -> Table:
        """For a linear program."""
        if not self.is_relu[: self.unstable].all():
            raise UnsuitedError("a linear program needs a piecewise-linear network", "--engine auto")
        if not self.fits_a_program:
            raise UnsuitedError(
                f"{self.unstable:,} unstable neurons are too many for a linear program", "--engine auto"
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
    columns = {0: np.arange(network.nodes[0].size)}  # of each node's neurons, or -1
    rows: dict[int, Indices] = {}
    spans: list[tuple[Nonlinear | None, slice]] = []
    neurons: list[Neuron] = []
    values = [np.zeros((2, 0))]
    for index, node in network.steps:
        if not isinstance(node, Affine):
            is_kept, is_merged = _kept_and_merged(network, ranges, index, leanest) & layout.needed[index]
            # A pass with this line goes through the merged neurons and stops at the others.
            line = Plane((is_merged.astype(float),), np.zeros(node.size))
            passage[index], kept, first = (
                Relaxation(line, line),
                layout.ordered(index, np.flatnonzero(is_kept)),
                len(neurons),
            )
            columns[index] = np.full(node.size, -1)
            columns[index][kept] = len(columns[0]) + first + np.arange(len(kept))
            for source in sources(node):
                rows[source] = kept
                neurons += [Neuron(node.name, row) for row in kept.tolist()]
                values.append(np.array(ranges[index].part(kept)))
            spans += [(node, slice(first, len(neurons)))] * bool(len(kept))
    rows[last] = np.arange(network.nodes[-1].size)
    layer = np.concatenate([np.full(len(kept), top) for top, kept in rows.items()])
    originals, (bias, slack) = np.concatenate(list(rows.values())), np.zeros((2, len(layer)))
    propagation = Propagation(network, ranges[0], "interval", dict(enumerate(ranges)), layout)

    entries: list[int] = []

    def strip(own: slice) -> Strip:
        start = Block.units(originals[own], np.ones(own.stop - own.start))
        done = propagation.descend(int(layer[own.start]), start, passage, keep=True)
        bias[own], slack[own] = done.constant, done.paid
        used, weights = _on_unknowns(done, columns)
        entries.append(weights.size)
        if sum(entries) > _MAX_STORED:
            raise UnsuitedError(f"{len(neurons):,} unstable neurons are too many to search", "a smaller input region")
        return Strip(own, used, weights)

    most = _LOCAL_ROWS if network.convolves else layout.width
    strips = layout.each(strip, [part for top in rows for part in _split(np.flatnonzero(layer == top), most)])
    stages = [
        Stage(node, own, [strip for strip in strips if own.start <= strip.rows.start < own.stop])
        for node, own in [*spans, (None, slice(len(neurons), len(layer)))]
    ]
    row_ranges = Interval(*np.hstack([ranges[top].part(kept) for top, kept in rows.items()]))
    variables = np.concatenate([own[rows[top]] for top, own in Numbering(network).rows])
    of_neurons = Interval(*np.hstack(values))
    return Reduced(ranges[0], neurons, len(rows[last]), stages, bias, slack, row_ranges, of_neurons, layer, variables)


def _kept_and_merged(network: Network, ranges: list[Interval], index: int, leanest: bool) -> FlagTable:
    node = network.nodes[index]
    if not isinstance(node, Relu):
        return np.array([[True], [False]]).repeat(node.size, axis=1)
    z = ranges[node.source]
    is_active = (z.lower >= 0) & (z.upper > 0)
    is_merged = is_active & (not (leanest and _fills_in(network, ranges, index, is_active)))
    return np.array([is_unstable(z) | is_active & ~is_merged, is_merged])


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
    return [slice(int(part[0]), int(part[-1]) + 1) for part in in_groups(rows, most)]


def _on_unknowns(done: Pass, numbers: dict[int, Indices]) -> tuple[Indices, Table]:
    blocks = {node: block.within(numbers[node] >= 0) for node, block in done.multipliers.items()}
    columns = np.concatenate([np.zeros(0, int), *(numbers[node][block.support] for node, block in blocks.items())])
    values = np.vstack([np.zeros((0, len(done.paid))), *(block.values for block in blocks.values())])
    order = np.argsort(columns)
    used = order[np.count_nonzero(values, axis=1)[order] > 0]
    return columns[used], np.ascontiguousarray(values[used].T)
