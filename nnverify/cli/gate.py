"""`nnverify gate`."""

import click

from nnverify.cli.launch import STATUS
from nnverify.cli.outputs import WritingCommand, report_option, show_lines
from nnverify.jobs.gate.config import write_starter
from nnverify.jobs.gate.run import run_gate
from nnverify.jobs.inputs import gate_inputs
from nnverify.report.gate.finding import overall
from nnverify.report.gate.terminal import terminal_lines
from nnverify.report.html.file import claim_report, write_report
from nnverify.report.tally import Tally


@click.command(cls=WritingCommand)
@click.argument("config", metavar="[FILE]", required=False)
@click.option("--init", is_flag=True, help="Write a starter file, and stop.")
@click.option("--check", "only", multiple=True, metavar="NAME", help="Run only this check. May be repeated.")
@click.option("--out", default="nnverify-gate", metavar="DIR", show_default=True, help="The folder for the reports.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Verifications at a time.  [default: one a core]")
@click.option("--certificate", "certificates", metavar="DIR", help="Write a proof of each property to this folder.")
@report_option
def gate(
    config: str | None,
    init: bool,
    only: tuple[str, ...],
    out: str,
    jobs: int | None,
    certificates: str | None,
    report: str | None,
) -> int:
    """Pass only if every check in FILE is proved.

    FILE defaults to nnverify.toml, or to pyproject.toml if that has a [tool.nnverify] section.

    \b
    status 0   every check is proved
    status 1   there is a counterexample
    status 2   there is none, but an error
    status 3   there is neither, but something is not decided
    """
    if init:
        click.echo(f"Wrote {write_starter(config)}. Put your models and properties in it, then run `nnverify gate`.")
        return 0
    if report is not None:
        claim_report(report, gate_inputs(config), out)
    with Tally() as tally:
        findings = run_gate(config, only, out, jobs, tally, certificates)
    show_lines([*terminal_lines(findings), f"Reports: {click.format_filename(out)}"])
    if report is not None:
        from nnverify.report.html.pages import gate_page

        write_report(report, gate_page(findings))
    return STATUS[overall(findings)]
