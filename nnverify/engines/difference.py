"""`difference`: for two networks of one shape. `auto` gives it turns beside `input-bab`; it is never chosen by name.

Accepts: a query with twin neurons, on bounded boxes. Meant for few free inputs and a tight tolerance.
Method: bounds each box through the networks' difference, and halves the input that widens the first layer most. A box
    costs a thousand times what it does in `input-bab`, and may be tens of times wider in each input.
Sound: yes, with rounding accounted for.
Complete: no. It leaves counterexamples to the attack, and ties to the other engine.
After: Paulsen et al., ICSE 2020 (ReluDiff).
"""

from collections.abc import Callable, Sequence

import numpy as np

from nnverify.bounds.difference import difference_bounds, input_gaps
from nnverify.bounds.linear import linear_ranges
from nnverify.engines.settle import too_close
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import absolute
from nnverify.ir.network import Affine
from nnverify.ir.options import Options
from nnverify.ir.query import Query
from nnverify.ir.result import Event
from nnverify.search.subproblem import Expansion, Subproblem

_NODE_WORK = 20_000  # for each pair of nodes: a layer's difference takes a pass through all before it


class Difference:
    batch_size, order, trusts = 1, "mixed", ""

    def __init__(self, query: Query, options: Options, tell: Callable[[Event], None]) -> None:
        self._query, nodes = query, query.network.nodes
        self._gaps = [input_gaps(query, case.formula) for case in query.cases]
        first = [t.weights for node in nodes if isinstance(node, Affine) for t in node.terms if t.source == 0]
        self._influence = sum((absolute(w).T @ np.ones(w.shape[0]) for w in first), np.zeros(len(query.free)))
        self._work = _NODE_WORK * len(nodes) ** 2 + query.network.pass_work * sum(node.size for node in nodes)

    def start(self) -> Expansion:
        cases = range(len(self._gaps))
        return Expansion([Subproblem(k, self._query.box(k), -np.inf, 1 / len(cases), np.zeros(0)) for k in cases])

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        (subproblem,), query, done = subproblems, self._query, Expansion(nodes=1, work=self._work)
        case, (lower, upper) = subproblem.case, subproblem.box
        least = difference_bounds(query, linear_ranges(query.network, subproblem.box), self._gaps[case]).lower
        if query.conditions.refuted(case, least):
            return done
        middle = lower / 2 + upper / 2
        if not (can_split := (lower < middle) & (middle < upper)).any():
            return done._replace(undecided=[too_close(query, subproblem)])
        cut = np.arange(len(lower)) == np.argmax(np.where(can_split, (upper - lower) * self._influence, -1.0))
        halves = Interval(lower, np.where(cut, middle, upper)), Interval(np.where(cut, middle, lower), upper)
        child = subproblem._replace(bound=query.conditions.least_margin(case, least), share=subproblem.share / 2)
        return done._replace(open=[child._replace(box=half) for half in halves])


make = Difference
