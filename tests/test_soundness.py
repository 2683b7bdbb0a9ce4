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
