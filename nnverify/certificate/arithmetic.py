"""The checker's two computations: intervals forwards, and the bound that some multipliers give, backwards.

Arrays have a row for each goal or each bound. `ranges[goal]` has a row of lower ends and a row of upper ends.
A sum of n products, computed in any order, is off by at most γ·Σ|products| + TINY; see `ir/rounding.py`.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from nnverify.ir.matrix import Sparse, absolute, compact, sparse
from nnverify.ir.network import Affine, Node, Relu, Term
from nnverify.ir.rounding import TINY, above, below, own_gamma
from nnverify.native.arrays import Floats, Indices

rational: Any = np.frompyfunc(Fraction, 1, 1)


class System:
    """A network of affine maps and ReLUs. Its variables are its inputs, and then what each ReLU reads."""

    def __init__(self, nodes: Sequence[Node], forms: int) -> None:
        """From the node `forms` on, nothing may read a ReLU: it is there to make variables of an affine node."""
        self.nodes, self.forms, self.size = nodes, forms, 0
        self.relus = {index: node.source for index, node in enumerate(nodes) if isinstance(node, Relu)}
        self.spans: dict[int, slice] = {}  # the variables of node 0 and of each ReLU
        for index, node in enumerate(nodes):
            if not isinstance(node, Affine):
                self.spans[index] = slice(self.size, self.size + node.size)
                self.size += node.size
        # Eight times what the longest sum needs, which also pays for the rounding of the error bounds themselves.
        self.gamma = own_gamma(4 * sum(node.size + len(getattr(node, "terms", ())) for node in nodes))
        self.sizes = [[absolute(term.weights) for term in getattr(node, "terms", ())] for node in nodes]

    def extended(
        self, ranges: Floats, count: int, rows: Indices, variables: Indices, weights: Floats
    ) -> tuple["System", Floats]:
        """With so many new variables, each a weighted sum of inputs and of ReLUs' outputs. Also their ranges."""
        terms = []
        for index, span in self.spans.items():
            if (
                index < self.forms
                and (own := (span.start <= variables) & (variables < span.stop) & (weights != 0)).any()
            ):
                entries = rows[own], variables[own] - span.start, weights[own]
                terms.append(Term(index, compact(Sparse.summing((count, span.stop - span.start), *entries))))
        system = System(
            [*self.nodes, Affine.exact(terms, np.zeros(count)), Relu(len(self.nodes), count, "")], self.forms
        )
        (implied,) = Enclosure(system, np.pad(ranges, [(0, 0), (0, count)])[None]).ranges
        return system, np.hstack([ranges, implied[:, self.size :]])


@lru_cache(256)
def _in_rationals(node: Affine) -> tuple[Sequence[Term], bool]:
    """Its terms, and whether they are all that there is to it."""
    exact = node.exact_terms()
    nearest = ((source, m, rational(m.values)) for source, weights, _ in node.terms for m in [sparse(weights)])
    terms = [Term(s, Sparse(m.shape, m.rows, m.columns, np.array(v, object))) for s, m, v in exact or nearest]
    return terms, exact is not None


class Enclosure:
    """What intervals make of some goals' ranges. Each node's interval rests only on the variables before it."""

    def __init__(self, system: System, ranges: Floats) -> None:
        self.system, self.ranges = system, ranges.copy()  # each variable's interval, whatever its own range is
        self.extents: list[Floats] = []  # of each node: at least |value|
        self.slack: dict[int, Floats] = {}  # of an affine node: its own error, and the rounding of a pass through it
        self.largest = np.ones(len(ranges))  # of any value or partial sum
        intervals: list[tuple[Floats, Floats]] = []
        for index, node in enumerate(system.nodes):
            if isinstance(node, Affine):
                zero = np.zeros((len(ranges), node.size))
                centre, radius, size, error = zero + node.bias, zero, zero + np.abs(node.bias), node.bias_error
                for (source, weights, doubt), sizes in zip(node.terms, system.sizes[index], strict=True):
                    (lower, upper), extent = intervals[source], self.extents[source]
                    centre = centre + (lower + upper) / 2 @ weights.T
                    radius = radius + ((upper - lower) / 2 + TINY) @ sizes.T
                    size = size + extent @ sizes.T
                    error = error if doubt is None else error + extent @ doubt.T
                self.slack[index] = slack = error + system.gamma * (size + error) + TINY
                self.largest = np.maximum(self.largest, (size + slack).max(axis=1, initial=0.0))
                lower, upper = centre - radius - slack, centre + radius + slack
            else:
                lower, upper = ranges[:, 0, system.spans[index]], ranges[:, 1, system.spans[index]]
            if isinstance(node, Relu):
                least, most = intervals[node.source]
                self.ranges[:, 0, system.spans[index]], self.ranges[:, 1, system.spans[index]] = least, most
                lower, upper = np.maximum(np.maximum(lower, least), 0.0), np.maximum(np.minimum(upper, most), 0.0)
            intervals.append((lower, upper))
            self.extents.append(np.maximum(np.abs(lower), np.abs(upper)))
        self.largest = np.maximum(self.largest, self.extents[0].max(axis=1, initial=0.0))


