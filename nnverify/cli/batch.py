"""`nnverify batch`."""

import time
from dataclasses import fields
from typing import Any

import click

from nnverify.cli.launch import Launch
from nnverify.cli.options import reworded_options
from nnverify.cli.outputs import WritingCommand, report_option, show_lines
from nnverify.ir.options import Options
from nnverify.jobs.batch.run import Batch, run_batch
from nnverify.jobs.inputs import batch_inputs
from nnverify.report.html.file import claim_report, write_report
from nnverify.report.tally import Tally


@click.command(cls=WritingCommand)
@click.argument("instances", metavar="INSTANCES.CSV")
@click.option("--out", default="nnverify-batch", metavar="DIR", show_default=True, help="The folder for the results.")
@click.option("--resume", is_flag=True, help="Keep the answers in DIR whose files and options have not changed.")
@click.option("--expect", metavar="FILE", help="Known verdicts, as CSV. Exit with 1 if one is contradicted.")
@click.option("--category", metavar="NAME", help="The first column of results.csv.  [default: the list's folder]")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Instances at a time.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the instances on this Dask cluster.")
@click.option("--certificate", "certificates", metavar="DIR", help="Write a proof of each unsat to this folder.")
@report_option
@reworded_options(
    timeout="Cap each instance's time limit at S seconds.",
    workers="Threads for each instance.  [default: 1, or more where cores would be idle]",
    trace=None,
)
@click.pass_obj
def batch(launch: Launch, /, report: str | None, **settings: Any) -> int:
    """Verify every row of a VNN-COMP list: onnx,vnnlib,timeout.

    \b
    status 0   every instance has an answer, be it timeout or error
    status 1   an answer contradicts --expect
    status 2   the batch could not run or finish; the cause is on stderr
    """
    given = {field.name: settings.pop(field.name) for field in fields(Options) if field.name in settings}
    options = Options(**given, certificate=settings["certificates"] is not None)
    job = Batch(options=options, **settings)
    if report is not None:
        claim_report(report, batch_inputs(job.instances, job.expect), job.out)
    with Tally() as tally:
        summary = run_batch(job, tally)
    seconds = time.monotonic() - launch.started
    show_lines(summary.remarks(), err=True)
    show_lines(summary.lines(options.arithmetic, seconds))
    if report is not None:
        from nnverify.report.html.pages import batch_page

        write_report(report, batch_page(job.instances, summary, options, seconds))
    return 1 if summary.contradicted() else 0
