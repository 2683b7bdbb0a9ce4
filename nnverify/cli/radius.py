"""`nnverify radius`."""

from typing import Any

import click

from nnverify.cli.described import arguments_help, described_by, take
from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.options import finite, reworded_options
from nnverify.cli.outputs import show, show_lines
from nnverify.ir.options import Options
from nnverify.ir.radius import GAP, SECONDS, Radius
from nnverify.ir.result import Verdict
from nnverify.properties.robustness import Neighbourhood
from nnverify.report.brackets import radius_json, radius_text
from nnverify.report.progress import Latest, Progress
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
@reworded_options(timeout=f"Time limit in seconds, counted from process start.  [default: {SECONDS:g}]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with the counterexample.")
@click.pass_obj
def radius(launch: Launch, /, model: str, gap: float, as_json: bool, **settings: Any) -> int:
    """Measure how far a SAMPLE is from a change of class.

    Gives a radius in which the class is proved to stay, and the distance of the nearest counterexample found.
    Exits 0 once the two are within the gap, 3 with a wider bracket, and 2 on an error.
    """
    neighbourhood = take(Neighbourhood, settings)
    options = Options(**settings).limited(SECONDS)
    arguments = model, neighbourhood, gap, options
    with Progress(launch.started) as progress:
        latest = Latest(Radius(), progress)
        result = launch.worker().call("radius", arguments, options.timeout, launch.started, latest)
    found, result = latest.value, result._replace(trusts=latest.value.trusts)
    if as_json:
        show(radius_json(found, result, options))
    elif result.verdict != Verdict.ERROR and found.label is not None:
        show(radius_text(found))
    is_too_early = result.verdict == Verdict.TIMEOUT and found.label is None
    show_lines([f"Not decided: {result.reason}."] if is_too_early else bounds_explanation(result, options), err=True)
    return STATUS[result.verdict]
