"""This machine as a venue."""

from nnverify.ir.options import Options
from nnverify.jobs.pool.runner import Runner
from nnverify.jobs.pool.task import Answer, Task


class LocalVenue:
    def __init__(self, tasks: int, jobs: int | None, threads: int | None) -> None:
        """Unless told otherwise it gives each task one core, and shares out the cores that are left over."""
        cores = Options().threads
        seats = max(1, min(tasks, jobs or cores // (threads or 1)))
        self._runners = [Runner(max(1, cores // seats)) for _ in range(seats)]

    def seats(self) -> int:
        return len(self._runners)

    def answer(self, seat: int, task: Task) -> Answer:
        return self._runners[seat].answer(task)

    def close(self) -> None:
        for runner in self._runners:
            runner.close()
