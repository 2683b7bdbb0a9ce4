"""Operators that make constants: weights, and the shape arithmetic that exporters leave behind."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from nnverify.frontend.graph import FLOAT_TYPES, Graph, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.linear import executed, total
from nnverify.frontend.operators.logic import at_least
from nnverify.frontend.operators.table import Call, rule

_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8", "value": None}


@rule("Constant")
def constant(call: Call) -> Value:
    ((name, value),) = call.attributes.items()
    if name not in _LITERAL_TYPES:
        raise UnsupportedError(f"a constant given as {name} is not supported")
    return np.asarray(value, _LITERAL_TYPES[name])


@rule("ConstantOfShape")
def constant_of_shape(call: Call) -> Value:
    value = call.attributes.get("value", np.zeros(1, np.float32))
    return np.broadcast_to(value.reshape(()), within_limit(call.integers("shape", 0)))


@rule("Shape")
def shape(call: Call) -> Value:
    return np.array(call.inputs[0].shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


@rule("Size")
def size(call: Call) -> Value:
    return np.array(math.prod(call.inputs[0].shape), np.int64)


@rule("Range", limits="constant inputs")
def count(call: Call) -> Value:
    start, limit, step = (np.asarray(call.constant(position)).item() for position in range(3))
    if call.inputs[0].dtype.kind != "i":
        raise UnsupportedError("its steps may round")
    within_limit([len(range(start, limit, step))])
    return np.arange(start, limit, step, dtype=call.inputs[0].dtype)


@rule("Cast", limits="a constant input, or a floating or Boolean result")
def cast(call: Call) -> Value:
    return converted(call.graph, call.inputs[0], tensor_dtype_to_np_dtype(call.attributes["to"]))


def converted(graph: Graph, value: Value, dtype: np.dtype[Any]) -> Value:
    if value.dtype == dtype:
        return value
    if not isinstance(value, Tensor) and value.dtype.kind in "biuf" and (dtype.kind in "biu" or dtype in FLOAT_TYPES):
        return value.astype(dtype)
    if isinstance(value, Tensor) and value.dtype in FLOAT_TYPES and dtype.kind == "b":
        zero = np.zeros((), value.dtype)
        signs = at_least(graph, value, zero), at_least(graph, zero, value)
        return replace(total(graph, [2.0, *signs], [1.0, -1.0, -1.0], exact=True), dtype=dtype)
    if not isinstance(value, Tensor) or dtype not in FLOAT_TYPES:
        raise UnsupportedError(f"it casts {value.dtype} to {dtype}")
    is_exact = (value.dtype in FLOAT_TYPES and dtype.itemsize >= value.dtype.itemsize) or value.dtype == bool
    value = replace(value, dtype=dtype)  # it rounds in the new type
    return value if is_exact else executed(graph, value, 1)
