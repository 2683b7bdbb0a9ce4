"""Models with nodes that cannot be bounded."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import cli, load, model_of, node, property_text, save, verify

from nnverify.ir.errors import InputError

QUANTISED = model_of(
    [node("QuantizeLinear", "x,s", "q", name="first"), node("DequantizeLinear", "q,s", "d"), node("MatMul", "d,w")],
    [1, 40],
    s=1 / 256,
    w=np.resize([1.0, -1.0], (40, 1)),
)
LOOKUP = model_of(
    [node("Cast", "x", "i", to=TensorProto.INT64), node("GatherND", "table,i", "v"), node("Relu", "v")],
    [1, 2],
    table=np.arange(400.0).reshape(20, 20),
)
EMBEDDING = model_of(
    [node("Gather", "table,token", "e"), node("Mul", "e,x")], {"token": [1], "x": [1]}, table=[1.0, -2.0, 3.0]
)
EMBEDDING.graph.input[0].CopyFrom(helper.make_tensor_value_info("token", TensorProto.INT64, [1]))


def test_the_attack_needs_no_gradient():
    assert verify(QUANTISED, property_text(40, 1, [(0, 1)] * 40, "(>= Y_0 19.5)")).verdict == "sat"


@pytest.mark.parametrize("options", [[], ["--engine", "planet", "--timeout", 1], ["--no-attack"]])
def test_otherwise_the_answer_is_unknown_and_names_the_node(tmp_path, options):
    model = model_of([node("Tan", "x", name="slope")], [1])
    done = cli("run", *save(tmp_path, model, property_text(1, 1, [(0, 1)], "(>= Y_0 2)")), *options)
    assert (done.returncode, done.stdout) == (3, "unknown\n")
    assert "node 'slope' (Tan): the operator Tan is not supported" in done.stderr


@pytest.mark.parametrize(
    ("last", "arithmetic", "verdict"),
    [
        ("(<= X_1 19)", "real", "sat"),
        ("(< X_1 19)", "real", "unsat"),
        ("(<= X_1 18.999)", "float32", "unsat"),
        ("(< X_1 19)", "float32", "unknown"),  # an input just below 19 is rounded up to it
    ],
)
def test_a_table_is_evaluated_up_to_its_closed_end(last, arithmetic, verdict):
    text = property_text(2, 1, [(-0.9, 19)], "(>= X_1 0)", last, "(>= Y_0 399)")
    result = verify(LOOKUP, text, arithmetic=arithmetic, workers=2)
    assert result.verdict == verdict
    if verdict == "unsat":
        assert (result.engine, result.statistics.subproblems) == ("opaque", 20 * 19)
        assert "onnxruntime" in result.trusts


def test_an_input_that_is_also_read_whole_makes_no_table():
    nodes = [node("Cast", "x", "i", to=TensorProto.INT32), node("Cast", "i", "f", to=TensorProto.FLOAT)]
    model, text = model_of([*nodes, node("Sub", "x,f")], [1]), property_text(1, 1, [(0, 3)], "(>= Y_0 0.5)")
    assert verify(model, text, attack=False).verdict == "unknown"
    assert verify(model, text).verdict == "sat"


def test_a_node_whose_inputs_are_fixed_is_evaluated():
    model = model_of([node("Split", "x", "a,b"), node("Tan", "a", "t", name="slope"), node("Mul", "t,b")], [2])
    proof, witness = (verify(model, property_text(2, 1, [(1, 1), (0, 1)], f"(>= Y_0 {y})")) for y in (1.56, 1.55))
    assert (proof.verdict, witness.verdict) == ("unsat", "sat")
    assert "node 'slope' (Tan)" in proof.trusts


def test_an_output_that_can_be_bounded_still_is():
    model = model_of([node("Tan", "x", "t"), node("Relu", "x")], [1], outputs="t,y")
    assert verify(model, property_text(1, 2, [(0, 1)], "(>= Y_1 1.1)")).verdict == "unsat"
    assert verify(model, property_text(1, 2, [(0, 1)], "(>= Y_0 1.1)")).verdict == "sat"


def test_integer_inputs():
    proof = verify(EMBEDDING, property_text(2, 1, [(1, 1), (0, 1)], "(> Y_0 0.1)"))
    assert (proof.verdict, proof.trusts) == ("unsat", "")
    assert verify(EMBEDDING, property_text(2, 1, [(0.5, 2.5), (0, 1)], "(> Y_0 2)")).witness.inputs[0] == 2
    assert verify(EMBEDDING, property_text(2, 1, [(0, 2), (1, 1)], "(> Y_0 3)")).verdict == "unsat"


def test_an_opaque_node_can_be_sent_to_another_process():
    opaque = pickle.loads(pickle.dumps(load(LOOKUP).network)).nodes[-1]
    assert opaque.evaluate([np.array([[1.5, 2.0], [3.0, 0.0]])]).tolist() == [[23, 40]]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("RandomNormalLike", "c", "n"), node("Add", "x,n")], "draws random numbers"),
        ([node("Greater", "x,c", "g"), node("Compress", "x,g")], "size of its outputs depends on its input"),
    ],
)
def test_what_cannot_even_be_attacked_is_refused(nodes, cause):
    with pytest.raises(InputError, match=cause):
        verify(model_of(nodes, [2], c=[-0.5, -0.5]), property_text(2, 2, [(-1, 1)] * 2, "(>= Y_0 9)"))
