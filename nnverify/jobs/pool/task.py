"""What passes between a pool and the places where its work is done."""

from typing import NamedTuple, Protocol

from nnverify.ir.options import Options
from nnverify.ir.result import Result
from nnverify.jobs.pool.snapshot import Snapshot, take_snapshot


class Task(NamedTuple):
    model: Snapshot
    property: Snapshot
    options: Options
    strict: bool  # see `decide`

    def hashes(self) -> dict[str, str]:
        return self.model.hashes() | self.property.hashes()


class Request(NamedTuple):
    """A task whose files have not been looked at yet."""

    model: str
    property: str
    options: Options
    strict: bool = False

    def task(self) -> Task:
        model, prop = take_snapshot(self.model, is_model=True), take_snapshot(self.property, is_model=False)
        return Task(model, prop, self.options, self.strict)


class Answer(NamedTuple):
    result: Result
    seconds: float = 0.0  # counted against the time limit
    prepare_seconds: float = 0.0  # spent on starting a worker


class Venue(Protocol):
    """It has numbered seats, each for one task at a time. A seat keeps the model of its latest task."""

    def seats(self) -> int:
        """How many there are now."""

    def answer(self, seat: int, task: Task) -> Answer:
        """Called from one thread for each seat."""

    def close(self) -> None:
        """Abandon the tasks that are still running."""
