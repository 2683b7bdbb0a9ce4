"""From a `Problem` to the `Query` that engines take."""

from dataclasses import replace

import numpy as np

from nnverify.ir.compose import after, as_executed, continued_to
from nnverify.ir.functions import is_defined
from nnverify.ir.matrix import row_lengths, selection
from nnverify.ir.network import Affine, Elementwise, Input, Network, Term
from nnverify.ir.problem import Problem, hull
from nnverify.ir.query import Query
from nnverify.ir.rounding import TINY, Precision
from nnverify.native.arrays import Indices, Vector
from nnverify.passes.conditions import compile_conditions
from nnverify.passes.fuse import fuse

_FLOOR = 2.0**-800  # of a margin, for rows whose every term is 0


def prepare(problem: Problem, precision: Precision, margin: float = 0.0) -> Query:
    """The problem must have a case. `margin` is a further relative error in every weight, before and after fusion."""
    model, cases = problem.model.network, problem.cases
    conditions, forms = compile_conditions([case.formula for case in cases])
    executed = as_executed(model, precision)
    exported = continued_to(forms, executed)

    lower, upper, _, _ = hull(cases)
    is_fixed = lower == upper
    free = np.flatnonzero(~is_fixed)
    folded = after(_embedding(free, np.where(is_fixed, lower, 0.0)), exported) if is_fixed.any() else exported
    folded = _charged_early(folded) if margin else folded
    fused = fuse(_doubted(_guarded(folded), precision, margin), precision)
    return Query(cases, conditions, precision, executed, exported, _doubted(fused, precision, margin), free)


def _doubted(network: Network, precision: Precision, margin: float) -> Network:
    def doubted(node: Affine) -> Affine:
        return replace(node.executed_in(precision), roundings=1).executed_in(Precision(margin, _FLOOR, np.inf))

    return Network(tuple(doubted(n) if isinstance(n, Affine) else n for n in network.nodes)) if margin else network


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


def _guarded(network: Network) -> Network:
    """An undefined value spoils an execution even where its weight is 0, since 0·NaN is NaN.

    So every form gets a vanishing error in each value that may be undefined, and has no bounds unless that has.
    """
    *nodes, forms = network.nodes
    assert isinstance(forms, Affine)
    guards = [
        Term(index, np.zeros((forms.size, node.size)), np.full((forms.size, node.size), TINY))
        for index, node in enumerate(nodes)
        if isinstance(node, Elementwise) and not is_defined(node.function, node.exponent, -1.0, 1.0)
    ]
    return Network((*nodes, replace(forms, terms=(*forms.terms, *guards))))


def _embedding(positions: Indices, rest: Vector) -> Network:
    """Puts its inputs at the given positions of a vector."""
    node = Affine.exact([Term(0, selection(positions, len(rest)).T)], rest)
    return Network((Input(len(positions)), node))
