"""Refuses a model by the shapes that ONNX infers, before anything of that size is computed."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, shape_inference

from nnverify.frontend.graph import RefusedError, within_limit
from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_COMPUTED
from nnverify.ir.network import Port

_LONGEST_SHAPE = 64  # a longer tensor holds weights, whose values decide no shape


def refuse_oversized(path: str, model: onnx.ModelProto, inputs: Sequence[Port]) -> None:
    try:
        graph = shape_inference.infer_shapes(_without_weights(model, inputs)).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return  # what is wrong with it, the walk or onnxruntime will say
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info}
    shapes |= {tensor.values.name: list(tensor.dims) for tensor in graph.sparse_initializer}
    total = 0
    for name, shape in shapes.items():
        try:
            total = counted(total, shape)
        except RefusedError as error:
            raise InputError(path, str(error), f"tensor '{name}'") from None


def counted(total: int, shape: Sequence[int]) -> int:
    """The elements that a model computes, with those of one more tensor."""
    if (total := total + math.prod(within_limit(shape))) > MAX_COMPUTED:
        raise RefusedError(f"with it, the model's tensors are over the limit of {MAX_COMPUTED:,} elements in all")
    return total


def _without_weights(model: onnx.ModelProto, inputs: Sequence[Port]) -> onnx.ModelProto:
    """Also without outputs, so that no declared shape takes the place of an inferred one."""
    weights = [
        onnx.TensorProto(name=t.name, data_type=t.data_type, dims=t.dims) if math.prod(t.dims) > _LONGEST_SHAPE else t
        for t in model.graph.initializer
    ]
    ports = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s) for n, s, t in inputs]
    graph = helper.make_graph(
        model.graph.node, "shapes", ports, [], weights, sparse_initializer=model.graph.sparse_initializer
    )
    return helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
