"""Each operator's reading, against onnxruntime."""

import gzip
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support import ROOT, cli, load, mlp, model_of, node, property_text, random_layers, run_onnx, seeds, verify

from nnverify.bounds.interval import interval_ranges
from nnverify.frontend.linear import scaled
from nnverify.frontend.operators import RULES
from nnverify.ir.errors import InputError
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.fuse import fuse

RANDOM = np.random.default_rng(0)


def r(*shape):
    return RANDOM.normal(size=shape)


def body(nodes, inputs, outputs):
    types = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "on": TensorProto.BOOL}
    ports = [
        [helper.make_tensor_value_info(n, types.get(n, TensorProto.FLOAT), [] if n in types else None) for n in names]
        for names in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "body", *ports)


MODELS = {
    "gemm": model_of([node("Gemm", "x,w,b")], [2, 3], w=r(3, 4), b=r(4)),
    "gemm transposed": model_of(
        [node("Gemm", "x,w,b", transA=1, transB=1, alpha=0.3, beta=-1.7)], [3, 2], w=r(4, 3), b=r(2, 1)
    ),
    "power of a constant": model_of([node("Pow", "c,x")], [2, 3], c=[0.3, 1.0, 7.0]),
    "cast to bool": model_of(
        [node("Cast", "x", "b", to=TensorProto.BOOL), node("Cast", "b", to=TensorProto.FLOAT)], [3]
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
    "unused unsupported node": model_of([node("Tan", "x", "unused"), node("Relu", "x")], [3]),
    "convolution with computed weights": model_of(
        [node("Mul", "w,c", "k"), node("Add", "b,c", "d"), node("Conv", "x,k,d")],
        [2, 2, 5], w=r(3, 2, 2), b=r(3), c=0.3,
    ),
    "normalised convolution": model_of(
        [node("Conv", "x,w,b", "c", group=2), node("BatchNormalization", "c,g,b,m,v")],
        [1, 4, 3, 3], w=r(2, 2, 2, 2), b=r(2), g=r(2), m=r(2), v=[0.5, 2.0],
    ),
    "normalised dense layer": model_of(
        [node("MatMul", "x,w", "z"), node("BatchNormalization", "z,g,g,m,v", epsilon=0.1)],
        [2, 3], w=r(3, 2), g=r(2), m=r(2), v=[0.5, 2.0], opset=7,
    ),
    "pooled relu": model_of(
        [node("Relu", "x", "h"), node("MaxPool", "h", kernel_shape=[3], pads=[1, 1])], [1, 2, 4]
    ),
    "old pad": model_of([node("Pad", "x", pads=[0, 1, -1, 2], value=1.5)], [2, 3], opset=9),
    "old upsample": model_of([node("Upsample", "x", scales=[1.0, 1.0, 1.5, 2.0])], [1, 1, 3, 2], opset=7),
    "old linear resize": model_of([node("Resize", "x,s", mode="linear")], [1, 1, 3, 4], s=[1, 1, 2, 0.6], opset=10),
    "old nearest resize": model_of([node("Resize", "x,s")], [1, 1, 3, 7], s=[1, 1, 1.7, 0.6], opset=10),
    "resize to a computed size": model_of(
        [
            node("Shape", "x", "s"), node("Cast", "s", "f", to=TensorProto.FLOAT), node("Mul", "f,k", "m"),
            node("Floor", "m", "g"), node("Cast", "g", "n", to=TensorProto.INT64), node("Resize", "x,,,n"),
        ],
        [1, 1, 3, 3], k=[1, 1, 2, 1.7],
    ),
    "old clip": model_of([node("Clip", "x", "a", max=0.3), node("Clip", "a", min=-0.2, max=3.4e38)], [8], opset=9),
    "old softmax": model_of([node("Softmax", "x")], [2, 2, 3], opset=11),
    "old reductions": model_of(
        [node("ReduceSum", "x", "s", axes=[0, 2], keepdims=0), node("ReduceMax", "s")], [2, 3, 2], opset=11
    ),
    "long softmax": model_of([node("Softmax", "x", axis=0)], [50, 2]),
    "softmax of two": model_of([node("Softmax", "x")], [3, 2]),
    "masked softmax": model_of(
        [node("Add", "x,m", "a"), node("Where", "c,a,n", "b"), node("Softmax", "b")],
        [2, 4], m=[0, -np.inf, 0, 0.5], c=[[True] * 4, [False, True, True, True]], n=-np.inf,
    ),
    "nearly masked softmax": model_of([node("Add", "x,m", "a"), node("Softmax", "a")], [3], m=[0, -1e9, 0]),
    "silu": model_of([node("Sigmoid", "x", "s"), node("Mul", "s,x")], [5]),
    "gated, but not by itself": model_of(
        [node("Sigmoid", "x", "s"), node("Transpose", "s", "t"), node("Mul", "t,x")], [2, 2]
    ),
    "binarised": model_of(
        [node("Transpose", "x", "t"), node("Sign", "t", "s"), node("Add", "s,c", "a"), node("Sign", "a")],
        [2, 3], c=0.1,
    ),
    "choice by the input": model_of(
        [
            node("Greater", "x,c", "g"), node("Less", "x,d", "l"), node("And", "g,l", "a"), node("Not", "a", "n"),
            node("Sin", "x", "s"), node("Where", "n,s,x", "w"), node("Cast", "a", "f", to=TensorProto.FLOAT),
            node("Add", "w,f"),
        ],
        [8], c=-0.5, d=0.5,
    ),
    "einsum of three": model_of([node("Einsum", "x,w,x", equation="ij,jk,lk->li")], [2, 3], w=r(3, 3)),
    "quantised weights": model_of(
        [node("DequantizeLinear", "q,s", "w"), node("Mul", "x,w")], [1, 2], q=np.int8([[3, -7], [1, 9]]), s=[0.1, 0.3]
    ),
    "half weights": model_of(
        [
            node("Constant", "", "h", value=numpy_helper.from_array(r(2, 2).astype(np.float16))),
            node("Cast", "h", "w", to=TensorProto.FLOAT), node("MatMul", "x,w"),
        ],
        [1, 2],
    ),
    "constants with no rule": model_of([node("Tan", "c", "t"), node("Mul", "x,t")], [2], c=[0.3, 1.0]),
    "gru": model_of(
        [node("GRU", "x,w,u,b,,h", "a,y", hidden_size=2, direction="bidirectional", linear_before_reset=1)],
        [2, 1, 3], w=r(2, 6, 3), u=r(2, 6, 2), b=r(2, 12), h=r(2, 1, 2),
    ),
    "lstm": model_of(
        [node("LSTM", "x,w,u,b,,h,c,p", "y,last,z", hidden_size=2, direction="reverse")],
        [2, 2, 3], outputs="y,z", w=r(1, 8, 3), u=r(1, 8, 2), b=r(1, 16), h=r(1, 2, 2), c=r(1, 2, 2), p=r(1, 6),
    ),
    "rnn": model_of(
        [node("RNN", "x,w,u", hidden_size=2, activations=["Relu"])], [3, 1, 2], w=r(1, 2, 2), u=r(1, 2, 2)
    ),
    "branch": model_of(
        [node("Neg", "x", "n"), node("If", "c", then_branch=body([node("Abs", "x", "t")], [], ["t"]),
                                     else_branch=body([node("Relu", "n", "e")], [], ["e"]))],
        [3], c=False,
    ),
    "loop": model_of(
        [node("Loop", "n,,x", "last,y", body=body(
            [node("Identity", "go", "on"), node("Mul", "s,x", "t"), node("Tanh", "t", "u")],
            ["i", "go", "s"], ["on", "t", "u"],
        ))],
        [2], n=3,
    ),
    "local function": model_of([node("Leak", "x", "a", domain="own", by=0.3), node("Leak", "a", domain="own")], [4]),
}  # fmt: skip
for each in [*MODELS["shape arithmetic"].graph.node, *MODELS["half weights"].graph.node]:
    if each.op_type == "Constant":
        del each.input[:]
leak = node("LeakyRelu", "x")
leak.attribute.add(name="alpha", ref_attr_name="by", type=onnx.AttributeProto.FLOAT)
MODELS["local function"].functions.append(
    helper.make_function("own", "Leak", ["x"], ["y"], [leak], [helper.make_opsetid("", 13)], ["by"])
)
MODELS["local function"].opset_import.append(helper.make_opsetid("own", 1))


def assert_enclosed(model, points, widest=1e-3):
    network = load(model).network
    for point in np.float32(points).astype(float):
        expected = run_onnx(model, point)
        for graph, precision in ((network, FLOAT32), (fuse(network, FLOAT32), REAL)):
            with np.errstate(all="ignore"):
                lower, upper = interval_ranges(graph, Interval(point, point), precision)[-1]
            assert lower.shape == expected.shape
            assert np.all(((lower <= expected) & (expected <= upper))[np.isfinite(expected)])
            assert widest is None or np.all(upper - lower < widest)


@pytest.mark.parametrize("name", MODELS)
def test_the_enclosure_is_narrow_and_holds_the_output(name):
    size = load(MODELS[name]).network.nodes[0].size
    assert_enclosed(MODELS[name], np.random.default_rng(0).normal(size=(3, size)))


@given(seeds, st.sampled_from(["Conv", "ConvTranspose", "AveragePool", "MaxPool"]))
def test_windows_slide_as_in_onnxruntime(seed, operator):
    random = np.random.default_rng(seed)
    rank, groups, batch, channels, outputs = random.integers(1, [4, 3, 3, 3, 3]).tolist()
    taps, strides, dilations = random.integers(1, [[4], [4], [3]], (3, rank))
    shape = [batch, groups * channels, *((taps - 1) * dilations + random.integers(1, 4, rank)).tolist()]
    settings = {"kernel_shape": taps, "strides": strides}
    if mode := random.choice(["", "", "VALID", "SAME_UPPER", "SAME_LOWER"]):
        settings |= {"auto_pad": mode, "strides": np.minimum(strides, taps)}
    else:
        most = (taps + 1) // 2 if operator == "ConvTranspose" else taps
        settings |= {"pads": random.integers(0, np.tile(most, 2)), "dilations": dilations}
    if operator.endswith("Pool"):
        settings |= {"ceil_mode": int(not mode and random.integers(2))}
        settings |= {"count_include_pad": int(random.integers(2))} if operator == "AveragePool" else {}
        model = model_of([node(operator, "x", **settings)], shape, opset=22)
    else:
        kernel = [groups * outputs, channels] if operator == "Conv" else [groups * channels, outputs]
        settings |= {"output_padding": random.integers(0, strides)} if operator != "Conv" and not mode else {}
        weights = {"w": random.normal(size=[*kernel, *taps]), "b": random.normal(size=groups * outputs)}
        model = model_of([node(operator, "x,w,b", group=groups, **settings)], shape, **weights)
    assert_enclosed(model, random.normal(size=(1, np.prod(shape))))


FUNCTIONS = "Sigmoid Tanh Erf Gelu Softplus Exp Log Sqrt Reciprocal Sin Cos Elu Selu Celu Mish HardSwish Softsign"


@pytest.mark.parametrize("operator", [*FUNCTIONS.split(), "SiLU", "tanh Gelu", "Softmax", "LogSoftmax", "LayerNorm"])
def test_onnxruntime_is_as_accurate_as_assumed(operator):
    nodes = {
        "SiLU": [node("Sigmoid", "x", "s"), node("Mul", "x,s")],
        "tanh Gelu": [node("Gelu", "x", approximate="tanh")],
        "LayerNorm": [node("LayerNormalization", "x,g")],
    }.get(operator, [node(operator, "x")])
    random = np.random.default_rng(0)
    points = [random.normal(shift, scale, 1000) for shift in (0, 100) for scale in (1e-20, 1e-3, 1, 5, 30, 1e6)]
    assert_enclosed(model_of(nodes, [100, 10], opset=20, g=np.ones(10)), points, widest=None)


def test_a_model_in_float16_is_verified_in_real_arithmetic_only():
    model = model_of([node("MatMul", "x,w", "z"), node("Tanh", "z")], [1, 2], dtype=np.float16, w=[[0.3], [0.7]])
    texts = [property_text(2, 1, [(0, 0.7)] * 2, f"(>= Y_0 {limit})") for limit in (0.6, 0.61)]
    assert [verify(model, text).verdict for text in texts] == ["sat", "unsat"]
    with pytest.raises(InputError, match="float16"):
        verify(model, texts[1], arithmetic="float32")


def test_the_table_of_operators_is_current():
    table = subprocess.run(
        [sys.executable, ROOT / "scripts/operator_table"], capture_output=True, text=True, check=True
    )
    assert table.stdout == (ROOT / "docs/operators.md").read_text(), "run scripts/operator_table --write"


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


def test_a_misreading_deep_in_a_network_is_caught_where_it_happens(monkeypatch):
    layers = random_layers(np.random.default_rng(0), [200] * 12 + [1])
    monkeypatch.setitem(RULES, "Relu", misreading(RULES["Relu"]))
    with pytest.raises(InputError, match="tensor 'h9', element"):
        verify(mlp(layers), property_text(200, 1, [(0, 1)] * 200, "(>= Y_0 1)"))


def misreading(rule):
    return lambda call: rule(
        call._replace(slots=[scaled(call.graph, call.slots[0], 1.01)]) if "h9" in call.node.output else call
    )
