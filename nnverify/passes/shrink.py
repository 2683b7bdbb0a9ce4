"""Rewrites a query over its unstable neurons alone, with one explicit matrix before each nonlinear node."""

from dataclasses import replace

import numpy as np

from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.reduced import MAX_ENTRIES, Reduced, reduce
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import compact, entry_count, sparse
from nnverify.ir.network import Affine, Input, Network, Node, Term, sources, with_sources
from nnverify.ir.problem import hull
from nnverify.ir.query import Query
from nnverify.ir.rounding import REAL
from nnverify.passes.fuse import fuse


def without_chains(query: Query, threads: int, reduced: Reduced | None = None) -> Query:
    """The new network holds on the hull of the query's boxes. `reduced` may give it for that hull."""
    if not query.network.has_chains:
        return query
    if query.proof:  # its steps name the exported neurons
        return query._replace(network=_multiplied_out(query.network))
    if reduced is None:
        whole = hull(query.cases)
        box = Interval(whole.lower, whole.upper).part(query.free)
        reduced = reduce(query.network, linear_ranges(query.network, box, threads=threads), threads)
    if not reduced.is_finite and sum(map(entry_count, query.network.matrices)) < MAX_ENTRIES:
        return query._replace(network=_multiplied_out(query.network))  # a smaller box may yet have bounds
    return query._replace(network=_network_of(reduced), is_renumbered=True)


def _multiplied_out(network: Network) -> Network:
    def explicit(term: Term) -> Term:
        return Term(term.source, sparse(term.weights), None if term.error is None else sparse(term.error))

    nodes = [replace(n, terms=tuple(map(explicit, n.terms))) if isinstance(n, Affine) else n for n in network.nodes]
    return fuse(Network(tuple(nodes)), REAL, may_chain=False)


def _network_of(reduced: Reduced) -> Network:
    nodes: list[Node] = [Input(reduced.inputs)]
    spans = {0: slice(0, reduced.inputs)}  # the columns of each node
    for node, rows, strips in reduced.stages:
        weights = np.zeros((rows.stop - rows.start, reduced.inputs + rows.start))
        for own, columns, values in strips:
            weights[own.start - rows.start : own.stop - rows.start, columns] = values
        operands = np.split(np.arange(len(weights)), len(sources(node)) if node else 1)
        for operand in operands:
            blocks = {source: weights[operand, span] for source, span in spans.items()}
            terms = tuple(Term(source, compact(block)) for source, block in blocks.items() if block.any())
            nodes.append(Affine(terms, reduced.bias[rows][operand], reduced.slack[rows][operand]))
        if node:
            first, size = reduced.inputs + rows.start, len(operands[0])
            spans[len(nodes)] = slice(first, first + size)
            nodes.append(with_sources(node._replace(size=size), list(range(len(nodes)))[-len(operands) :]))
    return Network(tuple(nodes))
