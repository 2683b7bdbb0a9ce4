"""Comparisons and choices. A truth value that depends on the input is a tensor of zeros and ones."""

from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Graph, Tensor, Value
from nnverify.frontend.linear import difference, total
from nnverify.frontend.masks import through_masks
from nnverify.frontend.nonlinear import exactly, product
from nnverify.frontend.operators.folding import folding
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.piecewise import absolute, extreme
from nnverify.ir.functions import Function


def at_least(graph: Graph, a: Value, b: Value) -> Tensor:
    return exactly(graph, Function.STEP, difference(graph, a, b, exact=True))


@rule("GreaterOrEqual", "LessOrEqual", "Greater", "Less", "Equal")
@folding
def compare(call: Call) -> Value:
    graph, a, b = call.graph, call.real(0), call.real(1)
    if call.operator == "Equal":
        return _truth(total(graph, [at_least(graph, a, b), at_least(graph, b, a), -1.0], exact=True))
    weak = at_least(graph, a, b) if call.operator in ("GreaterOrEqual", "Less") else at_least(graph, b, a)
    return _truth(weak if call.operator.endswith("OrEqual") else difference(graph, 1.0, weak, exact=True))


@rule("Not", "And", "Or", "Xor")
@folding
def connect(call: Call) -> Value:
    graph, (a, *others) = call.graph, [_number(value) for value in call.inputs]
    if call.operator == "Not":
        return _truth(difference(graph, 1.0, a, exact=True))
    if call.operator == "Xor":
        return _truth(absolute(graph, difference(graph, a, others[0], exact=True)))
    return _truth(extreme(graph, a, others[0], 1.0 if call.operator == "Or" else -1.0))


@rule("Where")
@folding
def where(call: Call) -> Value:
    graph, (condition, chosen, otherwise) = call.graph, call.inputs
    if not isinstance(condition, Tensor):

        def choose(arrays: list[Constant]) -> Constant:
            return np.where(condition, arrays[0], arrays[1])

        return through_masks([chosen, otherwise], lambda values: graph.combined(values, choose), choose)
    gain = product(graph, difference(graph, call.real(1), otherwise, exact=True), _number(condition))
    return replace(total(graph, [otherwise, gain], exact=True), dtype=chosen.dtype)


def _truth(tensor: Tensor) -> Tensor:
    return replace(tensor, dtype=np.dtype(bool))


def _number(value: Value) -> Value:
    return replace(value, dtype=np.dtype(np.float32)) if isinstance(value, Tensor) else value.astype(np.float32)
