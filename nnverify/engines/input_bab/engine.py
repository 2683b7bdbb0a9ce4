"""Moves subproblems between the search loop and the kernel."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nnverify.bounds.backward import WORK
from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.system import Numbering, RowErrors, System, system_of
from nnverify.bounds.tighten import BACKWARD
from nnverify.engines.input_bab import workspace as ws
from nnverify.engines.input_bab.branch import BY_LOSS, BY_WIDTH
from nnverify.engines.input_bab.kernel import explore
from nnverify.engines.roots import open_case, trust_in_bounds
from nnverify.engines.settle import FORMULA_BUDGET, is_void, settle, settle_unbounded, too_close
from nnverify.ir.interval import Interval
from nnverify.ir.matrix import entry_count
from nnverify.ir.options import Options
from nnverify.ir.query import Candidate, Query
from nnverify.ir.result import Event, Step
from nnverify.ir.rounding import REAL
from nnverify.native.arrays import Vector
from nnverify.native.kernel import Kernel
from nnverify.search.subproblem import Expansion, Subproblem
from nnverify.solvers.rational import RationalSolver

KERNEL = Kernel(explore)

_MAX_NUMPY_ROOTS = 8
_SETTLE_WORK = 5_000_000
# Once this many candidates have shown that there will be no proof, a failed one is no longer pursued.
_MAX_LOST_CAUSES = 200

# A subproblem's state is its misses and its status, then its neurons' lower and upper bounds if it has any.
_MISSES, _STATUS, _BOUNDS = 0, 1, 2


class InputBab:
    batch_size = ws.MAX_BATCH

    def __init__(self, query: Query, options: Options, tell: Callable[[Event], None]) -> None:
        self._query, self._options, self._tell = query, options, tell
        self.order, self.trusts = options.select, trust_in_bounds(options)
        self._methods = BACKWARD if options.intermediate == "recomputed" else 0
        self._axis = BY_WIDTH if options.branch == "longest" else BY_LOSS
        self._idle_spaces: list[ws.Workspace] = []
        self._lost_causes = 0
        self._rationals = RationalSolver(FORMULA_BUDGET)

    def start(self) -> Expansion:
        query = self._query
        # NumPy needs nothing loaded and has BLAS, but the kernel is faster on many boxes or sparse weights.
        is_dense = query.network.pass_work <= sum(map(entry_count, query.network.matrices))
        is_needed = self._options.tighten is not None or not self._methods
        use_numpy = is_needed or (is_dense and not query.is_renumbered and len(query.cases) <= _MAX_NUMPY_ROOTS)
        roots = (self._root(case, use_numpy) for case in range(len(query.cases)))
        return Expansion(open=[root for root in roots if root], nodes=len(query.cases) if use_numpy else 0)

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        for position, subproblem in enumerate(subproblems):
            if subproblem.state[_STATUS] != ws.PLAIN or not np.isfinite(subproblem.box).all():
                expansion = self._follow_up(subproblem)
                others = [*subproblems[:position], *subproblems[position + 1 :]]
                return expansion._replace(open=[*expansion.open, *others])
        return self._explore(subproblems, budget)

    def _trace(self, text: str) -> None:
        if self._options.trace:
            self._tell(Step(text))

    def _root(self, case: int, use_numpy: bool) -> Subproblem | None:
        query = self._query
        whole = Subproblem(case, query.box(case), -np.inf, 1 / len(query.cases), np.zeros(_BOUNDS), case)
        if is_void(query, whole, self._rationals):
            return None
        if not use_numpy:
            return whole
        ranges, bound, is_refuted, goal = open_case(query, case, self._options, by_clause=False)
        self._trace(f"bound    the root's margin is at least {bound:.6g}")
        if is_refuted:
            return None
        neurons = self._numbering.bounds(ranges).part(slice(len(query.free), None))
        return whole._replace(bound=bound, state=np.concatenate([whole.state, *neurons]), goal=goal)

    def _follow_up(self, subproblem: Subproblem) -> Expansion:
        """For a subproblem that is unbounded, or whose candidate was no witness."""
        if not np.isfinite(subproblem.box).all():
            return settle_unbounded(self._query, subproblem)
        status, settled = subproblem.state[_STATUS], Expansion(open=[subproblem])
        if status != ws.SUSPECT and self._lost_causes < _MAX_LOST_CAUSES:
            settled = settle(self._query, subproblem)._replace(nodes=1, work=_SETTLE_WORK)
            self._lost_causes += 10 * len(settled.candidates)  # exact solving is slow
        if not settled.open:
            return settled
        if status == ws.HOPELESS or self._lost_causes >= _MAX_LOST_CAUSES:
            return settled._replace(open=[], undecided=[too_close(self._query, subproblem)])
        children = self._explore([subproblem], 0)
        return children._replace(candidates=[*settled.candidates, *children.candidates], work=_SETTLE_WORK)

    def _assess(self, notes: Vector, candidate: Candidate) -> None:
        """Count it as a lost cause if no box around it, however small, could be proved."""
        is_curved = not self._query.network.is_piecewise_linear
        if notes[ws.STATUS] == ws.SUSPECT:
            self._lost_causes += 1
        elif notes[ws.STATUS] == ws.HOPELESS and is_curved:  # at a pole or a jump, where more will be
            self._lost_causes += _MAX_LOST_CAUSES // 10
        elif self._query.precision != REAL or is_curved:
            ranges = linear_ranges(self._query.network, Interval(candidate.point, candidate.point))
            if not self._query.conditions.refuted(candidate.case, ranges[-1].lower):
                self._lost_causes += 1
            elif notes[ws.STATUS] == ws.TIED:
                notes[ws.STATUS] = ws.SUSPECT  # no tie at all: a smaller box has less slack

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering(self._query.network)

    @cached_property
    def _system(self) -> tuple[System, RowErrors]:
        KERNEL.prepare(self._tell)
        return system_of(self._numbering, int(np.diff(self._query.conditions.atom_starts).max()))

    def _explore(self, subproblems: Sequence[Subproblem], budget: int, axis: int | None = None) -> Expansion:
        system, errors = self._system
        try:
            space = self._idle_spaces.pop()
        except IndexError:
            space = ws.Workspace.allocate(system, self._query.conditions, bool(self._query.proof))
        pool = space.pool
        for slot, subproblem in enumerate(reversed(subproblems)):
            _put(pool, slot, subproblem)
        pool.counts[ws.COUNT] = len(subproblems)
        budget, axis = budget if KERNEL.is_native else budget // 1000, self._axis if axis is None else axis
        rules = ws.Rules(budget, axis, self._methods, int(self._lost_causes >= _MAX_LOST_CAUSES))
        space.backward.journal.begin(self._query.proof)
        KERNEL(errors, self._query.conditions, space, rules)
        space.backward.journal.hand_over(self._query.proof)
        candidates = []
        if (finder := pool.counts[ws.FINDER]) >= 0:
            candidates.append(Candidate(int(pool.notes[finder, ws.CASE]), space.candidate.copy()))
            self._assess(pool.notes[finder], candidates[0])
        left = [self._take(pool, slot) for slot in range(pool.counts[ws.COUNT])]
        expansion = Expansion(left, candidates, [], int(pool.counts[ws.NODES]), int(space.backward.counts[WORK]))
        self._idle_spaces.append(space)
        return expansion

    def _known_ranges(self, subproblem: Subproblem) -> dict[int, Interval]:
        """The bounds in its state, by affine node."""
        if len(subproblem.state) == _BOUNDS:
            return {}
        return self._numbering.ranges(Interval(*np.hstack([subproblem.box, subproblem.state[_BOUNDS:].reshape(2, -1)])))

    def _take(self, pool: ws.Pile, slot: int) -> Subproblem:
        notes, lower, upper, inputs = (pool.notes[slot], pool.lower[slot], pool.upper[slot], len(self._query.free))
        case, box = int(notes[ws.CASE]), Interval(lower[:inputs].copy(), upper[:inputs].copy())
        whole = self._query.box(case)
        share = np.prod((box.upper - box.lower) / (whole.upper - whole.lower), where=whole.lower < whole.upper)
        state = np.concatenate([notes[[ws.MISSES, ws.STATUS]], lower[inputs:], upper[inputs:]])
        bound, goal = float(notes[ws.BOUND]), int(notes[ws.GOAL])
        return Subproblem(case, box, bound, float(share) / len(self._query.cases), state, goal)


def _put(pool: ws.Pile, slot: int, subproblem: Subproblem) -> None:
    case, box, bound, _, state, goal = subproblem
    inputs = len(box.lower)
    pool.notes[slot, [ws.CASE, ws.BOUND, ws.GOAL, ws.MISSES, ws.STATUS]] = case, bound, goal, *state[:_BOUNDS]
    pool.lower[slot, :inputs], pool.upper[slot, :inputs] = box
    ends = state[_BOUNDS:].reshape(2, -1) if len(state) > _BOUNDS else (-np.inf, np.inf)
    pool.lower[slot, inputs:], pool.upper[slot, inputs:] = ends
