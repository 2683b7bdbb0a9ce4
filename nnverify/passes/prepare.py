"""From a `Problem` to the `Query` that engines take."""

from dataclasses import replace

import numpy as np

from nnverify.ir.compose import after, form_terms
from nnverify.ir.formula import Form
from nnverify.ir.functions import is_defined
from nnverify.ir.matrix import selection
from nnverify.ir.network import Affine, Elementwise, Input, Network, Term
from nnverify.ir.problem import Problem, hull
from nnverify.ir.query import Query
from nnverify.ir.rounding import REAL, TINY, Precision
from nnverify.native.arrays import Indices, Vector
from nnverify.passes.conditions import compile_conditions
from nnverify.passes.fuse import fuse


def prepare(problem: Problem, precision: Precision) -> Query:
    """The problem must have a case."""
    model, cases = problem.model.network, problem.cases
    conditions, forms = compile_conditions([case.formula for case in cases])
    size = model.nodes[0].size
    # A float32 execution starts by rounding its input, while the property speaks of the input as given.
    executed = model if precision == REAL else after(_embedding(np.arange(size), np.zeros(size), 1), model)
    exported = _continued_to(forms, executed)

    lower, upper, _, _ = hull(cases)
    is_fixed = lower == upper
    free = np.flatnonzero(~is_fixed)
    folded = after(_embedding(free, np.where(is_fixed, lower, 0.0), 0), exported) if is_fixed.any() else exported
    return Query(cases, conditions, precision, executed, exported, fuse(_guarded(folded), precision), free)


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


def _embedding(positions: Indices, rest: Vector, roundings: int) -> Network:
    """Puts its inputs at the given positions of a vector."""
    node = Affine.exact([Term(0, selection(positions, len(rest)).T)], rest, roundings)
    return Network((Input(len(positions)), node))


def _continued_to(forms: list[Form], network: Network) -> Network:
    """Bounding a difference of outputs as one row lets what they share cancel."""
    terms = form_terms(forms, network.nodes, {"X": 0, "Y": len(network.nodes) - 1})
    nodes = [*network.nodes, Affine.exact(terms, np.zeros(len(forms)))]
    return Network.ending_at(nodes, len(nodes) - 1)
