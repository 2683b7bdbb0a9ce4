"""Networks made of networks."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnverify.ir.formula import Form
from nnverify.ir.matrix import Matrix, Sparse, compact, selection
from nnverify.ir.network import Affine, Input, Network, Node, Term, rewired
from nnverify.ir.rounding import REAL, TINY, UNIT, Precision
from nnverify.native.arrays import Indices


def graft(nodes: list[Node], network: Network, source: int) -> int:
    """Append the network, reading node `source` as its input. Gives the index of its output."""
    shifted = {index: index + len(nodes) - 1 for index in range(len(network.nodes))} | {0: source}
    nodes += [rewired(node, shifted) for node in network.nodes[1:]]
    return shifted[len(network.nodes) - 1]


def after(first: Network, second: Network) -> Network:
    nodes = list(first.nodes)
    graft(nodes, second, len(nodes) - 1)
    return Network(tuple(nodes))


def picking(columns: Indices, size: int) -> Network:
    """x ↦ x[columns]."""
    return Network((Input(size), Affine.exact([Term(0, selection(columns, size))], np.zeros(len(columns)))))


def as_executed(network: Network, precision: Precision) -> Network:
    """A float32 execution starts by rounding its input, while the property speaks of the input as given."""
    size = network.nodes[0].size
    rounding = Affine.exact([Term(0, selection(np.arange(size), size))], np.zeros(size), 1)
    return network if precision == REAL else after(Network((Input(size), rounding)), network)


def continued_to(forms: Sequence[Form], network: Network) -> Network:
    """Bounding a difference of outputs as one row lets what they share cancel."""
    terms = form_terms(forms, network.nodes, {"X": 0, "Y": len(network.nodes) - 1})
    nodes = [*network.nodes, Affine.exact(terms, np.zeros(len(forms)))]
    return Network.ending_at(nodes, len(nodes) - 1)


def form_terms(forms: Sequence[Form], nodes: Sequence[Node], sources: Mapping[str, int]) -> list[Term]:
    """With a row for each form. `sources` gives the node that holds each kind of variable."""
    terms = []
    for kind, source in sources.items():
        shape = len(forms), nodes[source].size
        entries = [(row, i, weight) for row, form in enumerate(forms) for (k, i), weight in form if k == kind]
        if entries:
            rows, columns, exact = zip(*entries, strict=True)
            weights = np.array(exact, np.float64)
            error = (2 * UNIT * np.abs(weights) + TINY) * [float(weight) != weight for weight in exact]
            matrices: list[Matrix] = [
                compact(Sparse(shape, np.array(rows), np.array(columns), values)) for values in (weights, error)
            ]
            terms.append(Term(source, matrices[0], matrices[1] if error.any() else None))
    return terms
