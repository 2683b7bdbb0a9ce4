"""`nnverify certify`."""

from typing import Any

import click

from nnverify.cli.described import arguments_help, described_by, take
from nnverify.cli.launch import STATUS
from nnverify.cli.options import reworded_options
from nnverify.cli.outputs import WritingCommand, report_option, show, show_lines
from nnverify.ir.options import Options
from nnverify.jobs.certify import SAMPLE_SECONDS
from nnverify.jobs.certify import certify as run_certify
from nnverify.jobs.inputs import run_inputs
from nnverify.properties.robustness import DataSet
from nnverify.report.accuracy import accuracy_json, accuracy_lines
from nnverify.report.html.file import claim_report, write_report
from nnverify.report.tally import Tally


@click.command(cls=WritingCommand, epilog=arguments_help(DataSet))
@click.argument("model")
@described_by(DataSet)
@click.option("--out", metavar="DIR", help="Keep each sample's answer and counterexample here, as a batch does.")
@click.option("--resume", is_flag=True, help="Keep the answers in DIR whose samples and options have not changed.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Samples at a time.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Verify the samples on this Dask cluster.")
@report_option
@reworded_options(
    timeout=f"Time limit for each sample, in seconds.  [default: {SAMPLE_SECONDS:g}]",
    workers="Threads for each sample.  [default: 1, or more where cores would be idle]",
    trace=None,
    verbose=None,
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with every sample's outcome.")
def certify(model: str, as_json: bool, report: str | None, **settings: Any) -> int:
    """Measure a classifier's certified accuracy on labelled DATA.

    Its clean and its attacked accuracy are given too.

    \b
    status 0   the figures are complete, and meet --at-least if it is given
    status 1   the counterexamples show that --at-least cannot be met
    status 2   an error; the cause is on stderr, or beside its sample
    status 3   undecided samples keep the certified accuracy below --at-least
    """
    if report is not None:
        named = [value for value in settings.values() if isinstance(value, str)]
        claim_report(report, run_inputs([model], named), settings["out"])
    data = take(DataSet, settings)
    where = {name: settings.pop(name) for name in ("out", "resume", "jobs", "scheduler")}
    with Tally() as tally:
        accuracy = run_certify(model, data, Options(**settings), tally, **where)
    if as_json:
        show(accuracy_json(accuracy))
    else:
        show_lines(accuracy_lines(accuracy))
    if report is not None:
        from nnverify.report.html.pages import certify_page

        write_report(report, certify_page(accuracy))
    return STATUS[accuracy.verdict]
