"""`input-bab` one box at a time, from Python: for the choices of the original paper, and for the trace.

The kernel still bounds, clips and halves each box. What comes before that here is the LP, and the trial splits.
"""

from collections.abc import Sequence

import numpy as np

from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.reduced import reduce
from nnverify.engines.input_bab.engine import InputBab
from nnverify.ir.interval import Interval
from nnverify.search.subproblem import Expansion, Subproblem

_MAX_CLAUSES = 256  # beyond it, a box goes without its LPs
_NODE_WORK = 1_000_000


class StepwiseInputBab(InputBab):
    batch_size = 1

    def _explore(self, subproblems: Sequence[Subproblem], budget: int, axis: int | None = None) -> Expansion:
        (subproblem,), name = subproblems, self._describe(subproblems[0].box)
        bound = self._bound_by_lp(subproblem) if self._options.bound == "lp" else -np.inf
        if bound > 0:
            self._trace(f"prune    {name}: the LP gives a margin of at least {bound:.6g}")
            return Expansion(nodes=1, work=_NODE_WORK)
        result = super()._explore(
            subproblems, 0, self._smart_axis(subproblem) if self._options.branch == "smart" else axis
        )
        children = [child._replace(bound=max(child.bound, bound)) for child in result.open]
        if not children:
            self._trace(f"prune    {name}: linear bounds refute it")
        else:
            self._trace(f"bound    {name}: the margin is at least {children[0].bound:.6g}")
        if len(children) > 1:
            self._trace(f"split    after clipping, into {' and '.join(self._describe(c.box) for c in children)}")
        for candidate in result.candidates:
            self._trace(f"try      the input {self._describe(Interval(candidate.point, candidate.point))}")
        return result._replace(open=children, work=_NODE_WORK)

    def _bound_by_lp(self, subproblem: Subproblem) -> float:
        from nnverify.solvers.clause_lp import ClauseLP

        network, known = self._query.network, self._known_ranges(subproblem)
        ranges = linear_ranges(network, subproblem.box, "linear" if self._methods else "interval", known)
        reduced, clauses = reduce(network, ranges), self._query.conditions.clauses(subproblem.case, _MAX_CLAUSES)
        if clauses is None or not reduced.is_finite:
            return -np.inf
        return min(ClauseLP(reduced, clause).least_margin()[0] for clause in clauses)

    def _smart_axis(self, subproblem: Subproblem) -> int:
        """Try each split, bound both halves with the Wong-Kolter dual, and take the split whose worse half is best."""
        lower, upper = subproblem.box
        middle, axes = lower / 2 + upper / 2, np.arange(len(lower))

        def bound(half: Interval) -> float:
            forms = linear_ranges(self._query.network, half, "parallel")[-1]
            return self._query.conditions.least_margin(subproblem.case, forms.lower)

        def merit(axis: int) -> tuple[float, float]:
            cut = axes == axis
            halves = Interval(lower, np.where(cut, middle, upper)), Interval(np.where(cut, middle, lower), upper)
            return min(map(bound, halves)), upper[axis] - lower[axis]

        return max(axes[lower < upper].tolist(), key=merit, default=0)

    def _describe(self, box: Interval) -> str:
        ends = zip(*map(self._query.all_inputs, box), strict=True)
        sides = [f"[{lower:.6g}, {upper:.6g}]" if lower < upper else f"{lower:.6g}" for lower, upper in ends]
        return " x ".join(sides[:8] + ["..."] * (len(sides) > 8))
