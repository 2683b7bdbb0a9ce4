"""Moves subproblems between the search loop and the clauses' trees, and restarts them on tighter roots."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nnverify.attack.execution import Execution
from nnverify.bounds.dual import KERNEL
from nnverify.bounds.layout import in_groups
from nnverify.engines.relu_bab.notes import Notes
from nnverify.engines.relu_bab.root import Root
from nnverify.engines.relu_bab.tree import Bundle, Outcome, Tree, margins
from nnverify.engines.roots import open_case, trust_in_bounds
from nnverify.engines.settle import FORMULA_BUDGET, is_void, settle, settle_unbounded
from nnverify.engines.stated import note_clauses
from nnverify.engines.task import Finding, Setting, clauses_of
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.options import Options
from nnverify.ir.query import Candidate, Clause, Query
from nnverify.ir.result import Event, Step
from nnverify.search.memory import free_bytes
from nnverify.search.subproblem import Expansion, Subproblem, Undecided
from nnverify.solvers.rational import RationalSolver

_MOST_BYTES, _SHARE_OF_MEMORY = 2**30, 0.5  # for all trees and their open subproblems
_LEAST_WORK = 2_000_000  # of a root or a leaf
_WORTH_A_RESTART = 0.05  # the share of its gap that a tighter root must close


class _Leaf(NamedTuple):
    tree: Tree
    steps: Iterator[Finding]
    nbytes: int


class ReluBab:
    """A subproblem's state is an empty array for a whole case, then a clause's `Tree`, a `Bundle` or a `_Leaf`."""

    batch_size, order = 4, "worst"

    def __init__(self, query: Query, options: Options, tell: Callable[[Event], None]) -> None:
        self._setting, self._query, self._options, self._tell = Setting(query, options, tell), query, options, tell
        self.trusts, self._execution = trust_in_bounds(options), Execution(query.network)
        self.roots: dict[int, Root] = {}
        """The tightest of each open case. Its trees may still grow on an older one."""
        self._held: WeakKeyDictionary[Tree, int] = WeakKeyDictionary()  # bytes, with those of its subproblems
        self._room = min(_MOST_BYTES, _SHARE_OF_MEMORY * free_bytes(options.memory_limit))
        self._lock, self._patience = threading.Lock(), 0.0
        self._work = 0  # since the last restart
        self._rationals = RationalSolver(FORMULA_BUDGET)

    def start(self) -> Expansion:
        """A root is costly, so its work is counted in advance, and the attack has its share first."""
        query, cases = self._query, range(len(self._query.cases))
        roots = [Subproblem(case, query.box(case), -np.inf, 1 / len(cases), np.zeros(0), case) for case in cases]
        return Expansion(roots, work=query.network.pass_work * min(len(query.free), 1000))

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        """Depth first, so that bundles are full."""
        stack, step, nodes, work = list(reversed(subproblems)), Expansion(), 0, 0
        while stack and work <= budget and not step.candidates and not step.undecided:
            step = self._step(stack)
            stack += step.open
            nodes, work = nodes + step.nodes, work + step.work
        self._work += work
        return step._replace(open=stack, nodes=nodes, work=work)

    def is_restart_due(self, is_stuck: bool = False) -> bool:
        return not is_stuck and 0 < self._patience < self._work

    def restart(self, left: Expansion) -> Expansion:
        """A clause keeps its tree unless the tighter root is worth starting again."""
        coming = sum(root.reconsider() for root in self.roots.values())
        self._patience = sum(root.patience for root in self.roots.values())
        if not self.is_restart_due():
            return left
        if coming:  # counted in advance, so that the attack has its share before a long refinement
            return left._replace(work=coming)
        trees = list(filter(None, dict.fromkeys(map(_tree_of, [*left.open, *(u.subproblem for u in left.undecided)]))))
        replaced: dict[Tree | None, Subproblem | None] = {}
        self.roots = {case: self.roots[case] for case in {tree.subproblem.case for tree in trees}}
        for case, old in self.roots.items():
            own = [tree for tree in trees if tree.subproblem.case == case]
            self.roots[case] = root = old.refined()
            note_clauses(self._query, case, root.goal, root.ranges)
            fresh = self._trees(root, [tree.subproblem for tree in own], [tree.clause for tree in own])
            for tree, new in zip(own, fresh, strict=True):
                if new is None or new.bound > (1 - _WORTH_A_RESTART) * tree.subproblem.bound:
                    replaced[tree] = new
            self._say("optimised slopes" if old.leaves == 1 else f"{old.leaves} leaves for each range", root, fresh)
        self._work, self._patience = 0, sum(root.patience for root in self.roots.values())
        kept = [subproblem for subproblem in left.open if _tree_of(subproblem) not in replaced]
        undecided = [item for item in left.undecided if _tree_of(item.subproblem) not in replaced]
        return Expansion([*kept, *filter(None, replaced.values())], (), undecided)

    def _step(self, stack: list[Subproblem]) -> Expansion:
        subproblem = stack.pop()
        state, tree = subproblem.state, _tree_of(subproblem)
        if tree is None:
            return self._open_case(subproblem)
        if tree.is_settled:
            return Expansion()
        if isinstance(state, _Leaf):
            for step in state.steps:
                if isinstance(step, Candidate):
                    return Expansion([subproblem], [step], work=_LEAST_WORK)
                if isinstance(step, Undecided):
                    return Expansion([subproblem], undecided=[step], work=_LEAST_WORK)
            return Expansion(work=_LEAST_WORK)
        with self._lock:
            has_room = sum(self._held.values()) < self._room
        width = tree.dual.width if has_room else 2  # a deep search in single steps holds next to nothing
        if isinstance(state, Tree):
            return self._after(tree, tree.plant(has_room), [], width)
        bundles = [state]
        while stack and isinstance(more := stack[-1].state, Bundle) and more.tree is tree:
            if sum(len(bundle.shares) for bundle in bundles) + len(more.shares) > 0.6 * width:
                break
            bundles.append(stack.pop().state)
        return self._after(tree, tree.grow(bundles), bundles, width)

    def _open_case(self, subproblem: Subproblem) -> Expansion:
        query, case = self._query, subproblem.case
        if is_void(query, subproblem, self._rationals):
            return Expansion(nodes=1, work=_LEAST_WORK)
        ranges, bound, is_refuted, goal = open_case(query, case, self._options)
        work = _LEAST_WORK + query.network.pass_work
        if is_refuted:
            return Expansion(nodes=1, work=work)
        clauses = [c for c in clauses_of(query, case) if not (ranges[-1].lower[c.forms] > c.limits).any()]
        try:
            root = Root(query, ranges, goal, self._options.threads)
        except UnsuitedError as error:
            return Expansion(undecided=[Undecided(subproblem._replace(bound=bound), error.cause)], nodes=1, work=work)
        work += 3 * root.reduced.unstable * query.network.pass_work // 2
        if not root.reduced.is_finite:
            return settle_unbounded(query, subproblem)
        own = subproblem._replace(share=subproblem.share / max(len(clauses), 1), goal=goal)
        trees = self._trees(root, [own] * len(clauses), clauses)
        self._say("linear bounds", root, trees)
        left = sorted(filter(None, trees), key=lambda tree: -tree.bound)
        if not left or (all(tree.state.is_tied for tree in left) and not settle(query, own, ranges).open):
            return Expansion(nodes=1, work=work)
        if root.dual.is_rectified:
            KERNEL.prepare(self._tell)
        self.roots[case] = root
        self._patience += root.patience
        return Expansion(left, nodes=1, work=work)

    def _trees(self, root: Root, subproblems: list[Subproblem], clauses: list[Clause]) -> list[Subproblem | None]:
        """None for a clause that the root refutes."""
        trees: list[Subproblem | None] = []
        for first in range(0, len(clauses), root.dual.width):
            optimum, is_refuted = root.bound(own := clauses[first : first + root.dual.width])
            if proof := self._query.proof:
                goals = np.array([proof.clause_goal(subproblems[0].case, clause.number) for clause in own])
                Notes(proof, root.dual).refuted(goals, optimum, is_refuted, np.array([c.label for c in own]))
            for column, (clause, margin) in enumerate(zip(own, margins(root.dual, optimum), strict=True)):
                subproblem, part = subproblems[first + column]._replace(bound=margin), optimum.part(np.array([column]))
                trees.append(
                    None if is_refuted[column] else Tree(self._setting, subproblem, clause, root, part).subproblem
                )
        return trees

    def _after(self, tree: Tree, outcome: Outcome, parents: list[Bundle], width: int) -> Expansion:
        """The worst subproblems come last, and a leaf is worse than any."""
        (bundle, weakest, work), nodes = outcome, max(1, 2 * sum(len(parent.shares) for parent in parents))
        with self._lock:
            self._held[tree] = self._held.get(tree, tree.nbytes) + bundle.nbytes - sum(p.nbytes for p in parents)

        def subproblem(part: Bundle, state: Bundle | _Leaf) -> Subproblem:
            return tree.subproblem._replace(bound=part.splits.bound.min(), share=part.shares.sum(), state=state)

        inner = np.flatnonzero(bundle.splits.row >= 0)
        parts = in_groups(inner, width / 2)
        children = [subproblem(part, part) for part in map(bundle.part, reversed(parts))]
        for leaf in map(bundle.part, np.flatnonzero(bundle.splits.row < 0)[::-1, None]):
            children.append(subproblem(leaf, _Leaf(tree, tree.finish(leaf), leaf.nbytes)))
        if self._options.trace:
            self._trace(bundle, nodes)
        case, conditions = tree.subproblem.case, self._query.conditions
        forms = self._execution.values(weakest[:, None])[-1]
        is_candidate = children and conditions.margin(case, conditions.atom_margins(case, forms))[0] <= 0
        point = [Candidate(case, weakest)]
        return Expansion(children, point if is_candidate else [], (), nodes, work, point)

    def _trace(self, bundle: Bundle, nodes: int) -> None:
        self._tell(Step(f"bound    {nodes} subproblems, of which {nodes - len(bundle.shares)} are pruned"))
        for bound, row in zip(bundle.splits.bound, bundle.splits.row, strict=True):
            action = (
                f"split    {bundle.tree.root.reduced.neurons[row]}" if row >= 0 else "leaf     every phase is fixed"
            )
            self._tell(Step(f"{action}, where the margin is at least {bound:.6g}"))

    def _say(self, method: str, root: Root, trees: list[Subproblem | None]) -> None:
        if self._options.verbose:
            bounds = [tree.bound for tree in trees if tree]
            left = f"{len(bounds)} clauses open, the worst at a margin of {min(bounds):.3g}" if bounds else "proved"
            self._tell(f"relu-bab: {method}: {root.reduced.unstable:,} neurons left; {left}")


def _tree_of(subproblem: Subproblem) -> Tree | None:
    state = subproblem.state
    return state.tree if isinstance(state, Bundle | _Leaf) else state if isinstance(state, Tree) else None
