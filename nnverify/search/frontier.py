"""The open subproblems, and the choice of which come next."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count

from nnverify.search.memory import ROOM
from nnverify.search.subproblem import Subproblem


class Frontier:
    """Worst bound first, or by `depth` or `breadth`. Past `room` bytes, it turns depth-first to keep memory flat."""

    def __init__(self, order: str = "worst", room: float = ROOM) -> None:
        self._order, self._room = order, room
        self._queue: list[tuple[float, int, Subproblem]] = []
        self._stack: list[Subproblem] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._queue) + len(self._stack)

    def __iter__(self) -> Iterator[Subproblem]:
        yield from (subproblem for _, _, subproblem in self._queue)
        yield from self._stack

    def add(self, subproblems: Iterable[Subproblem]) -> None:
        for subproblem in sorted(subproblems, key=lambda subproblem: -subproblem.share):
            if self._room > _size(subproblem):
                self._room -= _size(subproblem)
                arrival = next(self._arrivals)
                rank = {"depth": -arrival, "breadth": arrival}.get(self._order, subproblem.bound)
                heapq.heappush(self._queue, (rank, arrival, subproblem))
            else:
                self._stack.append(subproblem)

    def select(self, most: int) -> list[Subproblem]:
        return [self._stack.pop() if self._stack else self._pop_queue() for _ in range(min(most, len(self)))]

    def worst(self, most: int) -> list[Subproblem]:
        """Some of the worst, which stay in the frontier."""
        return [subproblem for _, _, subproblem in self._queue[:most]] or self._stack[-most:]

    def _pop_queue(self) -> Subproblem:
        subproblem = heapq.heappop(self._queue)[-1]
        self._room += _size(subproblem)
        return subproblem


def _size(subproblem: Subproblem) -> int:
    return 1000 + subproblem.state.nbytes + 2 * subproblem.box.lower.nbytes
