"""Answers every instance of a list."""

import os
from collections.abc import Callable
from typing import NamedTuple

from nnverify.engines import choose_engine
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.batch.expectations import read_expectations
from nnverify.jobs.batch.folder import TABLE, Folder
from nnverify.jobs.batch.instances import Instance, category_of, read_instances
from nnverify.jobs.pool.dispatch import dispatch
from nnverify.jobs.pool.local import LocalVenue
from nnverify.jobs.pool.task import Answer, Task, Venue
from nnverify.report.batch_summary import BatchSummary
from nnverify.report.results_csv import Outcome
from nnverify.report.tally import Tally


class Batch(NamedTuple):
    instances: str
    out: str
    options: Options
    resume: bool = False
    expect: str | None = None
    category: str | None = None
    jobs: int | None = None
    scheduler: str | None = None
    certificates: str | None = None  # their folder


def run_batch(batch: Batch, tally: Tally) -> BatchSummary:
    choose_engine(batch.options)  # options that do not go together would fail every row
    instances = read_instances(batch.instances, batch.options)
    category = batch.category or category_of(batch.instances)
    expected = read_expectations(batch.expect, instances, category) if batch.expect is not None else {}
    table = os.path.join(batch.out, TABLE)
    if os.path.exists(table) and os.path.samefile(table, batch.instances):
        raise InputError(table, "is the list of instances, so it cannot take the results; choose another --out")
    outcomes, kept = work_through(instances, batch, category, tally)
    return BatchSummary(outcomes, expected, kept, table)


def work_through(
    instances: list[Instance],
    batch: Batch,
    category: str,
    tally: Tally,
    observe: Callable[[int, Result], None] = lambda number, result: None,
) -> tuple[list[Outcome], int]:
    """Gives each instance's outcome, and how many were kept from an earlier run. `observe` sees the others."""
    # Connecting comes first, so that a wrong address leaves the folder as it is.
    cluster = _connect(batch.scheduler, batch.jobs) if batch.scheduler is not None else None
    try:
        with Folder(batch.out, instances, category, batch.certificates) as folder:
            if moved_to := folder.begin(batch.resume):
                tally.note(f"the earlier results are now in {moved_to}; --resume would have gone on from them")
            kept = len(folder.outcomes)
            tally.begin(len(instances), [outcome.verdict for outcome in folder.outcomes.values()])

            def deliver(number: int, task: Task | None, answer: Answer) -> None:
                folder.save(number, task, answer)
                tally.add(answer.result.verdict)
                observe(number, answer.result)

            requests = {}
            for number, instance in enumerate(instances):
                if isinstance(instance.request, str):
                    deliver(number, None, Answer(Result(Verdict.ERROR, instance.request)))
                elif number not in folder.outcomes:
                    requests[number] = instance.request
            dispatch(requests, cluster or LocalVenue(len(requests), batch.jobs, batch.options.workers), deliver)
            folder.write_table()
    except OSError as error:
        raise InputError(error.filename or batch.out, f"the results cannot be written ({error.strerror})") from None
    return [folder.outcomes[number] for number in range(len(instances))], kept


def _connect(address: str, jobs: int | None) -> Venue:
    from nnverify.jobs.cluster.venue import ClusterVenue

    return ClusterVenue(address, jobs)
