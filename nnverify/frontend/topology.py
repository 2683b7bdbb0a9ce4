"""Which nodes of an ONNX graph depend on which."""

from collections.abc import Container, Iterable, Iterator, Sequence

import onnx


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


def with_inner_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from with_inner_nodes(graph.node)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]
