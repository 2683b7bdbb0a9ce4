"""An ONNX file to a `Model`."""

from collections.abc import Sequence

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from nnverify.frontend.external_data import load_external_data
from nnverify.frontend.files import read_file
from nnverify.frontend.graph import FLOAT_TYPES, Graph, RefusedError, Tensor, Value, within_limit
from nnverify.frontend.session import Session, as_array, port_slices
from nnverify.frontend.topology import STANDARD_DOMAINS, needed_nodes
from nnverify.frontend.walk import Hidden, Walk, blaming, standard_opset
from nnverify.ir.errors import InputError
from nnverify.ir.network import Opaque, Port
from nnverify.ir.problem import Model
from nnverify.ir.rounding import FLOAT16, FLOAT32
from nnverify.native.arrays import Vector

OLDEST_OPSET = 7  # before it, broadcasting had other rules


def read_model(path: str) -> Model:
    return _translate(path, read_file(path), None)


def read_as_declared(path: str, shapes: Sequence[tuple[int, ...]], hidden: Sequence[str], outputs: int) -> Model:
    """For a VNN-LIB 2.0 query: free dimensions take the declared sizes, and hidden nodes come before the outputs."""
    graph = (proto := _decode(path, read_file(path))).graph
    weights = {tensor.name for tensor in graph.initializer}
    ports = [port for port in graph.input if port.name not in weights or len(shapes) == len(graph.input)]
    for port, shape in zip(ports, shapes, strict=False):
        if len(dimensions := port.type.tensor_type.shape.dim) == len(shape):
            for dimension, length in zip(dimensions, shape, strict=True):
                dimension.dim_value = dimension.dim_value if dimension.dim_value > 0 else length
    for index in reversed(range(len(graph.initializer))):  # a weight that is declared is an input
        if any(port.name == graph.initializer[index].name for port in ports):
            del graph.initializer[index]
    names = [port.name for port in graph.output]
    if outputs != len(names):
        names = [port.name for port in _translate(path, proto.SerializeToString(), None).outputs]
    for name in hidden:
        if not any(name in node.output for node in graph.node):
            raise InputError(path, f"no node has an output named '{name}', which the property declares as hidden")
        if not any(port.name == name for port in graph.output):
            graph.output.add(name=name)
    return _translate(path, proto.SerializeToString(), None, [*hidden, *names])


def specialised(model: Model, fixed: Vector) -> Model:
    """Read again for inputs that are fixed, where `fixed` is not NaN: an obstacle that reads only those goes away."""
    return _translate(model.path, model.content, fixed, [port.name for port in model.outputs])


def _translate(path: str, content: bytes, fixed: Vector | None, kept: Sequence[str] = ()) -> Model:
    proto = _decode(path, content)
    if empty := [d for port in proto.graph.input for d in port.type.tensor_type.shape.dim[:1] if _is_zero(d)]:
        for dimension in empty:  # some exporters write a free batch size as 0, which onnxruntime takes literally
            dimension.dim_param = "batch"
        content = proto.SerializeToString()
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = tuple(_input_port(path, port) for port in proto.graph.input if port.name not in weights)
    if not inputs:
        raise InputError(path, "the model has no input")
    with blaming(path, "the inputs"):
        fixed = np.full(within_limit([sum(port.size for port in inputs)]), np.nan) if fixed is None else fixed
    walk = Walk(path, proto, inputs, fixed)
    graph, results = walk.graph, dict(zip([port.name for port in proto.graph.output], walk.outputs(), strict=True))
    names = kept or _output_names(proto.graph, results)
    hidden = {name: result for name in names if isinstance(result := results[name], Hidden)}
    whole = Hidden.joining(list(hidden.values()))
    with blaming(path, "the outputs"):
        views: dict[str, Value] = {name: y for name in names if not isinstance(y := results[name], Hidden)}
        if hidden:
            walk.refuse_randomness()
            session = Session(path, content, inputs, list(hidden), optimised=True)
            views |= _opaque_outputs(graph, session, whole, np.nan_to_num(fixed))
        ys = [graph.tensor(views[name]) for name in names]
        network, logits = graph.network(ys), [graph.before_squashing(y) for y in ys]
        nodes = needed_nodes(proto.graph.node, names)
        return Model(
            path,
            content,
            network,
            inputs,
            outputs=tuple(Port(name, y.shape, y.dtype.name) for name, y in zip(names, ys, strict=True)),
            operators=tuple(node.op_type for node in nodes),
            rectified=tuple(n.output[0] for n in nodes if n.op_type == "Relu" and n.domain in STANDARD_DOMAINS),
            endings=tuple(graph.ending(y) for y in ys),
            unsquashed=network if logits == ys else graph.network(logits),
            precision=FLOAT16 if graph.has_halves or any(p.dtype == "float16" for p in inputs) else FLOAT32,
            obstacles=whole.obstacles,
            evaluated=tuple(walk.evaluated),
        )


def _decode(path: str, content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        if b"(declare-" in content:
            raise InputError(path, "is a VNN-LIB property, not an ONNX model; give the model first")
        raise InputError(path, "is not an ONNX model, or is truncated")
    if (opset := standard_opset(model, OLDEST_OPSET)) < OLDEST_OPSET:
        raise InputError(path, f"uses opset {opset}; the oldest supported is {OLDEST_OPSET}")
    load_external_data(path, model)
    return model


def _is_zero(dimension: onnx.TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value == 0


def _input_port(path: str, port: onnx.ValueInfoProto) -> Port:
    tensor = port.type.tensor_type
    with blaming(path, f"input '{port.name}'"):
        if not tensor.HasField("shape") or not tensor.elem_type:
            raise RefusedError("it is not a tensor of known type and shape")
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype not in FLOAT_TYPES and dtype.kind not in "biu":
            kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
            raise RefusedError(f"its type is {kind}; float16, float32, float64 and integers are supported")
        # A dimension that is symbolic, unset, 0 or -1 is a batch of one.
        return Port(port.name, within_limit([max(dim.dim_value, 1) for dim in tensor.shape.dim]), dtype.name)


def _output_names(graph: onnx.GraphProto, results: dict[str, Value | Hidden]) -> list[str]:
    """A classifier's label is left out, where its scores are an output too."""
    labels = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.STRING)
    scores = [
        port.name
        for port in graph.output
        if not (isinstance(results[port.name], Hidden) and port.type.tensor_type.elem_type in labels)
    ]
    return scores or list(results)


def _opaque_outputs(graph: Graph, session: Session, hidden: Hidden, point: Vector) -> dict[str, Value]:
    """One node stands for all that is hidden. It runs the model itself, so it rounds just as a replay does."""
    obstacle = hidden.obstacles[0]
    try:
        arrays = [as_array(output) for output in session.tensors(point)]
    except InputError as error:
        advice = "export the model with standard operators only"
        raise InputError(session.path, f"{obstacle.cause}, and {error.cause}; {advice}", obstacle.place) from None
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays):
        raise RefusedError("one is not a tensor of numbers")
    ports = [Port(name, array.shape, array.dtype.name) for name, array in zip(session.outputs, arrays, strict=True)]
    truncated = None if hidden.truncated is None else tuple(sorted(hidden.truncated))
    session.size = sum(port.size for port in ports)
    node = Opaque((0,), session.size, str(obstacle), session.evaluate, truncated)
    joint = graph.add(node, [node.size], np.dtype(np.float64))
    return {
        port.name: Tensor(joint.node, joint.index[part].reshape(port.shape), np.dtype(port.dtype))
        for port, part in zip(ports, port_slices(ports), strict=True)
    }
