"""An engine whose subproblems are expanded on a Dask cluster.

The frontier stays with the search loop. A subproblem leaves it only when the answer to its task has arrived,
so a lost worker can delay a proof but never complete one.
"""

import heapq
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from nnverify.attack.gradient import Attack
from nnverify.engines import make_engine
from nnverify.engines.input_bab import KERNEL
from nnverify.ir.options import Options
from nnverify.ir.query import Query
from nnverify.jobs.cluster.connection import Cluster
from nnverify.passes.shrink import without_chains
from nnverify.search.frontier import Frontier
from nnverify.search.loop import ATTACK_SHARE, attack_worst
from nnverify.search.subproblem import Engine, Expansion, Subproblem

ENGINE = "input-bab"  # its subproblems are plain arrays, where those of the others hold a solver's state
_BUDGET_FACTOR = 3  # Dask spends milliseconds on a task, but a long one leaves workers idle near the end


class RemoteEngine:
    """`expand` waits for its task, so the search needs a thread for each task in flight."""

    name = ENGINE

    def __init__(self, cluster: Cluster, query: Query, options: Options) -> None:
        work = Work(without_chains(query, options.threads), options)  # all must number the neurons alike
        self._cluster, self._shared, self._local = cluster, cluster.share(work), work.engine
        self.batch_size, self.order, self.trusts = self._local.batch_size, self._local.order, self._local.trusts
        self._turns = count()
        self._free_seats: list[int] = []
        self._new_seats = count()
        self._lock = threading.Lock()

    def start(self) -> Expansion:
        return self._local.start()

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        turn = Turn(subproblems, budget * _BUDGET_FACTOR, next(self._turns))
        with self._seat() as seat:
            return self._cluster.call(seat, Work.take, self._shared, turn)

    @contextmanager
    def _seat(self) -> Iterator[int]:
        """The lowest that is free, so that every worker has one task before any has two."""
        with self._lock:
            seat = heapq.heappop(self._free_seats) if self._free_seats else next(self._new_seats)
        try:
            yield seat
        finally:
            with self._lock:
                heapq.heappush(self._free_seats, seat)


class Turn:
    """Not a tuple, which Dask would search for tasks."""

    def __init__(self, subproblems: Sequence[Subproblem], budget: int, number: int) -> None:
        self.subproblems, self.budget, self.number = subproblems, budget, number


class Work:
    """The query as each Dask worker holds it, with an engine of the worker's own."""

    def __init__(self, query: Query, options: Options) -> None:
        self._query, self._options = query, options

    def __reduce__(self) -> tuple[Any, ...]:
        return Work, (self._query, self._options)

    @cached_property
    def engine(self) -> Engine:
        return make_engine(ENGINE, self._query, self._options, lambda event: None)

    def take(self, turn: Turn) -> Expansion:
        """The attack gets its share here too, or the client alone would have to keep up with all workers."""
        KERNEL.wait()
        with np.errstate(all="ignore"):
            expansion = self.engine.expand(turn.subproblems, turn.budget)
            if not self._options.attack or not expansion.open:
                return expansion
            frontier, attack = Frontier(), Attack(self._query, self._options.seed + turn.number)
            frontier.add(expansion.open)
            found = attack_worst(attack, frontier, int(ATTACK_SHARE * expansion.work))
        return expansion._replace(candidates=[*expansion.candidates, *found])