class Relaxation:
    """Linear bounds on some goals: in doubles, rounded down, or exact if their ranges are rationals."""

    def __init__(self, enclosure: Enclosure, ranges: Any, ancestors: Indices | None = None) -> None:
        """The enclosure is of the same goals, or has an ancestor of each."""
        self._enclosure, self._ancestors, self.is_exact = enclosure, ancestors, ranges.dtype == object
        self._lower, self._upper = lower, upper = ranges[:, 0], ranges[:, 1]
        zero = rational(0) if self.is_exact else 0.0
        # h = max(z, 0) and g = max(−z, 0): their least values, and how far each can grow from there.
        self._h, self._g, high, low = (np.maximum(end, zero) for end in (lower, -upper, upper, -lower))
        self._rise, self._fall = high - self._h, low - self._g
        self._slope, self._chord = high > low, high / (high + low + (high + low == 0))

    def least(self, pending: dict[int, Any], goals: Indices, given: Any = None) -> tuple[Any, Any]:
        """A lower bound on Σ pending[node]·(the node's value), for a row of multipliers on each of these goals.

        An affine node hands its multipliers down to its sources. A ReLU with the multiplier λ hands down any μ at
        all, and leaves λ·max(z, 0) − μz, whose minimum is at an end of z's range or at 0. Where `given` is NaN,
        μ is λ times the slope of the chord if λ < 0, and otherwise of 0 or z, whichever is closer over the range.

        Also returns the multipliers a that reach the inputs. Moving x_i by d from its best end adds |a_i|·d.
        """
        enclosure, system = self._enclosure, self._enclosure.system
        wider = goals if self._ancestors is None else self._ancestors[goals]
        gamma, number = (0, rational) if self.is_exact else (system.gamma, np.asarray)
        total, paid = number(np.zeros(len(goals))), number(np.zeros(len(goals)))

        def hand_down(source: int, multipliers: Any) -> None:
            if source in pending:
                multipliers = multipliers + pending[source]
                paid[:] += gamma * _dot(np.abs(multipliers), number(enclosure.extents[source][wider]))
            pending[source] = multipliers

        for index in range(max(pending, default=len(system.nodes) - 1), 0, -1):
            node, lam = system.nodes[index], pending.pop(index, 0)
            if isinstance(node, Affine) and np.any(lam):
                terms, is_whole = _in_rationals(node) if self.is_exact else (node.terms, False)
                total += lam @ number(node.bias)
                paid += 0 if is_whole else _dot(np.abs(lam), number(enclosure.slack[index][wider]))
                for term in terms:
                    hand_down(term.source, lam @ term.weights)
            elif isinstance(node, Relu):
                own = goals, system.spans[index]
                mu = np.maximum(lam, 0) * self._slope[own] + np.minimum(lam, 0) * self._chord[own]
                if given is not None:  # otherwise these two terms are 0: a stable neuron has μ = λ, or μ = 0
                    mu = np.where(given[:, own[1]] == given[:, own[1]], given[:, own[1]], mu)
                    nearest = (lam - mu) * self._h[own] + mu * self._g[own]
                    total += nearest.sum(axis=1)
                    paid += gamma * np.abs(nearest).sum(axis=1)
                paid -= np.einsum(
                    "ij->i", np.minimum(np.minimum((lam - mu) * self._rise[own], mu * self._fall[own]), 0)
                )
                hand_down(node.source, mu)

        own = goals, system.spans[0]
        slopes = pending.get(0, 0 * self._lower[own])
        cheapest = np.minimum(slopes * self._lower[own], slopes * self._upper[own])
        least = total + cheapest.sum(axis=1) - (paid + gamma * np.abs(cheapest).sum(axis=1)) * (1 + gamma)
        return least if self.is_exact else below(least - TINY * enclosure.largest[wider]), slopes


def clipped(boxes: Floats, least: Floats, slopes: Floats) -> Floats:
    """The part of each box where least + Σ|a_i|·d_i can be at most 0. A NaN clips nothing."""
    lower, upper, reach = boxes[:, 0], boxes[:, 1], above(-least[:, None] / np.abs(slopes))
    lowest = np.fmax(lower, np.where(slopes < 0, below(upper - reach), lower))
    return np.stack([lowest, np.fmin(upper, np.where(slopes > 0, above(lower + reach), upper))], axis=1)


def _dot(a: Any, b: Any) -> Any:
    return np.einsum("ij,ij->i", a, b)
