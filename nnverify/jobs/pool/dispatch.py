"""Deals requests out to a venue's seats, so that each seat stays with one model for as long as it can."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, Queue

from nnverify.ir.errors import InputError
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.pool.task import Answer, Request, Task, Venue

_POLL_SECONDS = 1.0  # for new seats

Deliver = Callable[[int, Task | None, Answer], None]
"""Takes a request's number, the task that it became if its files could be read, and the answer."""


def dispatch(requests: Mapping[int, Request], venue: Venue, deliver: Deliver) -> None:
    """Delivers every answer as it comes, on the calling thread, and closes the venue."""
    backlog = _Backlog(requests)
    finished: Queue[tuple[int, Task | None, Answer] | BaseException] = Queue(64)

    def work(seat: int) -> None:
        try:
            while (number := backlog.take(seat)) is not None:
                finished.put((number, *_answer(requests[number], venue, seat)))
        except BaseException as error:
            finished.put(error)

    left, seats = len(requests), 0
    try:
        while left:
            while seats < min(venue.seats(), len(requests)):
                threading.Thread(target=work, args=(seats,), daemon=True).start()
                seats += 1
            with suppress(Empty):
                if isinstance(item := finished.get(timeout=_POLL_SECONDS), BaseException):
                    raise item
                deliver(*item)
                left -= 1
    finally:
        backlog.abandon()
        venue.close()


def _answer(request: Request, venue: Venue, seat: int) -> tuple[Task | None, Answer]:
    try:
        task = request.task()
        answer = venue.answer(seat, task)
        for snapshot in task.inputs():
            if not snapshot.is_current():  # the answer might not belong to the hashes
                raise InputError(snapshot.path, "changed while it was being verified")
        return task, answer
    except InputError as error:
        return None, Answer(Result(Verdict.ERROR, str(error)))


class _Backlog:
    def __init__(self, requests: Mapping[int, Request]) -> None:
        by_model: dict[str, deque[int]] = defaultdict(deque)
        for number, request in requests.items():
            by_model[request.model].append(number)
        self._unclaimed = deque(by_model.values())
        self._claimed: dict[int, deque[int]] = {}
        self._lock = threading.Lock()

    def take(self, seat: int) -> int | None:
        """The next of the seat's own model; else of a model that no seat has; else of the one with most left."""
        with self._lock:
            if not self._claimed.get(seat):
                fresh = self._unclaimed.popleft() if self._unclaimed else None
                self._claimed[seat] = fresh or max(self._claimed.values(), key=len, default=deque())
            return self._claimed[seat].popleft() if self._claimed[seat] else None

    def abandon(self) -> None:
        with self._lock:
            self._unclaimed.clear()
            self._claimed.clear()
