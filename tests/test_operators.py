"""Each operator's reading, against onnxruntime."""

import gzip

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support import cli, load, mlp, model_of, node, property_text, run_onnx, seeds

from nnverify.bounds.interval import interval_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.fuse import fuse

RANDOM = np.random.default_rng(0)


def r(*shape):
    return RANDOM.normal(size=shape)


MODELS = {
    "gemm": model_of([node("Gemm", "x,w,b")], [2, 3], w=r(3, 4), b=r(4)),
    "gemm transposed": model_of(
        [node("Gemm", "x,w,b", transA=1, transB=1, alpha=0.3, beta=-1.7)], [3, 2], w=r(4, 3), b=r(2, 1)
    ),
    "gemm without bias": model_of([node("Gemm", "w,x")], [3, 2], w=r(4, 3)),
    "gemm with a computed bias": model_of([node("Gemm", "x,w,x")], [1, 3], w=r(3, 3)),
    "matmul of a vector": model_of([node("MatMul", "x,w")], [3], w=r(3, 2)),
    "matmul by a vector": model_of([node("MatMul", "x,w")], [2, 3], w=r(3)),
    "matmul on the left": model_of([node("MatMul", "w,x")], [3], w=r(2, 4, 3)),
    "matmul of batches": model_of([node("MatMul", "x,w")], [2, 1, 4, 3], w=r(5, 3, 2)),
    "matmul of one row by batches": model_of([node("MatMul", "x,w")], [1, 3], w=r(5, 3, 2)),
    "sparse matmul": model_of([node("MatMul", "x,w")], [1, 80], w=r(80, 90) * (r(80, 90) > 2)),
    "broadcast sums": model_of(
        [node("Sub", "c,x", "a"), node("Add", "a,d", "b"), node("Sum", "a,b,x,c")], [2, 1], c=r(3), d=r(4, 1, 1)
    ),
    "scaling": model_of([node("Mul", "c,x", "a"), node("Div", "a,d", "b"), node("Neg", "b")], [3], c=r(2, 1), d=r(3)),
    "folded weights": model_of(
        [node("MatMul", "a,b", "w"), node("Div", "w,c", "v"), node("Relu", "v", "u"), node("MatMul", "x,u")],
        [1, 3], a=r(3, 2), b=r(2, 4), c=r(4),
    ),
    "folded divisor": model_of([node("Add", "a,b", "c"), node("Div", "x,c")], [2], a=[3.1, 0.7], b=0.3),
    "slices": model_of(
        [node("Slice", "x,s,e,a,k")], [4, 5], s=[-1, 1], e=[-(2**63), 2**63 - 1], a=[1, -2], k=[-2, 2]
    ),
    "slice from before the start": model_of([node("Slice", "x,s,e,a,k")], [4], s=[-9], e=[-20], a=[0], k=[-1]),
    "old slice": model_of([node("Slice", "x", starts=[1], ends=[9], axes=[1])], [2, 4], opset=9),
    "concat": model_of([node("Relu", "x", "h"), node("Concat", "h,c,x,h", axis=-1)], [2, 3], c=r(2, 1)),
    "concat with nothing": model_of(
        [node("Slice", "x,s,s", "none"), node("Relu", "none", "h"), node("Concat", "h,x", axis=0)], [3], s=[1]
    ),
    "split": model_of([node("Split", "x,s", "a,b", axis=1), node("Concat", "b,a", axis=1)], [2, 5], s=[2, 3]),
    "uneven split": model_of([node("Split", "x", "a,b,y", num_outputs=3)], [8], opset=18),
    "transpose": model_of([node("Transpose", "x", "t", perm=[2, 0, 1]), node("Flatten", "t", axis=-1)], [2, 3, 4]),
    "squeezes": model_of([node("Unsqueeze", "x,a", "u"), node("Squeeze", "u")], [1, 3], a=[-1, 0]),
    "old squeezes": model_of([node("Unsqueeze", "x", "u", axes=[1]), node("Squeeze", "u", axes=[0])], [1, 3], opset=11),
    "gather": model_of([node("Gather", "x,i", axis=1)], [2, 3], i=[[2, -1], [0, 2]]),
    "expand and tile": model_of([node("Expand", "x,s", "e"), node("Tile", "e,t")], [2, 1], s=[2, 1, 3], t=[1, 2, 2]),
    "shape arithmetic": model_of(
        [
            node("Shape", "x", "s"), node("Gather", "s,i", "n"), node("Div", "n,two", "half"),
            node("Constant", "", "rest", value_ints=[0, -1]), node("Concat", "rest,half", "t", axis=0),
            node("Reshape", "x,t", "a"), node("Transpose", "a"),
        ],
        ["batch", 3, 4], i=[2], two=[2],
    ),
    "constant of shape": model_of(
        [
            node("Shape", "x", "s"),
            node("ConstantOfShape", "s", "c", value=numpy_helper.from_array(np.array([1.5], np.float32))),
            node("Add", "x,c"),
        ],
        [None, 2],
    ),
    "identities": model_of([node("Dropout", "x", "d,mask"), node("Identity", "d")], [3]),
    "casts": model_of(
        [node("Cast", "x", "f", to=TensorProto.FLOAT), node("Cast", "f", to=TensorProto.DOUBLE)], [3], dtype=np.float64
    ),
    "constant output": model_of([node("Add", "c,c")], [2], c=r(3)),
    "two ports each way": model_of(
        [node("Sub", "x,v", "y"), node("Relu", "v", "z")], {"x": [2], "v": [3, 1]}, outputs="z,y"
    ),
    "nodes out of order": model_of([node("Relu", "a"), node("Neg", "x", "a")], [3]),
    "unused unsupported node": model_of([node("Sin", "x", "unused"), node("Relu", "x")], [3]),
}  # fmt: skip
for each in MODELS["shape arithmetic"].graph.node:
    if each.op_type == "Constant":
        del each.input[:]


