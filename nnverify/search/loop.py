"""Select, branch, bound, prune. The engine branches and bounds; this loop does the rest, on all cores."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate, chain
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from nnverify.attack.gradient import Attack
from nnverify.ir.query import Candidate
from nnverify.ir.result import Statistics, Verdict, Witness
from nnverify.search.frontier import Frontier
from nnverify.search.memory import frontier_room
from nnverify.search.subproblem import Engine, Expansion, Restarting, Subproblem, Undecided

# Budgets are in steps of work, each about a nanosecond. They grow with the work done so far.
_LEAST_BUDGET, _GREATEST_BUDGET = 2_000_000, 100_000_000
ATTACK_SHARE = 0.1
_REPORT_SECONDS = 0.05


class Outcome(NamedTuple):
    verdict: Verdict
    statistics: Statistics
    witness: Witness | None = None
    undecided: Undecided | None = None
    has_stragglers: bool = False


class Search:
    def __init__(
        self,
        engine: Engine,
        attack: Attack | None,
        replay: Callable[[Candidate], Witness | None],
        report: Callable[[Statistics], None],
        memory_limit: float | None = None,
    ) -> None:
        self._engine, self._attack, self._replay, self._report = engine, attack, replay, report
        self._restarting, self._room = engine if isinstance(engine, Restarting) else None, frontier_room(memory_limit)
        self._frontier = Frontier(engine.order, self._room)
        self._running: dict[threading.Thread, list[Subproblem]] = {}
        self._finished: SimpleQueue[tuple[threading.Thread, Expansion | BaseException]] = SimpleQueue()
        self._undecided: list[Undecided] = []
        self._witness: Witness | None = None
        self._nodes = self._work = self._replays = 0
        self._next_report = 0.0

    def run(self, threads: int, deadline: float) -> Outcome:
        """`deadline` is on the monotonic clock. Threads still at work then end with their budgets."""
        self._absorb(self._engine.start())
        while self._is_worth_going_on() and time.monotonic() < deadline:
            self._report_progress()
            if self._is_attack_due():
                self._attack_worst()
            elif self._is_restart_due() and not self._running:
                self._restart()
            elif self._frontier and len(self._running) < threads and not self._is_restart_due():
                self._expand_worst(threads)
            else:
                self._await_expansion(deadline)
        undecided = next(iter(self._undecided), None)
        return Outcome(self._verdict(), self._statistics(), self._witness, undecided, bool(self._running))

    def _is_worth_going_on(self) -> bool:
        return (
            bool(self._frontier or self._running or (self._undecided and self._is_restart_due())) and not self._witness
        )

    def _verdict(self) -> Verdict:
        if self._witness:
            return Verdict.SAT
        if self._is_worth_going_on():
            return Verdict.TIMEOUT
        return Verdict.UNKNOWN if self._undecided else Verdict.UNSAT

    def _budget(self, threads: int) -> int:
        return min(max(self._work // (4 * threads), _LEAST_BUDGET), _GREATEST_BUDGET)

    def _expand_worst(self, threads: int) -> None:
        idle = threads - len(self._running)
        batch = self._select(threads, idle)
        # While threads would stay idle, a short turn gives them something to do.
        budget = _LEAST_BUDGET if idle > 1 and not self._frontier else self._budget(threads)
        thread = threading.Thread(target=self._expand, args=(batch, budget), daemon=True)
        self._running[thread] = batch
        thread.start()

    def _select(self, threads: int, idle: int) -> list[Subproblem]:
        """The worst subproblems tend to be the largest. While few are open, no thread may hoard them."""
        batch = self._frontier.select(min(self._engine.batch_size, math.ceil(len(self._frontier) / idle)))
        if threads == 1 or len(batch) == 1 or len(self._frontier) > threads * len(batch):
            return batch
        fair = sum(subproblem.share for subproblem in chain(batch, self._frontier, *self._running.values())) / threads
        kept = 1 + bisect_left(list(accumulate(subproblem.share for subproblem in batch)), fair)
        self._frontier.add(batch[kept:])
        return batch[:kept]

    def _expand(self, batch: list[Subproblem], budget: int) -> None:
        try:
            with np.errstate(all="ignore"):
                self._finished.put((threading.current_thread(), self._engine.expand(batch, budget)))
        except BaseException as error:
            self._finished.put((threading.current_thread(), error))

    def _await_expansion(self, deadline: float) -> None:
        try:
            thread, expansion = self._finished.get(timeout=min(max(deadline - time.monotonic(), 0), _REPORT_SECONDS))
        except Empty:
            return
        if isinstance(expansion, BaseException):
            raise expansion
        del self._running[thread]
        self._absorb(expansion)

    def _absorb(self, expansion: Expansion) -> None:
        self._frontier.add(expansion.open)
        if self._attack:
            self._attack.suggest(expansion.hints)
        self._undecided += expansion.undecided
        self._nodes += expansion.nodes
        self._work += expansion.work
        for candidate in expansion.candidates:
            if not self._witness:
                self._replays += 1
                self._witness = self._replay(candidate)

    def _is_restart_due(self) -> bool:
        return bool(self._restarting and self._restarting.is_restart_due(not (self._frontier or self._running)))

    def _restart(self) -> None:
        assert self._restarting
        expansion = self._restarting.restart(Expansion(list(self._frontier), undecided=self._undecided))
        self._frontier, self._undecided = Frontier(self._engine.order, self._room), []
        self._absorb(expansion)

    def _is_attack_due(self) -> bool:
        return bool(self._attack and self._frontier and self._attack.work <= ATTACK_SHARE * self._work)

    def _attack_worst(self) -> None:
        assert self._attack
        self._absorb(Expansion(candidates=attack_worst(self._attack, self._frontier, self._budget(4))))

    def _report_progress(self) -> None:
        if (now := time.monotonic()) >= self._next_report:
            self._report(self._statistics())
            self._next_report = now + max(_REPORT_SECONDS, 50 * (time.monotonic() - now))

    def _statistics(self) -> Statistics:
        left = [*self._frontier, *chain(*self._running.values()), *(item.subproblem for item in self._undecided)]
        bound = min((subproblem.bound for subproblem in left), default=math.inf)
        return Statistics(
            proved=max(0.0, 1.0 - sum(subproblem.share for subproblem in left)),
            bound=bound if math.isfinite(bound) else None,
            subproblems=self._nodes,
            open=len(left),
            replays=self._replays,
        )


def attack_worst(attack: Attack, frontier: Frontier, budget: int) -> list[Candidate]:
    worst = frontier.worst(8)
    boxes = [subproblem.box for subproblem in worst if subproblem.case == worst[0].case]
    return attack.hunt(worst[0].case, boxes, budget)
