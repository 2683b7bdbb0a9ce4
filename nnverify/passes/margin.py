"""Widens a network's errors, so that its bounds leave a certificate's checker room for its own rounding."""

from dataclasses import replace

import numpy as np

from nnverify.ir.matrix import row_lengths
from nnverify.ir.network import Affine, Network
from nnverify.ir.rounding import Precision
from nnverify.passes.fuse import fuse

_FLOOR = 2.0**-800  # of a margin, for rows whose every term is 0


def fuse_with_margin(network: Network, precision: Precision, margin: float) -> Network:
    """`margin` is a further relative error in every weight, before and after fusion."""
    return _doubted(fuse(_doubted(_charged_early(network), precision, margin), precision), precision, margin)


def _doubted(network: Network, precision: Precision, margin: float) -> Network:
    def doubted(node: Affine) -> Affine:
        return replace(node.executed_in(precision), roundings=1).executed_in(Precision(margin, _FLOOR, np.inf))

    return Network(tuple(doubted(n) if isinstance(n, Affine) else n for n in network.nodes))


def _charged_early(network: Network) -> Network:
    """Each sum also takes the roundings of the affine nodes that follow it.

    Fusion sees terms cancel, as in x − relu(x) + relu(x), and charges later roundings only to what is left. A
    proof's checker goes node by node, and charges them to the terms.
    """
    nodes, later = list(network.nodes), [0] * len(network.nodes)
    for index, node in reversed(network.steps):
        if isinstance(node, Affine):
            for term in node.terms:
                later[term.source] = max(later[term.source], node.roundings + later[index])
            if np.any(sum(row_lengths(term.weights) for term in node.terms) > 1):
                nodes[index] = replace(node, roundings=node.roundings + later[index])
    return Network(tuple(nodes))
