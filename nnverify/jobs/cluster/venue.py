"""A Dask cluster as the venue of a batch. Files travel with the tasks, so workers need no shared disk."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import get_worker

from nnverify.ir.errors import InputError
from nnverify.ir.result import Event, Result, Verdict
from nnverify.jobs.cluster.connection import Cluster, WorkersDiedError
from nnverify.jobs.pool.runner import Runner
from nnverify.jobs.pool.snapshot import Snapshot, take_snapshot
from nnverify.jobs.pool.task import Answer, Described, Task
from nnverify.search.memory import allowed_bytes


class ClusterVenue:
    def __init__(self, address: str, most_seats: int | None) -> None:
        self._cluster, self._most_seats = Cluster(address), most_seats
        self._models: dict[int, tuple[Snapshot, Any]] = {}

    def seats(self) -> int:
        seats = self._cluster.seats()
        return min(seats, self._most_seats or seats)

    def answer(self, seat: int, task: Task) -> Answer:
        shared = next((held for held in list(self._models.values()) if held[0] == task.model), None)
        self._models[seat] = shared or (task.model, self._cluster.share(_Files(task.model)))
        try:
            others = [_Files(each) for each in task.inputs()[1:] if isinstance(each, Snapshot)]
            return self._cluster.call(seat, _answer, task, self._models[seat][1], *others)
        except WorkersDiedError as error:
            return Answer(Result(Verdict.ERROR, str(error)))

    def close(self) -> None:
        self._cluster.close()


class _Files:
    """The content of a snapshot's files, by their paths from the first one's folder."""

    def __init__(self, snapshot: Snapshot) -> None:
        folder = os.path.dirname(os.path.abspath(snapshot.path))
        try:
            self.contents = {
                os.path.relpath(file.path, folder): Path(file.path).read_bytes() for file in snapshot.files
            }
        except OSError as error:
            raise InputError(error.filename, f"cannot be read ({error.strerror})") from None


# The rest runs on a Dask worker.


class _Copy:
    """The latest input of one kind, in the Dask worker's scratch folder."""

    def __init__(self, is_model: bool) -> None:
        self._is_model = is_model
        self.original: Snapshot | None = None

    def of(self, original: Snapshot, files: _Files) -> Snapshot:
        if original != self.original:
            self.original = None
            self._folder = tempfile.TemporaryDirectory(dir=get_worker().local_directory)  # the last one goes
            paths = [Path(self._folder.name, name) for name in files.contents]
            for path, content in zip(paths, files.contents.values(), strict=True):
                if not path.resolve().is_relative_to(Path(self._folder.name).resolve()):
                    raise InputError(original.path, "its external data lies outside its folder")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            self.original, self._snapshot = original, take_snapshot(str(paths[0]), self._is_model)
        return self._snapshot


class _Desk:
    """What one thread of a Dask worker keeps warm. The search runs in a process of its own, to be killed."""

    def __init__(self) -> None:
        worker = get_worker()
        memory = (worker.memory_manager.memory_limit or allowed_bytes()) / worker.state.nthreads
        self.runner, self.model, self.property = Runner(1, memory), _Copy(is_model=True), _Copy(is_model=False)
        self.networks: dict[str, _Copy] = defaultdict(lambda: _Copy(is_model=True))

    def copy_of(self, task: Task, model: _Files, others: Sequence[_Files]) -> Task:
        """`others` are the files of its further networks, and then of its property."""
        pairs, prop = zip(task.networks, others, strict=False), task.property
        return task._replace(
            model=self.model.of(task.model, model),
            networks=tuple((name, self.networks[name].of(original, files)) for (name, original), files in pairs),
            property=prop if isinstance(prop, Described) else self.property.of(prop, others[-1]),
        )


_idle_desks: list[_Desk] = []
_desks_lock = threading.Lock()


@contextmanager
def _desk(model: Snapshot) -> Iterator[_Desk]:
    """One that has the model loaded, if any is idle."""
    with _desks_lock:
        _idle_desks.sort(key=lambda desk: desk.model.original != model)
        desk = _idle_desks.pop(0) if _idle_desks else _Desk()
    try:
        yield desk
    finally:
        with _desks_lock:
            _idle_desks.append(desk)


def _answer(task: Task, model: _Files, *others: _Files) -> Answer:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def stop_if_abandoned(event: Event) -> None:
        if state.state == "cancelled":
            raise InterruptedError("the client has gone")

    with _desk(task.model) as desk:
        try:
            copy = desk.copy_of(task, model, others)
        except InputError as error:
            return Answer(Result(Verdict.ERROR, str(error)))
        answer = desk.runner.answer(copy, stop_if_abandoned)

    def with_own_paths(text: str) -> str:
        for ours, own in zip(copy.inputs(), task.inputs(), strict=True):
            text = text.replace(ours.path, own.path)
        return text

    reason, warnings = with_own_paths(answer.result.reason), tuple(map(with_own_paths, answer.result.warnings))
    return answer._replace(result=answer.result._replace(reason=reason, warnings=warnings))
