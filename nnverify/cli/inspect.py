"""`nnverify inspect`."""

import click

from nnverify.cli.launch import STATUS, Launch
from nnverify.ir.inspection import Inspection
from nnverify.ir.result import Verdict
from nnverify.report.inspection import inspection_json, inspection_text


@click.command()
@click.argument("model")
@click.argument("prop", metavar="[PROPERTY]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.pass_obj
def inspect(launch: Launch, /, model: str, prop: str | None, as_json: bool) -> int:
    """Show how a MODEL is read: its X_i and Y_j, its layers, what is unsupported, and the engines that apply.

    With a PROPERTY, it also counts the unstable neurons.
    """

    def show(found: Inspection) -> None:
        click.echo(inspection_json(found) if as_json else inspection_text(found), nl=False)

    result = launch.worker().call("inspect", (model, prop), None, launch.started, show)
    if result.verdict == Verdict.ERROR:
        click.echo(f"error: {result.reason}", err=True)
        return STATUS[Verdict.ERROR]
    return 0
