"""Elementwise functions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Graph, Tensor, Value
from nnverify.frontend.linear import difference, executed, scaled, total
from nnverify.frontend.nonlinear import ACCURACIES, applied, exactly, product
from nnverify.frontend.operators.control import by_definition
from nnverify.frontend.operators.folding import folding
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.piecewise import absolute, clipped, extreme, relu, signed_parts
from nnverify.ir.functions import Function
from nnverify.ir.matrix import sparse
from nnverify.ir.network import Affine, Elementwise


@rule("Relu")
@folding
def rectify(call: Call) -> Value:
    return relu(call.graph, call.real())


@rule("LeakyRelu", "PRelu")
def leaky_relu(call: Call) -> Value:
    slope = call.inputs[1] if call.operator == "PRelu" else np.array(call.number("alpha", 0.01))
    positive, negative = signed_parts(call.graph, call.real())
    return total(call.graph, [positive, product(call.graph, negative, slope)], exact=True)  # one of them is 0


@rule("Abs")
@folding
def magnitude(call: Call) -> Value:
    return absolute(call.graph, call.real())


@rule("Max", "Min")
@folding
def maximum(call: Call) -> Value:
    values, sign = [call.real(), *call.inputs[1:]], 1.0 if call.operator == "Max" else -1.0
    while len(values) > 1:  # a balanced tree
        values = [*values[2:], extreme(call.graph, values[0], values[1], sign)]
    return values[0]


@rule("Clip")
def clip(call: Call) -> Value:
    lower, upper = (
        np.array(call.number(name, default)) if (limit := call.optional(position)) is None else limit
        for position, name, default in ((1, "min", -np.inf), (2, "max", np.inf))
    )
    return clipped(call.graph, call.real(), lower, upper)


@rule("HardSigmoid")
def hard_sigmoid(call: Call) -> Value:
    line = total(call.graph, [scaled(call.graph, call.real(), call.number("alpha", 0.2)), call.number("beta", 0.5)])
    return clipped(call.graph, line, np.zeros(()), np.ones(()))


@rule("Sigmoid", "Tanh", "Erf", "Softplus", "Exp", "Log", "Sin", "Cos", "Floor")
@folding
def function(call: Call) -> Value:
    return applied(call.graph, Function[call.operator.upper()], call.real())


@rule("Ceil")
@folding
def ceiling(call: Call) -> Value:
    return scaled(call.graph, exactly(call.graph, Function.FLOOR, scaled(call.graph, call.real(), -1.0, 0)), -1.0, 0)


@rule("Gelu")
def gelu(call: Call) -> Value | Sequence[Value | None]:
    if call.attributes.get("approximate", b"none") != b"none":
        return by_definition(call)
    return applied(call.graph, Function.GELU, call.real())


@rule("Elu", "Selu")
def exponential_unit(call: Call) -> Value:
    """γ·(max(x, 0) + α·(exp(min(x, 0)) − 1))"""
    graph, is_selu = call.graph, call.operator == "Selu"
    alpha = call.number("alpha", 1.67326319217681884765625 if is_selu else 1)
    positive, negative = signed_parts(graph, call.real())
    below = difference(graph, exactly(graph, Function.EXP, negative), 1.0, exact=True)
    y = total(graph, [positive, below], [1.0, alpha], exact=True)
    y = executed(graph, y, 2, abs(alpha) * ACCURACIES[Function.EXP].relative)
    return scaled(graph, y, call.number("gamma", 1.05070102214813232421875)) if is_selu else y


@rule("Sign")
@folding
def sign(call: Call) -> Value:
    graph, x = call.graph, call.graph.tensor(call.real())
    if (z := _under_raised_sign(graph, x)) is None:
        return exactly(graph, Function.SIGN, x)
    step = exactly(graph, Function.STEP, z)
    in_order = replace(step, index=np.arange(graph.size_of(step)))
    return replace(step, node=total(graph, [in_order, 1.0], [2.0, -1.0], exact=True).node)


def _under_raised_sign(graph: Graph, x: Tensor) -> Tensor | None:
    """z, if x is Sign(z) + c with 0 < c < 1. Binarised networks take the sign of that, which is one step."""
    node = graph.nodes[x.node]
    if not isinstance(node, Affine) or len(node.terms) != 1 or not np.all((node.bias > 2**-10) & (node.bias <= 0.5)):
        return None
    source, weights, error = node.terms[0]
    inner = graph.nodes[source]
    if not isinstance(inner, Elementwise) or inner.function != Function.SIGN or error is not None:
        return None
    entries = sparse(weights)
    is_index_map = np.array_equal(entries.rows, np.arange(node.size)) and np.all(entries.values == 1)
    return Tensor(inner.source, np.asarray(entries.columns[x.index]), x.dtype) if is_index_map else None
