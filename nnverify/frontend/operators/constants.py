"""Operators that make constants: weights, and the shape arithmetic that exporters leave behind."""

from dataclasses import replace

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from nnverify.frontend.graph import Constant, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators.table import Call, rule

FLOAT_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_LITERAL_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8", "value": None}


def _constants(call: Call) -> list[Constant]:
    return [np.asarray(call.constant(position)) for position in range(len(call.inputs))]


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


@rule("Equal")
def equal(call: Call) -> Value:
    left, right = _constants(call)
    return np.asarray(left == right)


@rule("Where")
def where(call: Call) -> Value:
    condition, chosen, otherwise = _constants(call)
    return np.where(condition, chosen, otherwise)


@rule("Cast")
def cast(call: Call) -> Value:
    value, dtype = call.inputs[0], tensor_dtype_to_np_dtype(call.attributes["to"])
    if not isinstance(value, Tensor):
        return value.astype(dtype)
    if dtype not in FLOAT_TYPES:
        raise UnsupportedError(f"a cast of computed values to {dtype} is not supported")
    if dtype.itemsize >= value.dtype.itemsize:
        return replace(value, dtype=dtype)
    return call.graph.affine([call.graph.term(value, value.shape)], np.zeros(value.shape), 1, dtype)
