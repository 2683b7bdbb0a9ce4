"""Operators on constants whose results are exact, and so the same in any arithmetic: above all, those on shapes."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

import numpy as np

from nnverify.frontend.graph import Constant, Tensor, Value, within_limit
from nnverify.frontend.operators.table import Call, Rule


def _divide(a: Constant, b: Constant) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers go towards zero


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Sqrt": np.sqrt,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Relu": lambda x: np.maximum(x, 0),
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Where": np.where,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "And": np.logical_and,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}

# Whether y is the exact result. These run in float64, where a product of two float32 values is exact.
_IS_EXACT: dict[str, Callable[..., Any]] = {
    "Add": lambda y, a, b: (y - a == b) & (y - b == a),
    "Sub": lambda y, a, b: (a - y == b) & (y + b == a),
    "Mul": lambda y, a, b: y == a * b,
    "Div": lambda y, a, b: y * b == a,
    "Sqrt": lambda y, a: y * y == a,
}


def folding(general: Rule) -> Rule:
    @wraps(general)
    def folded(call: Call) -> Value | Sequence[Value | None]:
        result = _exact_result(call)
        return general(call) if result is None else result

    return folded


def _exact_result(call: Call) -> Constant | None:
    operands = [value for value in call.inputs if not isinstance(value, Tensor)]
    if len(operands) < len(call.inputs) or call.operator not in _OPERATIONS:
        return None
    within_limit(np.broadcast_shapes(*(operand.shape for operand in operands)))
    with np.errstate(all="ignore"):
        result = np.asarray(_OPERATIONS[call.operator](*operands))
        if result.dtype.kind != "f" or call.operator not in _IS_EXACT:
            return result
        is_exact = _IS_EXACT[call.operator](*(array.astype(np.float64) for array in (result, *operands)))
        is_exact |= np.isinf(result) & reduce(np.logical_or, map(np.isinf, operands))  # masks add up
    return result if result.itemsize <= 4 and np.all(is_exact) else None
