"""Several networks, and the products of a property, as the one model that engines take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnverify.ir.compose import form_terms, graft, picking
from nnverify.ir.formula import Atom, Factors
from nnverify.ir.functions import Function
from nnverify.ir.matrix import selection
from nnverify.ir.network import Affine, Elementwise, Input, Network, Node, Opaque, Port, Product, Relu, Term, Twins
from nnverify.ir.problem import Ending, Model
from nnverify.ir.rounding import TINY, UNIT


def joined(parts: Sequence[Model], products: Sequence[Factors]) -> Model:
    """Its inputs are theirs in turn, and so are its outputs. The products follow as further outputs."""
    if len(parts) == 1 and not products:
        return parts[0]
    network = unsquashed = _with_products(_side_by_side([part.network for part in parts]), products)
    if not products and any(part.unsquashed is not part.network for part in parts):
        unsquashed = _side_by_side([part.unsquashed for part in parts])
    extra = bool(products)
    return Model(
        " and ".join(dict.fromkeys(part.path for part in parts)),
        b"",
        network,
        inputs=sum((part.inputs for part in parts), ()),
        outputs=sum((part.outputs for part in parts), ()) + (Port("products", (len(products),), "float64"),) * extra,
        operators=sum((part.operators for part in parts), ()),
        rectified=(),
        endings=sum((part.endings for part in parts), ()) + (Ending(),) * extra,
        unsquashed=unsquashed,
        precision=max(part.precision for part in parts),
        obstacles=sum((part.obstacles for part in parts), ()),
        evaluated=sum((part.evaluated for part in parts), ()),
        parts=tuple(parts),
        twins=_twins(parts),
    )


def _twins(parts: Sequence[Model]) -> Twins:
    """Of each part that has the shape of an earlier one."""
    layers = [[node for node in part.network.nodes if isinstance(node, Relu)] for part in parts]
    shapes = [[node.size for node in own] for own in layers]
    return tuple(
        (_copy_name(node.name, k), _copy_name(like.name, first))
        for k, shape in enumerate(shapes)
        if (first := shapes.index(shape)) < k
        for node, like in zip(layers[k], layers[first], strict=True)
    )


def _copy_name(name: str, part: int) -> str:
    return f"{part}:{name}"


def _side_by_side(networks: Sequence[Network]) -> Network:
    inputs, outputs = (np.cumsum([0] + [network.nodes[end].size for network in networks]) for end in (0, -1))
    nodes: list[Node] = [Input(int(inputs[-1]))]
    terms = []
    for k, network in enumerate(networks):
        own = [
            node if isinstance(node, Input | Affine | Opaque) else node._replace(name=_copy_name(node.name, k))
            for node in network.nodes
        ]
        start = graft(nodes, picking(np.arange(inputs[k], inputs[k + 1]), nodes[0].size), 0)
        end = graft(nodes, Network(tuple(own)), start)
        terms.append(Term(end, selection(np.arange(outputs[k], outputs[k + 1]), int(outputs[-1])).T))
    return Network((*nodes, Affine.exact(terms, np.zeros(outputs[-1]))))


def _with_products(network: Network, products: Sequence[Factors]) -> Network:
    """A factor may hold earlier products, so they come in rounds. They are exact, like the rest of a formula."""
    if not products:
        return network
    nodes, first = list(network.nodes), network.nodes[-1].size
    size, rounds = first + len(products), [0] * first
    groups: dict[tuple[int, bool], list[int]] = {}
    for left, right in products:
        rounds.append(1 + max((rounds[j] for (kind, j), _ in left.form + right.form if kind == "Y"), default=0))
        groups.setdefault((rounds[-1], left == right), []).append(len(rounds) - 1)

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def placed(source: int, places: Sequence[int]) -> Term:
        return Term(source, selection(np.array(places), size).T)

    outputs = add(Affine.exact([placed(len(nodes) - 1, range(first))], np.zeros(size)))
    for (_, are_squares), places in sorted(groups.items()):
        sides = zip(*(products[j - first] for j in places), strict=True)
        a, b = (add(_excesses(side, nodes, outputs)) for side in sides)
        name = f"products {places[0] - first}"
        node = (
            Elementwise(a, len(places), name, Function.POWER, 2.0) if are_squares else Product(a, b, len(places), name)
        )
        outputs = add(Affine.exact([placed(outputs, range(size)), placed(add(node), places)], np.zeros(size)))
    return Network.ending_at(nodes, outputs)


def _excesses(atoms: Sequence[Atom], nodes: Sequence[Node], outputs: int) -> Affine:
    limits = np.array([atom.limit for atom in atoms], np.float64)
    error = (2 * UNIT * np.abs(limits) + TINY) * [float(atom.limit) != atom.limit for atom in atoms]
    terms = form_terms([atom.form for atom in atoms], nodes, {"X": 0, "Y": outputs})
    return replace(Affine.exact(terms, -limits), bias_error=error)
