"""Queries that once got a wrong or a misleading answer."""

import pytest
from onnx import TensorProto
from support import model_of, node, property_text, run_onnx, verify

from nnverify.ir.errors import InputError


def test_a_cast_to_float16_rounds_in_float16():
    nodes = [node("Relu", "x", "r"), node("Cast", "r", "h", to=TensorProto.FLOAT16)]
    model = model_of([*nodes, node("Cast", "h", to=TensorProto.FLOAT)], [1])
    assert run_onnx(model, [1.0006])[0] > 1.0009
    with pytest.raises(InputError, match="float16"):
        verify(model, property_text(1, 1, [(-100, 1.0006)], "(>= Y_0 1.0009)"), arithmetic="float32")
    assert verify(model, property_text(1, 1, [(0, 1)], "(>= Y_0 1.1)")).verdict == "unsat"


def test_an_undefined_value_is_unknown_and_names_its_node():
    model, text = model_of([node("Log", "x")], [1]), property_text(1, 1, [(-1, 2)], "(>= Y_0 1)")
    result = verify(model, text, engine="relu-bab", attack=False)
    assert result.verdict == "unknown"
    assert "may be undefined" in result.reason


@pytest.mark.parametrize("engine", ["input-bab", "relu-bab"])
def test_an_undefined_value_with_a_weight_of_0_is_not_ignored(engine):
    nodes = [node("Log", "x", "a"), node("MatMul", "a,w", "b"), node("Greater", "b,zero", "g")]
    model = model_of([*nodes, node("Cast", "g", to=TensorProto.FLOAT)], [1, 2], w=[[1.0], [0.0]], zero=0.0)
    assert run_onnx(model, [2, -1]) == [0]
    for second, verdicts in (((-1, 9), ("sat", "unknown")), ((1, 9), ("unsat",))):
        assert verify(model, property_text(2, 1, [(2, 3), second], "(<= Y_0 0.5)"), engine=engine).verdict in verdicts


@pytest.mark.parametrize("engine", ["auto", "input-bab"])
def test_a_convolution_is_split_where_only_its_root_bounds_reach_outside_a_domain(engine):
    nodes = [node("Conv", "x,w", "a"), node("Mul", "a,a", "s"), node("Sub", "s,a", "d"), node("Add", "d,c", "e")]
    model = model_of([*nodes, node("Sqrt", "e")], [1, 1, 1, 3], w=[[[[1.0, 1.0]]]], c=0.3)
    assert verify(model, property_text(3, 2, [(-1, 1)] * 3, "(>= Y_0 3)"), engine=engine).verdict == "unsat"
