"""`auto`: the two branch-and-bound engines, chosen by the problem's structure and then by their progress.

Accepts: what either accepts.
Method: with few free inputs `input-bab` goes first, and with many `relu-bab`. Where both are plausible they take
    turns of growing length, each keeping its own search, and the one that is on course to finish first gets most.
Sound and complete: as they are, since each searches the whole region.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from nnverify.engines import make_engine
from nnverify.engines.roots import trust_in_bounds
from nnverify.ir.matrix import row_lengths
from nnverify.ir.network import Affine, Network
from nnverify.ir.options import Options
from nnverify.ir.query import MAX_CLAUSES, Query
from nnverify.ir.result import Event
from nnverify.passes.shrink import without_chains
from nnverify.search.subproblem import Engine, Expansion, Restarting, Subproblem

if TYPE_CHECKING:
    from nnverify.engines.relu_bab.engine import ReluBab

# Free inputs in one box, up to which splitting them is the favourite, and up to which it is tried at all.
_FEW_IF_DENSE, _FEW_IF_CHAINED, _FEW_IF_CURVED, _MANY_INPUTS = 12, 24, 40, 64
_MANY_IF_LOCAL, _LOCAL_READS = 512, 8
_MANY_BOXES = 32
_FIRST_TURN = 300_000_000  # of work
_LEAD = 8  # how much longer the turn of the likelier engine is


@dataclass
class _Contender:
    name: str
    engine: Engine | None = None
    left: Expansion | None = None  # between its turns
    work: int = 0
    proved: float = 0.0

    @property
    def work_to_come(self) -> float:
        """Trees are lopsided, so this is only good for comparing."""
        return self.work * (1 - self.proved) / self.proved if self.proved > 0 else math.inf


def plan(query: Query) -> tuple[list[str], str]:
    """The engines to use, the favourite first, and why."""
    free = max(int(np.count_nonzero(box.lower < box.upper)) for box, _ in query.cases)
    inputs = f"{free:,} free input{'s' * (free != 1)}"
    if len(query.cases) > _MANY_BOXES and free <= _MANY_INPUTS:
        return ["input-bab"], f"{len(query.cases):,} boxes with up to {inputs}"
    if any(query.conditions.clauses(case, MAX_CLAUSES) is None for case in range(len(query.cases))):
        return ["input-bab"], "the formula has too many conjunctions to take one by one"
    if _FEW_IF_DENSE < free <= _MANY_IF_LOCAL and _is_local(query.network):
        return ["input-bab", "relu-bab"], f"each neuron reads few of the {inputs}"
    if free > _MANY_INPUTS:
        return ["relu-bab"], f"{inputs} are too many to split"
    few = _FEW_IF_CHAINED if query.network.has_chains else _FEW_IF_DENSE
    if free > (few if query.network.is_piecewise_linear else _FEW_IF_CURVED):
        return ["relu-bab", "input-bab"], f"{inputs} are likely too many to split"
    return ["input-bab", "relu-bab"], f"only {inputs}"


def _is_local(network: Network) -> bool:
    """As in a network that encodes a formula. Halving an input then settles the few neurons that read it."""
    layers = [node for node in network.nodes[:-1] if isinstance(node, Affine)]
    reads = sum(int(row_lengths(term.weights).sum()) for node in layers for term in node.terms)
    return not network.has_chains and 0 < reads <= _LOCAL_READS * sum(node.size for node in layers)


class Auto:
    def __init__(self, query: Query, options: Options, tell: Callable[[Event], None]) -> None:
        self._query, self._options, self._tell = query, options, tell
        self.trusts, (names, reason) = trust_in_bounds(options), plan(query)
        self._say(f"{names[0]}: {reason}")
        self._contenders = [_Contender(name) for name in names]
        """The one whose turn it is comes first."""
        self._favourite = self._best_suited = self._contenders[0]
        self._turn_ends = _LEAD * _FIRST_TURN
        if query.network.has_chains and names == ["input-bab", "relu-bab"]:
            self._say("relu-bab first reduces the network to its unstable neurons")
            self._contenders.reverse()
            self._turn_ends = 0
        self._enter(self._contenders[0])

    def start(self) -> Expansion:
        return self._engine.start()

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        expansion = self._engine.expand(subproblems, budget)
        self._current.work += expansion.work
        return expansion

    def is_restart_due(self, is_stuck: bool = False) -> bool:
        is_own = self._restarting is not None and self._restarting.is_restart_due(is_stuck)
        return is_own or self._is_turn_over(is_stuck)

    def restart(self, left: Expansion) -> Expansion:
        if not self._is_turn_over(not left.open):
            assert self._restarting
            expansion = self._restarting.restart(left)
            self._current.work += expansion.work
            return expansion
        last, following = self._contenders
        open_parts = [*left.open, *(item.subproblem for item in left.undecided)]
        last.left, last.proved = left, max(0.0, 1 - sum(subproblem.share for subproblem in open_parts))
        if following.engine:
            self._favourite = min([self._favourite, last, following], key=lambda contender: contender.work_to_come)
        turn = max(_FIRST_TURN, (last.work + following.work) // _LEAD)
        self._turn_ends = following.work + turn * (_LEAD if following is self._favourite else 1)
        self._say(f"{following.name} takes a turn: {last.name} has proved {last.proved:.2%}")
        # A tie that stops the engine best suited is likely to stop the other, which then gets just this one turn.
        is_final = (following.left and not following.left.open) or (not left.open and last is not self._best_suited)
        self._contenders.reverse()
        self._enter(following)
        del self._contenders[1 if is_final else 2 :]
        return following.left or self._engine.start()

    def _is_turn_over(self, is_stuck: bool) -> bool:
        return len(self._contenders) > 1 and (is_stuck or self._current.work > self._turn_ends)

    def _enter(self, contender: _Contender) -> None:
        if contender.engine is None:
            query = self._for_input_bab() if contender.name == "input-bab" else self._query
            contender.engine = make_engine(contender.name, query, self._options, self._tell)
        self._current, self._engine, self.name = contender, contender.engine, contender.name
        self._restarting = self._engine if isinstance(self._engine, Restarting) else None
        self.batch_size, self.order = self._engine.batch_size, self._engine.order

    def _for_input_bab(self) -> Query:
        """It needs explicit matrices, which relu-bab's root has if that has had a turn on the one case."""
        other = cast("ReluBab | None", self._contenders[-1].engine)
        root = other.roots.get(0) if other and len(self._query.cases) == 1 else None
        return without_chains(self._query, self._options.threads, root.reduced if root else None)

    def _say(self, text: str) -> None:
        if self._options.verbose:
            self._tell(f"auto: {text}")


make = Auto
