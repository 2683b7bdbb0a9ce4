"""This machine as a venue."""

from nnverify.ir.options import Options
from nnverify.jobs.pool.runner import Runner
from nnverify.jobs.pool.task import Answer, Task
from nnverify.search.memory import allowed_bytes


class LocalVenue:
    def __init__(self, tasks: int, jobs: int | None, threads: int | None) -> None:
        """Unless told otherwise it gives each task one core, and shares out the other cores and the memory."""
        cores = Options().threads
        seats = max(1, min(tasks, jobs or cores // (threads or 1)))
        self._runners = [Runner(max(1, cores // seats), allowed_bytes() / seats) for _ in range(seats)]

    def seats(self) -> int:
        return len(self._runners)

    def answer(self, seat: int, task: Task) -> Answer:
        return self._runners[seat].answer(task)

    def close(self) -> None:
        for runner in self._runners:
            runner.close()
