"""Fuses chains of affine maps, so that each operand of a nonlinear node, and the output, has one map of its own.

Two maps stay a chain where their product would be far larger: at a convolution, or where long rows are copied.
"""

from typing import Any

import numpy as np

from nnverify.ir.convolution import Convolution
from nnverify.ir.matrix import Matrix, Sparse, compact, entry_count, magnitude, row_lengths, selection
from nnverify.ir.network import Affine, Network, Node, Term, sources, with_sources
from nnverify.ir.rounding import Precision, own_gamma

_FILL_IN = 3  # how many times the entries of its factors a product may have, once it is large
_LARGE, _LARGE_IF_CHAINED = 2**19, 2**15  # a network's first chain has a price: `input-bab` must reduce it


def fuse(network: Network, precision: Precision, may_chain: bool = True) -> Network:
    """The errors of the result cover execution of the original in `precision`, and the fusion itself."""
    large = _LARGE_IF_CHAINED if network.convolves else _LARGE
    nodes: list[Node] = [network.nodes[0]]
    # Each old node as an affine map of new nodes, or as a new node itself.
    meanings: list[Affine | int] = [0]

    def append_affine(meaning: Affine | int) -> int:
        if isinstance(meaning, int):
            size = nodes[meaning].size
            meaning = Affine.exact([Term(meaning, selection(np.arange(size), size))], np.zeros(size))
        nodes.append(meaning)
        return len(nodes) - 1

    for node in network.nodes[1:]:
        if isinstance(node, Affine):
            for source, weights, _ in node.terms:
                inner = meanings[source]
                if may_chain and isinstance(inner, Affine) and _stays_apart(weights, inner, node, large):
                    meanings[source] = append_affine(inner)
            meanings.append(_substituted(node.executed_in(precision), meanings))
        else:
            nodes.append(with_sources(node, [append_affine(meanings[source]) for source in sources(node)]))
            meanings.append(len(nodes) - 1)
    append_affine(meanings[-1])
    return Network(tuple(nodes))


def _stays_apart(outer: Matrix, inner: Affine, reader: Affine, large: int) -> bool:
    if any(isinstance(term.weights, Convolution) for term in (*inner.terms, *reader.terms)):
        return True
    factors = [term.weights for term in inner.terms]
    sizes = [outer.shape[0] * factor.shape[1] for factor in factors]
    if sum(sizes) > large and isinstance(outer, Sparse):
        sizes = [min(size, row_lengths(m)[outer.columns].sum()) for size, m in zip(sizes, factors, strict=True)]
    return sum(sizes) > max(large, _FILL_IN * sum(map(entry_count, [outer, *factors])))


def _substituted(node: Affine, meanings: list[Affine | int]) -> Affine:
    by_source: dict[int, list[tuple[Any, Any]]] = {}
    biases = [(node.bias, node.bias_error)]
    for outer in node.terms:
        inner = meanings[outer.source]
        if isinstance(inner, int):
            by_source.setdefault(inner, []).append((outer.weights, outer.error))
            continue
        for term in inner.terms:
            by_source.setdefault(term.source, []).append(_product(outer, term.weights, term.error))
        biases.append(_product(outer, inner.bias, inner.bias_error))
    totals = {source: _total(parts) for source, parts in by_source.items()}
    terms = [Term(source, compact(w), None if e is None else compact(e)) for source, (w, e) in totals.items()]
    return Affine(tuple(terms), *_total(biases))


def _product(outer: Term, weights: Any, error: Any) -> tuple[Any, Any]:
    """(A ± E)(B ± F) is within |A|F + (E + γ|A|)(|B| + F) of the computed AB."""
    gamma = own_gamma(int(row_lengths(outer.weights).max(initial=0)))
    a, b = magnitude(outer.weights), magnitude(weights)
    relative = a * gamma if outer.error is None else a * gamma + magnitude(outer.error)
    bound = relative @ b if error is None else relative @ (b + magnitude(error)) + a @ magnitude(error)
    return outer.weights @ weights, bound * (1 + gamma)


def _total(parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    if len(parts) == 1:
        return parts[0]
    gamma = own_gamma(2 * len(parts))
    values = [value for value, _ in parts]
    errors = [magnitude(value) * gamma for value in values] + [error for _, error in parts if error is not None]
    return sum(values[1:], values[0]), sum(errors[1:], errors[0]) * (1 + gamma)
