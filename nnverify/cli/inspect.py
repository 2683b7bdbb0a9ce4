"""`nnverify inspect`."""

import click

from nnverify.cli.launch import Launch
from nnverify.cli.networks import models_given, network_option
from nnverify.cli.outputs import show
from nnverify.report.inspection import inspection_json, inspection_text


@click.command()
@click.argument("model")
@click.argument("prop", metavar="[PROPERTY]", required=False)
@network_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.pass_obj
def inspect(launch: Launch, /, model: str, prop: str | None, networks: dict[str, str], as_json: bool) -> int:
    """Show how a MODEL is read.

    Lists its X_i and Y_j, its layers, what is unsupported, and the engines that apply.
    With a PROPERTY, it also counts the unstable neurons.
    """
    if networks and prop is None:
        raise click.UsageError("--network names a network of a PROPERTY, so it needs one.")
    text = inspection_json if as_json else inspection_text
    launch.ask("inspect", (models_given(networks, model), prop), lambda found: show(text(found)))
    return 0
