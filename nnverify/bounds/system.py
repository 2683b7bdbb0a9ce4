"""A network as one triangular system, for compiled code.

Variables are numbered: the inputs, then the neurons in topological order, then the forms. Row v says
z_v = Σ weight·h_column + bias, up to its slack, where h is a neuron's function of z, or an input itself.
A product takes two variables: a factor, which no row reads, and then one whose h is the product of both z.
"""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.relaxation import pass_gamma
from nnverify.ir.functions import ACCURACY, value
from nnverify.ir.interval import Interval, Ranges
from nnverify.ir.matrix import Sparse, sparse
from nnverify.ir.network import Affine, Elementwise, Network, Product, Relu, sources
from nnverify.native import lanes
from nnverify.native.arrays import Columns, Flags, Indices, Table, Vector
from nnverify.native.marks import compiled

UNUSED = -1
"""The layer of a row that no open condition depends on."""

RELU, FACTOR, PRODUCT = 0, -1, -2
"""The kinds of neuron, beside each `Function`."""

CURVE_WORK = 10  # of one evaluation of a function


class System(NamedTuple):
    inputs: int
    first_form: int
    size: int
    gamma: float  # of a backward pass
    starts: Columns  # row v holds the entries from starts[v] to starts[v + 1]
    columns: Columns
    weights: Vector
    bias: Vector
    slack: Vector  # valid on the box for which it was computed, and on any box within that
    layer: Indices  # rows of one layer do not depend on each other
    kind: Indices
    exponent: Vector  # of a power, by origin
    repeats: Flags  # whether a row has the very columns of the row before
    origin: Indices  # each variable's number in the system of the whole network


class RowErrors(NamedTuple):
    """The network's own errors, from which the slack of its system is computed."""

    weights: Vector
    bias: Vector


@compiled
def evaluate(system: System, upper: Vector, values: Table, points: int) -> int:
    """From the inputs in `values`, one point in each of the first lanes, compute every h. Returns the work."""
    work = 0
    for row in range(system.inputs, system.size):
        kind, total = system.kind[row], lanes.filled(0.0)
        is_relu = kind == RELU and row < system.first_form
        if system.layer[row] != UNUSED and (upper[row] > 0 or not is_relu):
            total = lanes.filled(system.bias[row])
            for entry in range(system.starts[row], system.starts[row + 1]):
                total = total + lanes.load(values, system.columns[entry]) * system.weights[entry]
            work += int(system.starts[row + 1] - system.starts[row])
        if kind == PRODUCT:
            total = total * lanes.load(values, row - 1)
        lanes.store(values, row, lanes.positive_part(total) if is_relu else total)
        for lane in range(points if kind > RELU and system.layer[row] != UNUSED else 0):
            values[row, lane] = value(kind, system.exponent[system.origin[row]], values[row, lane])
            work += CURVE_WORK
    return work


@compiled
def find_repeats(system: System) -> None:
    for row in range(system.inputs + 1, system.size):
        before, start, end = int(system.starts[row - 1]), int(system.starts[row]), int(system.starts[row + 1])
        same = end - start == start - before
        for offset in range(end - start if same else 0):
            same &= system.columns[before + offset] == system.columns[start + offset]
        system.repeats[row] = same


class Numbering:
    """Where the nodes of a fused network lie in its system. It must have no opaque node."""

    def __init__(self, network: Network) -> None:
        self.network, self.size = network, network.nodes[0].size
        self.variables = {0: np.arange(self.size)}  # of the nodes that rows read
        self.rows: list[tuple[int, Indices]] = []  # of the affine nodes
        for index, node in enumerate(network.nodes):
            is_last = index == len(network.nodes) - 1
            if is_last or isinstance(node, Relu | Elementwise | Product):
                operands = [index] if is_last else sources(node)
                block = self.size + np.arange(node.size * len(operands)).reshape(node.size, len(operands))
                self.rows += zip(operands, block.T, strict=True)
                self.variables[index], self.size = block[:, -1], self.size + block.size

    def bounds(self, ranges: Ranges) -> Interval:
        """Of all variables, from those of the nodes."""
        ends = np.empty((2, self.size))
        for index, own in [(0, self.variables[0]), *self.rows]:
            ends[:, own] = ranges[index]
        return Interval(*ends)

    def ranges(self, bounds: Interval) -> dict[int, Interval]:
        """Of the affine nodes."""
        return {index: bounds.part(own) for index, own in self.rows}


def system_of(numbering: Numbering, summands: int) -> tuple[System, RowErrors]:
    nodes, inputs = numbering.network.nodes, numbering.network.nodes[0].size
    rows, columns = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    weights, errors = [np.zeros(0)], [np.zeros(0)]
    bias, bias_error = np.zeros((2, numbering.size))
    for index, own in numbering.rows:
        node = nodes[index]
        assert isinstance(node, Affine)
        for term in node.terms:
            entries, error = _aligned(sparse(term.weights), None if term.error is None else sparse(term.error))
            rows.append(own[entries.rows] - inputs)
            columns.append(numbering.variables[term.source][entries.columns])
            weights.append(entries.values)
            errors.append(error)
        bias[own], bias_error[own] = node.bias, node.bias_error
    order = np.argsort(np.concatenate(rows), kind="stable")
    positions = np.concatenate(rows)[order], np.concatenate(columns)[order]
    entries = Sparse((numbering.size - inputs, numbering.size), *positions, np.concatenate(weights)[order])
    system = assemble(
        inputs, nodes[-1].size, entries, bias[inputs:], np.zeros(numbering.size - inputs, np.int64), summands
    )
    for index, own in numbering.variables.items():
        system.layer[own] = index
        if isinstance(node := nodes[index], Elementwise):
            system.kind[own], system.exponent[own] = node.function, node.exponent
        elif isinstance(node, Product):
            system.kind[own], system.kind[own - 1], system.layer[own - 1] = PRODUCT, FACTOR, index
    if (system.kind > RELU).any():  # ties are told by the slack, so it has to outweigh the error of evaluating a curve
        system = system._replace(gamma=system.gamma + 4 * ACCURACY)
    return system, RowErrors(np.concatenate(errors)[order], bias_error)


def assemble(inputs: int, forms: int, entries: Sparse, bias: Vector, layer: Indices, summands: int) -> System:
    """Of ReLUs, from its rows, for passes that start with up to `summands` of them. `tighten` computes the slack."""
    size = inputs + len(bias)
    return System(
        inputs=inputs,
        first_form=size - forms,
        size=size,
        gamma=pass_gamma(size + summands),
        starts=np.pad(entries.starts, (inputs, 0)).astype(np.uint32),
        columns=entries.columns.astype(np.uint32),
        weights=entries.values,
        bias=np.pad(bias, (inputs, 0)),
        slack=np.zeros(size),
        layer=np.pad(layer, (inputs, 0)),
        kind=np.full(size, RELU),
        exponent=np.zeros(size),
        repeats=np.zeros(size, bool),
        origin=np.arange(size),
    )


def _aligned(weights: Sparse, error: Sparse | None) -> tuple[Sparse, Vector]:
    """Both on the union of their entries: a weight that cancelled to 0 still has its error."""
    if error is None:
        return weights, np.zeros(len(weights.values))
    nothing = [Sparse(m.shape, m.rows, m.columns, np.zeros(len(m.values))) for m in (weights, error)]
    return sparse(weights + nothing[1]), sparse(nothing[0] + error).values
