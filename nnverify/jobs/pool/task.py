"""What passes between a pool and the places where its work is done."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from nnverify.ir.options import Options
from nnverify.ir.result import Result
from nnverify.jobs.pool.snapshot import Snapshot, take_snapshot

if TYPE_CHECKING:
    from nnverify.properties.statement import Claim


class Described(NamedTuple):
    """A property that travels with its task, and reads no file."""

    path: str  # what messages call it
    sha256: str  # of all that it says
    claim: "Claim"

    def hashes(self) -> dict[str, str]:
        return {self.path: self.sha256}

    def is_current(self) -> bool:
        return True


class Task(NamedTuple):
    model: Snapshot
    property: Snapshot | Described
    options: Options
    strict: bool  # see `decide`
    networks: tuple[tuple[str, Snapshot], ...] = ()  # the further models of a query, by its names for them

    def inputs(self) -> list[Snapshot | Described]:
        return [self.model, *(model for _, model in self.networks), self.property]

    def hashes(self) -> dict[str, str]:
        return {path: digest for each in self.inputs() for path, digest in each.hashes().items()}


class Request(NamedTuple):
    """A task whose files have not been looked at yet."""

    model: str
    property: str | Described
    options: Options
    strict: bool = False
    networks: tuple[tuple[str, str], ...] = ()

    def task(self) -> Task:
        model = take_snapshot(self.model, is_model=True)
        prop = take_snapshot(self.property, is_model=False) if isinstance(self.property, str) else self.property
        networks = tuple((name, take_snapshot(path, is_model=True)) for name, path in self.networks)
        return Task(model, prop, self.options, self.strict, networks)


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
