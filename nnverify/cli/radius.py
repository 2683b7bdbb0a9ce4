"""`nnverify radius`."""

from contextlib import suppress
from typing import Any

import click

from nnverify.cli.described import arguments_help, described_by, take
from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.options import finite, reword, verification_options
from nnverify.ir.options import Options
from nnverify.ir.radius import GAP, SECONDS, Radius
from nnverify.ir.result import Event, Verdict
from nnverify.properties.robustness import Neighbourhood
from nnverify.report.progress import Progress
from nnverify.report.radius import bracket_text, radius_json, radius_text
from nnverify.report.summary import bounds_explanation


@click.command(epilog=arguments_help(Neighbourhood))
@click.argument("model")
@described_by(Neighbourhood)
@click.option(
    "--gap",
    type=click.FloatRange(1e-9),
    default=GAP,
    callback=finite,
    show_default=True,
    help="Stop once the counterexample is farther than the proved radius by only this share.",
)
@verification_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with the counterexample.")
@click.pass_obj
def radius(launch: Launch, /, model: str, gap: float, as_json: bool, **settings: Any) -> int:
    """Find the largest radius around a SAMPLE in which the class is proved to stay, and the nearest counterexample.

    Exits 0 once the two are within the gap, 3 with a wider bracket, and 2 on an error.
    """
    neighbourhood, latest = take(Neighbourhood, settings), Radius()
    options = Options(**settings).limited(SECONDS)
    with Progress(launch.started) as progress:

        def observe(event: Event | Radius) -> None:
            nonlocal latest
            if isinstance(event, Radius):
                progress.say(bracket_text(latest := event))
            else:
                progress(event)

        arguments = model, neighbourhood, gap, options
        result = launch.worker().call("radius", arguments, options.timeout, launch.started, observe)
    result = result._replace(trusts=latest.trusts)
    with suppress(BrokenPipeError):
        if as_json:
            click.echo(radius_json(latest, result, options), nl=False)
        elif result.verdict != Verdict.ERROR and latest.label is not None:
            click.echo(radius_text(latest), nl=False)
    is_too_early = result.verdict == Verdict.TIMEOUT and latest.label is None
    lines = [f"Not decided: {result.reason}."] if is_too_early else bounds_explanation(result, options)
    click.echo("\n".join(lines), err=True)
    return STATUS[result.verdict]


reword(radius, {"timeout": f"Time limit in seconds, counted from process start.  [default: {SECONDS:g}]"})
