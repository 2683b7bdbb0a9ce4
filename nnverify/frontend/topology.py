"""Which nodes of an ONNX graph depend on which, and the parts that this lets us cut out."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnverify.frontend.graph import Constant
from nnverify.ir.network import Port

STANDARD_DOMAINS = ("", "ai.onnx")


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and the outer tensors that its subgraphs name."""
    names = [name for name in node.input if name]
    for graph in _subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(port.name for port in graph.output)]
        names += [name for name in used if name not in own]
    return names


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], known: Container[str] = ()
) -> list[onnx.NodeProto]:
    """Those that the outputs depend on, each after the nodes that it reads."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name and name not in known}
    order: dict[int, None] = {}
    entered: set[int] = set()
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        index = pending[-1]
        if index in entered:
            order[pending.pop()] = None
        else:
            entered.add(index)
            sources = [makers[name] for name in reversed(reads(nodes[index])) if name in makers]
            pending += [maker for maker in sources if maker not in entered]
    return [nodes[index] for index in order]


def part_of(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    opset: int,
    inputs: Sequence[Port],
    constants: Mapping[str, Constant],
) -> bytes:
    """A model of some nodes, which gives the outputs of the last."""
    weights = ({name for node in nodes for name in reads(node)} & constants.keys()) - {port.name for port in inputs}
    graph = helper.make_graph(
        nodes,
        "part",
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s) for name, s, t in inputs],
        [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name],
        [numpy_helper.from_array(constants[name], name) for name in sorted(weights)],
    )
    opsets = [entry for entry in model.opset_import if entry.domain not in STANDARD_DOMAINS]
    opsets += [helper.make_opsetid("", opset)] if opset else []
    version = max(model.ir_version, 4)  # before it, a weight had to be an input too
    return onnx.ModelProto(
        ir_version=version, graph=graph, functions=model.functions, opset_import=opsets
    ).SerializeToString()


def with_inner_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from with_inner_nodes(graph.node)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]
