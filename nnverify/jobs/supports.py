"""What nnverify can do, in the terms of the VNN-LIB standard."""

from collections.abc import Callable
from contextlib import suppress

from nnverify.ir.errors import InputError


def _opsets() -> list[str]:
    """The newest is the newest that the installed onnxruntime can replay."""
    from onnx import ValueInfoProto, defs, helper

    from nnverify.frontend.onnx_model import OLDEST_OPSET
    from nnverify.frontend.session import Session

    constant = helper.make_node("Constant", [], ["y"], value_float=0.0)
    graph = helper.make_graph([constant], "probe", [], [ValueInfoProto(name="y")])
    for newest in range(defs.onnx_opset_version(), OLDEST_OPSET - 1, -1):
        with suppress(InputError):
            model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", newest)])
            Session("", model.SerializeToString(), (), ["y"]).load()
            break
    return [str(OLDEST_OPSET), str(newest)]


def _operators() -> list[str]:
    """Those that have a rule. The standard has no way to name one of another domain."""
    from nnverify.frontend.operators import RULES

    return sorted(name for name in RULES if "." not in name)


CAPABILITIES: dict[str, Callable[[], list[str]]] = {
    "onnx-opset-versions": _opsets,
    "vnnlib-versions": lambda: ["1.0", "2.0"],
    "onnx-element-types": lambda: ["real", "float32", "float64"],
    "onnx-operators": _operators,
    "hidden-node-theories": lambda: ["NH", "H"],
    "multiple-input-output-theories": lambda: ["SIO", "MIO"],
    "multiple-network-theories": lambda: ["SNET", "MENET", "MINET", "MNET"],
    "multiple-node-comparison-theories": lambda: ["SNC", "MNC"],
    "arithmetic-complexity-theories": lambda: ["BND", "OUTC", "LIN", "POLY"],
    "optimised-disjunctive-reasoning": lambda: ["true"],
    "serialise-assignments": lambda: ["true"],
}
