"""Linear bounds on two networks of one shape, through their difference.

Relaxing twin neurons relu(z) and relu(z + d) one by one loses as much as z is wide, however small d is. But
relu(z + d) − relu(z) lies between 0 and d. So the second is rewritten as the first, plus a line in d, plus an error of
the size of d, and an ordinary backward pass then cancels all that the networks share.

Reference: Paulsen et al., ICSE 2020 (ReluDiff) and ASE 2020 (NeuroDiff).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import Propagation
from nnverify.ir.formula import And, Atom, Formula, double_above
from nnverify.ir.interval import Interval, is_unstable
from nnverify.ir.matrix import Sparse, compact, selection
from nnverify.ir.network import Affine, Input, Network, Node, Relu, Term, Twins, rewired, sources
from nnverify.ir.query import Query
from nnverify.ir.rounding import above, below
from nnverify.native.arrays import Vector

_ONE_SIGNED = 2.0**-6  # a difference has one sign if it reaches the other by less than this share


class Gap(NamedTuple):
    """x_i − x_j ≤ limit, for two free inputs."""

    i: int
    j: int
    limit: float


def input_gaps(query: Query, formula: Formula) -> list[Gap]:
    """Those that the formula requires outright."""
    places, gaps = {index: place for place, index in enumerate(query.free.tolist())}, []
    for atom in (part for part in formula.parts if isinstance(part, Atom)) if isinstance(formula, And) else ():
        match sorted(atom.form, key=lambda term: -term[1]):
            case [(("X", i), 1), (("X", j), -1)] if i in places and j in places:
                gaps.append(Gap(places[i], places[j], double_above(atom.limit)))
    return gaps


def difference_bounds(network: Network, twins: Twins, alone: Sequence[Interval], gaps: Sequence[Gap]) -> Interval:
    """Of a fused network's outputs, at the points that keep the gaps. `alone` has its nodes' ranges on the box."""
    if not all(np.isfinite(ends).all() for ends in alone):  # a value may be undefined
        return alone[-1]
    paired, likes = _Paired(alone[0], gaps), dict(twins)
    new, relus = {0: len(paired.nodes) - 1}, dict[str, int]()
    for index, original in network.steps:
        node = rewired(original, new)
        if isinstance(node, Relu) and (twin := relus.get(likes.get(node.name, ""))):
            new[index] = paired.add_twin(node, twin, alone[index])
        else:
            new[index] = paired.add(node, alone[index])
            relus |= {node.name: new[index]} if isinstance(node, Relu) else {}
    return paired.last_range()


class _Paired:
    """A network under construction, with what is known of each node's range."""

    def __init__(self, box: Interval, gaps: Sequence[Gap]) -> None:
        """Of two inputs with a gap, the later is replaced by their difference."""
        size, partners = len(box.lower), {max(i, j): min(i, j) for i, j, _ in gaps}
        partners = {later: first for later, first in partners.items() if first not in partners}
        later, first = np.array(list(partners.items()), int).reshape(-1, 2).T
        lower, upper = box.lower.copy(), box.upper.copy()
        lower[later], upper[later] = below(lower[later] - upper[first]), above(upper[later] - lower[first])
        for i, j, limit in gaps:
            if partners.get(i) == j:
                upper[i] = np.clip(limit, lower[i], upper[i])
            elif partners.get(j) == i:
                lower[j] = np.clip(-limit, lower[j], upper[j])
        rows, columns = np.append(np.arange(size), later), np.append(np.arange(size), first)
        restore = compact(Sparse.summing((size, size), rows, columns, np.ones(len(rows))))
        self._box, self._known = Interval(lower, upper), dict[int, Interval]()
        self.nodes: list[Node] = [Input(size)]
        self.add(Affine.exact([Term(0, restore)], np.zeros(size)), box)

    def add(self, node: Node, known: Interval) -> int:
        self._known[len(self.nodes)] = known
        self.nodes.append(node)
        return len(self.nodes) - 1

    def last_range(self, *extra: Node) -> Interval:
        network = Network((*self.nodes, *extra))
        return Propagation(network, self._box, "linear", self._known, Layout(network), outputs_only=True).ranges[-1]

    def add_twin(self, relu: Relu, twin: int, known: Interval) -> int:
        (first,), second, size = sources(self.nodes[twin]), relu.source, relu.size
        z, y = self._known[first], self._known[second]
        if not len(rows := np.flatnonzero(is_unstable(z) | is_unstable(y))):
            return self.add(relu, known)
        picked, low, high = selection(rows, size), np.full(size, -np.inf), np.full(size, np.inf)
        gap = Affine.exact([Term(first, picked * -1.0), Term(second, picked)], np.zeros(len(rows)))
        low[rows], high[rows] = self.last_range(gap)
        y = self._known[second] = y & Interval(below(z.lower + low), above(z.upper + high))

        # relu(z + d) − relu(z) − d/2 is within ±|d|/2. Where d has one sign, keeping that sign is worth more.
        low, high = np.minimum(low, 0.0), np.maximum(high, 0.0)
        reach, loss = np.maximum(-low, high), _loss(z) + _loss(y)
        is_signed = np.minimum(-low, high) < _ONE_SIGNED * reach
        chosen = (loss > 0) & np.isfinite(reach) & (is_signed | (reach < loss))
        slope, centre = np.where(is_signed, 0.0, 0.5), np.where(is_signed, low / 2 + high / 2, 0.0)
        radius = above(np.where(is_signed, np.maximum(high - centre, centre - low), reach / 2))
        weights = {self.add(relu, known): 1.0 * ~chosen, twin: 1.0 * chosen, second: chosen * slope}
        weights[first] = chosen * -slope
        terms = tuple(Term(source, selection(np.arange(size), size, w)) for source, w in weights.items())
        return self.add(Affine(terms, np.where(chosen, centre, 0.0), np.where(chosen, radius, 0.0)), y.rectified())


def _loss(z: Interval) -> Vector:
    """About how far a ReLU's two lines are apart."""
    return np.maximum(np.minimum(-z.lower, z.upper), 0.0)
