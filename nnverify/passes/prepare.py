"""From a `Problem` to the `Query` that engines take."""

from dataclasses import replace

import numpy as np

from nnverify.ir.compose import after, as_executed, continued_to
from nnverify.ir.functions import is_defined
from nnverify.ir.matrix import selection
from nnverify.ir.network import Affine, Elementwise, Input, Network, Term
from nnverify.ir.problem import Problem, hull
from nnverify.ir.query import Query
from nnverify.ir.rounding import TINY, Precision
from nnverify.native.arrays import Indices, Vector
from nnverify.passes.conditions import compile_conditions
from nnverify.passes.fuse import fuse
from nnverify.passes.margin import fuse_with_margin


def prepare(problem: Problem, precision: Precision, margin: float = 0.0) -> Query:
    """The problem must have a case. A `margin` is for a certificate, and so for a piecewise-linear network."""
    model, cases = problem.model.network, problem.cases
    conditions, forms = compile_conditions([case.formula for case in cases])
    executed = as_executed(model, precision)
    exported = continued_to(forms, executed)

    lower, upper, _, _ = hull(cases)
    is_fixed = lower == upper
    free = np.flatnonzero(~is_fixed)
    folded = after(_embedding(free, np.where(is_fixed, lower, 0.0)), exported) if is_fixed.any() else exported
    fused = fuse_with_margin(folded, precision, margin) if margin else fuse(_guarded(folded), precision)
    return Query(cases, conditions, precision, executed, exported, fused, free)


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