@pytest.mark.parametrize("name", MODELS)
def test_the_enclosure_is_narrow_and_holds_the_output(name):
    network = load(MODELS[name]).network
    for seed in range(3):
        point = np.random.default_rng(seed).normal(size=network.nodes[0].size).astype(np.float32).astype(float)
        expected = run_onnx(MODELS[name], point)
        for graph, precision in ((network, FLOAT32), (fuse(network, FLOAT32), REAL)):
            lower, upper = interval_ranges(graph, Interval(point, point), precision)[-1]
            assert lower.shape == expected.shape
            assert np.all((lower <= expected) & (expected <= upper) & (upper - lower < 1e-3))


@given(seeds, st.sampled_from([2.0**-70, 2.0**-20, 1.0, 2.0**30]))
def test_fusion_keeps_the_rounding_of_the_exported_graph(seed, scale):
    random = np.random.default_rng(seed)
    big = 2.0 ** random.integers(0, 26) * scale
    nodes = [
        node("Add", "x,c", "a"),
        node("Sub", "a,c", "b"),
        node("Mul", "b,s", "m"),
        node("Div", "m,s", "d"),
    ]
    model = model_of([*nodes, node("MatMul", "d,w")], [1, 6], c=big, s=scale * 1.1, w=random.normal(size=(6, 2)))
    point = (random.normal(size=6) * scale).astype(np.float32).astype(float)
    lower, upper = interval_ranges(fuse(load(model).network, FLOAT32), Interval(point, point), REAL)[-1]
    assert np.all((lower <= run_onnx(model, point)) & (run_onnx(model, point) <= upper))


def test_weights_listed_as_inputs_are_not_inputs():
    model = mlp([([[1.0, 2.0]], [3.0])])
    model.graph.input.insert(0, helper.make_tensor_value_info("w0", TensorProto.FLOAT, [1, 2]))
    assert [port.name for port in load(model).inputs] == ["x"]


@pytest.mark.parametrize("zipped", [False, True])
def test_external_data_is_found_beside_the_model(tmp_path, zipped):
    path, prop = tmp_path / "model.onnx", tmp_path / "p.vnnlib"
    onnx.save(mlp([([[1.0, 2.0]], [3.0])]), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    prop.write_text(property_text(2, 1, [(0, 1), (0, 1)], "(>= Y_0 5.5)"))
    for file in (path, prop) if zipped else ():
        file.write_bytes(gzip.compress(file.read_bytes()))
    assert cli("run", path, prop).returncode == 1
    (tmp_path / "w.bin").unlink()
    done = cli("run", path, prop)
    assert done.returncode == 2
    assert "external data" in done.stderr
