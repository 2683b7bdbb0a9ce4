"""Arithmetic and matrix products."""

import math
import string
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, Tensor, UnsupportedError, Value, moved
from nnverify.frontend.linear import divided, scaled, total
from nnverify.frontend.masks import through_masks
from nnverify.frontend.nonlinear import applied, matrix_product, power, product, quotient
from nnverify.frontend.operators.folding import folding
from nnverify.frontend.operators.table import Call, rule
from nnverify.ir.functions import Function

_LOG_ERROR = 2.0**-40  # of our own logarithm, relatively


@rule("Neg")
@folding
def negate(call: Call) -> Value:
    return scaled(call.graph, call.real(), -1.0, 0)


@rule("Add")
@folding
def add(call: Call) -> Value:
    call.real()
    return through_masks(call.inputs, partial(total, call.graph), lambda masks: masks[0] | masks[1])


@rule("Sub", "Sum")
@folding
def signed_sum(call: Call) -> Value:
    call.real()
    return total(call.graph, call.inputs, [1.0, -1.0] if call.operator == "Sub" else None)


@rule("Mean")
def average(call: Call) -> Value:
    call.real()
    return divided(call.graph, total(call.graph, call.inputs), Factor(np.array(len(call.inputs))))


@rule("Mul")
@folding
def multiply(call: Call) -> Value:
    return product(call.graph, call.real(0), call.real(1))


@rule("Div")
@folding
def divide(call: Call) -> Value:
    return quotient(call.graph, call.real(0), call.real(1))


@rule("Pow", limits="a constant exponent, or a positive constant base")
def raise_to_power(call: Call) -> Value:
    base, exponent = call.inputs
    if isinstance(exponent, Tensor) and not isinstance(base, Tensor) and np.all((base > 0) & np.isfinite(base)):
        logarithm = np.log(np.asarray(call.real(0), float))
        scaled_exponent = scaled(call.graph, call.real(1), Factor(logarithm, _LOG_ERROR * np.abs(logarithm)), 0)
        return applied(call.graph, Function.EXP, replace(scaled_exponent, dtype=base.dtype))
    graph, exponents = call.graph, np.asarray(call.constant(1), float)
    shape = np.broadcast_shapes(call.inputs[0].shape, exponents.shape)
    x, exponents = moved(call.real(), lambda x: np.broadcast_to(x, shape)), np.broadcast_to(exponents, shape)
    if not (exponents.size and np.isfinite(exponents).all()):
        raise UnsupportedError("its exponent is not finite")
    if not np.ptp(exponents):
        return power(graph, x, float(exponents.flat[0]))
    groups, index = {float(e): exponents == e for e in np.unique(exponents)}, np.zeros(shape, np.int64)
    parts = graph.joined([power(graph, _part(x, where), exponent) for exponent, where in groups.items()])
    for part, where in zip(parts, groups.values(), strict=True):
        index[where] = part.index
    return Tensor(parts[0].node, index, x.dtype)


def _part(x: Value, where: Constant) -> Value:
    return moved(x, lambda array: array[where])


@rule("Sqrt", "Reciprocal")
@folding
def fixed_power(call: Call) -> Value:
    return power(call.graph, call.real(), 0.5 if call.operator == "Sqrt" else -1.0)


@rule("DequantizeLinear", limits="constant integers, not in blocks")
def dequantize(call: Call) -> Value:
    levels, scale, zero = np.asarray(call.constant(0)), call.real(1), call.constant(2)
    if call.attributes.get("block_size") or call.attributes.get("output_dtype") or levels.dtype.kind not in "iu":
        raise UnsupportedError("its weights are not plain integers")
    along = [1] * (levels.ndim - 1 - call.attributes.get("axis", 1) % max(levels.ndim, 1))

    def aligned(array: Constant) -> Constant:
        return array.reshape((-1, *along) if array.size > 1 else ())

    steps = levels.astype(float) - (0 if zero is None else aligned(zero))
    return scaled(call.graph, moved(scale, aligned), Factor(np.asarray(steps)), 2)


@rule("MatMul")
def matmul(call: Call) -> Value:
    call.require_finite_weights()
    return matrix_product(call.graph, call.real(0), call.real(1))


@rule("Gemm")
def gemm(call: Call) -> Value:
    call.require_finite_weights()
    graph, a, b, addend = call.graph, call.real(0), call.real(1), call.inputs[2:]
    alpha, beta = call.number("alpha", 1), call.number("beta", 1)
    a = moved(a, np.matrix_transpose) if call.attributes.get("transA") else a
    b = moved(b, np.matrix_transpose) if call.attributes.get("transB") else b
    result = matrix_product(graph, a, b)
    if alpha != 1:
        result = scaled(graph, result, alpha)
    if beta != 1:
        addend = [scaled(graph, c, beta) for c in addend]
    return total(graph, [result, *addend]) if addend else result


@rule("Einsum")
def einsum(call: Call) -> Value:
    """Each operand becomes a view with an axis for every letter, and then they are contracted in turn."""
    call.real()
    subscripts, kept = _subscripts(call)
    letters = kept + "".join(sorted(set("".join(subscripts)) - set(kept)))
    views = [moved(x, _spread(own, letters)) for x, own in zip(call.inputs, subscripts, strict=True)]

    def contract(left: Value, position: int) -> Value:
        needed = kept + "".join(subscripts[position + 1 :])
        return _contracted(call.graph, left, views[position], [letter not in needed for letter in letters])

    if len(views) == 1 and letters != kept:
        views.append(np.ones([1] * len(letters), views[0].dtype))
    return moved(reduce(contract, range(1, len(views)), views[0]), lambda x: x.reshape(x.shape[: len(kept)]))


def _subscripts(call: Call) -> tuple[list[str], str]:
    """Of the operands and of the result, with letters in place of an ellipsis."""
    operands, arrow, kept = call.attributes["equation"].decode().replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in operands)
    terms = operands.split(",")
    ranks = [len(x.shape) - len(term.replace("...", "")) for x, term in zip(call.inputs, terms, strict=True)]
    if not arrow:
        kept = "..." + "".join(
            sorted(letter for letter in operands if letter.isalpha() and operands.count(letter) == 1)
        )
    hidden = spare[: max(ranks)]
    named = [term.replace("...", hidden[len(hidden) - rank :]) for term, rank in zip(terms, ranks, strict=True)]
    return named, kept.replace("...", hidden)


def _spread(own: str, letters: str) -> Callable[[Constant], Constant]:
    present = "".join(letter for letter in letters if letter in own)
    absent = tuple(axis for axis, letter in enumerate(letters) if letter not in own)
    return lambda array: np.expand_dims(np.einsum(f"{own}->{present}", array), absent)


def _contracted(graph: Graph, left: Value, right: Value, is_summed: list[bool]) -> Value:
    """A product of a row and a column for each element of the result, in which the summed axes have length 1."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    axes = [axis for axis, flag in enumerate(is_summed) if flag]
    depth = math.prod(shape[axis] for axis in axes)

    def lined_up(array: Constant) -> Constant:
        lengths = list(zip(array.shape, shape, is_summed, strict=True))
        full = np.broadcast_to(array, [common if flag else own for own, common, flag in lengths])
        rest = [1 if flag else own for own, _, flag in lengths]
        return np.moveaxis(full, axes, range(-len(axes), 0)).reshape(*rest, 1, depth)

    row, column = moved(left, lined_up), moved(right, lambda array: lined_up(array).swapaxes(-1, -2))
    return moved(matrix_product(graph, row, column), lambda array: array[..., 0, 0])
