"""Operators that stand for other nodes: branches, loops, and those that ONNX defines by a function."""

from collections.abc import Sequence

import numpy as np
import onnx

from nnverify.frontend.graph import Graph, Tensor, UnsupportedError, Value
from nnverify.frontend.operators.table import Call, rule

_MOST_TRIPS = 4096


@rule("HardSwish", "Celu", "Mish", "Softsign", "Swish", "ThresholdedRelu", "Shrink", "CastLike", "CenterCropPad")
@rule("RMSNormalization", "MeanVarianceNormalization", "Attention", "RotaryEmbedding")
def by_definition(call: Call) -> Sequence[Value | None]:
    try:
        schema = onnx.defs.get_schema(call.operator, call.opset)
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"the operator is not part of opset {call.opset}") from None
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = sorted([*fixed, *dependent])
    if not versions:
        raise UnsupportedError(f"ONNX has no definition of it in opset {call.opset}")
    version = max((version for version in versions if version <= call.opset), default=versions[0])
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        node = onnx.NodeProto(op_type=call.operator, input=call.node.input, output=call.node.output)
        node.attribute.extend(call.node.attribute)
        types = [_type_of(value).SerializeToString() for value in call.slots]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)  # type: ignore[attr-defined]
    function = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return call.inline(function, call.slots)


@rule("If", limits="a constant condition")
def branch(call: Call) -> Sequence[Value | None]:
    return call.inline(call.attributes["then_branch" if call.constant(0) else "else_branch"], [])


@rule("Loop", limits="a constant number of trips")
def loop(call: Call) -> Sequence[Value | None]:
    trips, condition, state = call.constant(0), call.constant(1), call.slots[2:]
    goes_on: Value = np.array(True) if condition is None else condition
    history: list[list[Value]] = []
    while goes_on and (trips is None or len(history) < trips):
        answer, *results = call.inline(call.attributes["body"], [np.array(len(history)), goes_on, *state])
        if isinstance(answer, Tensor) or len(history) == _MOST_TRIPS:
            raise UnsupportedError(f"it is not sure to end within {_MOST_TRIPS} trips")
        goes_on, state = answer, [*results[: len(state)]]
        history.append(results[len(state) :])
    return [*state, *(stacked(call.graph, values) for values in zip(*history, strict=True))]


def stacked(graph: Graph, values: Sequence[Value], axis: int = 0) -> Value:
    return graph.combined(values, lambda arrays: np.stack(arrays, axis))


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
