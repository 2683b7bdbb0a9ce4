"""A ReLU network as one triangular system, for compiled code.

Variables are numbered: the inputs, then the neurons in topological order, then the forms. Row v says
z_v = Σ weight·h_column + bias, up to its slack, where h is max(z, 0) for a neuron and the input itself.
"""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.relaxation import pass_gamma
from nnverify.ir.matrix import Sparse, sparse
from nnverify.ir.network import Affine, Network, Relu
from nnverify.native import lanes
from nnverify.native.arrays import Columns, Flags, Indices, Table, Vector
from nnverify.native.marks import compiled

UNUSED = -1
"""The layer of a row that no open condition depends on."""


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
    repeats: Flags  # whether a row has the very columns of the row before
    origin: Indices  # each variable's number in the system of the whole network


class RowErrors(NamedTuple):
    """The network's own errors, from which the slack of its system is computed."""

    weights: Vector
    bias: Vector


@compiled
def evaluate(system: System, upper: Vector, values: Table) -> int:
    """From the inputs in `values`, one point a lane, compute all the other variables. Returns the work."""
    work = 0
    for row in range(system.inputs, system.size):
        total = lanes.filled(0.0)
        if row >= system.first_form or (upper[row] > 0 and system.layer[row] != UNUSED):
            total = lanes.filled(system.bias[row])
            for entry in range(system.starts[row], system.starts[row + 1]):
                total = total + lanes.load(values, system.columns[entry]) * system.weights[entry]
            work += int(system.starts[row + 1] - system.starts[row])
        lanes.store(values, row, lanes.positive_part(total) if row < system.first_form else total)
    return work


@compiled
def find_repeats(system: System) -> None:
    for row in range(system.inputs + 1, system.size):
        before, start, end = int(system.starts[row - 1]), int(system.starts[row]), int(system.starts[row + 1])
        same = end - start == start - before
        for offset in range(end - start if same else 0):
            same &= system.columns[before + offset] == system.columns[start + offset]
        system.repeats[row] = same


def system_of(network: Network, summands: int) -> tuple[System, RowErrors]:
    """Of a fused network."""
    inputs, size = network.nodes[0].size, 0
    offsets = {0: 0}
    rows, columns = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    weights, errors = [np.zeros(0)], [np.zeros(0)]
    bias, bias_error, layer = [], [np.zeros(inputs)], []
    for index, node in enumerate(network.nodes):
        if isinstance(node, Relu):
            offsets[index] = offsets[node.source]
        elif isinstance(node, Affine):
            for term in node.terms:
                value, error = _aligned(sparse(term.weights), None if term.error is None else sparse(term.error))
                rows.append(value.rows + size)
                columns.append(value.columns + offsets[term.source])
                weights.append(value.values)
                errors.append(error)
            bias.append(node.bias)
            bias_error.append(node.bias_error)
            layer.append(np.full(node.size, index))
            offsets[index], size = inputs + size, size + node.size
    order = np.argsort(np.concatenate(rows), kind="stable")
    positions = np.concatenate(rows)[order], np.concatenate(columns)[order]
    entries = Sparse((size, inputs + size), *positions, np.concatenate(weights)[order])
    system = assemble(inputs, network.nodes[-1].size, entries, np.concatenate(bias), np.concatenate(layer), summands)
    return system, RowErrors(np.concatenate(errors)[order], np.concatenate(bias_error))


def assemble(inputs: int, forms: int, entries: Sparse, bias: Vector, layer: Indices, summands: int) -> System:
    """From its rows, for passes that start with up to `summands` of them. `tighten` computes the slack."""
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
        repeats=np.zeros(size, bool),
        origin=np.arange(size),
    )


def _aligned(weights: Sparse, error: Sparse | None) -> tuple[Sparse, Vector]:
    """Both on the union of their entries: a weight that cancelled to 0 still has its error."""
    if error is None:
        return weights, np.zeros(len(weights.values))
    nothing = [Sparse(m.shape, m.rows, m.columns, np.zeros(len(m.values))) for m in (weights, error)]
    return sparse(weights + nothing[1]), sparse(nothing[0] + error).values
