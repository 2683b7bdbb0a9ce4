"""ONNX to `Model`. The walk knows no operator: each has its rule in `operators`."""

import os
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from nnverify.frontend.files import read_file
from nnverify.frontend.graph import Graph, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators import RULES, Call
from nnverify.frontend.operators.constants import FLOAT_TYPES
from nnverify.ir.errors import InputError
from nnverify.ir.network import Port
from nnverify.ir.problem import Model

# What NumPy and onnx raise on shapes, attributes and tensors that make no sense.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, OverflowError)
_STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7  # before it, broadcasting had other rules


def read_model(path: str) -> Model:
    content = read_file(path)
    model = _decode(path, content)
    if empty := [d for port in model.graph.input for d in port.type.tensor_type.shape.dim[:1] if _is_zero(d)]:
        for dimension in empty:  # some exporters write a free batch size as 0, which onnxruntime takes literally
            dimension.dim_param = "batch"
        content = model.SerializeToString()
    proto = model.graph
    opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), 0)
    values: dict[str, Value] = {}
    place = ""
    try:
        for weights in proto.initializer:
            place = f"tensor '{weights.name}'"
            values[weights.name] = numpy_helper.to_array(weights)
        inputs = []
        for port in proto.input:
            place = f"input '{port.name}'"
            if port.name not in values:
                inputs.append(_input_port(port))
        if not inputs:
            raise InputError(path, "the model has no input")
        graph, start = Graph(sum(port.size for port in inputs)), 0
        for name, shape, dtype in inputs:
            values[name] = Tensor(0, start + np.arange(np.prod(shape, dtype=int)).reshape(shape), np.dtype(dtype))
            start += np.prod(shape, dtype=int)
        for node in _needed_nodes(proto):
            place = f"node '{node.name or node.output[0]}' ({node.op_type})"
            values.update(_apply(graph, node, values, opset))
        place = "the outputs"
        results = [_look_up(values, port.name) for port in proto.output]
        outputs = [Port(port.name, y.shape, y.dtype.name) for port, y in zip(proto.output, results, strict=True)]
        return Model(path, content, graph.network(results), tuple(inputs), tuple(outputs))
    except UnsupportedError as error:
        raise InputError(path, str(error), place) from None
    except _MALFORMED as error:
        raise InputError(path, f"it is malformed ({error})", place) from None


def _decode(path: str, content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    opsets = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not model.graph.output or not model.opset_import:
        if b"(declare-" in content:
            raise InputError(path, "is a VNN-LIB property, not an ONNX model; give the model first")
        raise InputError(path, "is not an ONNX model, or is truncated")
    if opsets and opsets[0] < _OLDEST_OPSET:
        raise InputError(path, f"uses opset {opsets[0]}; the oldest supported is {_OLDEST_OPSET}")
    try:
        external_data_helper.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(path, f"its external data cannot be read ({error})") from None
    return model


def _is_zero(dimension: onnx.TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value == 0


def _input_port(port: onnx.ValueInfoProto) -> Port:
    tensor = port.type.tensor_type
    if not tensor.HasField("shape") or not tensor.elem_type:
        raise UnsupportedError("it is not a tensor of known type and shape")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype not in FLOAT_TYPES:
        raise UnsupportedError(f"its type is {dtype}; float32 and float64 are supported")
    # A dimension that is symbolic, unset, 0 or -1 is a batch of one.
    return Port(port.name, within_limit([max(dim.dim_value, 1) for dim in tensor.shape.dim]), dtype.name)


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that the outputs depend on, each after the nodes that it reads."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    order: dict[int, None] = {}
    entered: set[int] = set()
    pending = [makers[port.name] for port in graph.output if port.name in makers]
    while pending:
        index = pending[-1]
        if index in entered:
            order[pending.pop()] = None
        else:
            entered.add(index)
            reads = [makers[name] for name in reversed(graph.node[index].input) if name in makers]
            pending += [maker for maker in reads if maker not in entered]
    return [graph.node[index] for index in order]


def _apply(graph: Graph, node: onnx.NodeProto, values: dict[str, Value], opset: int) -> dict[str, Value]:
    if node.domain not in _STANDARD_DOMAINS or node.op_type not in RULES:
        raise UnsupportedError(f"the operator {node.domain}{'.' * bool(node.domain)}{node.op_type} is not supported")
    slots = [_look_up(values, name) if name else None for name in node.input]
    attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
    inputs = [value for value in slots if value is not None]
    graph.scope = node.output[0]
    results = RULES[node.op_type](Call(graph, node.op_type, inputs, slots, attributes, list(node.output), opset))
    return dict(zip(node.output, results if isinstance(results, list) else [results], strict=False))


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _look_up(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise UnsupportedError(f"the tensor '{name}' is not defined")
    return values[name]
