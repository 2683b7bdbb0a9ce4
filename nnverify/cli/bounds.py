"""`nnverify bounds`."""

from typing import Any

import click

from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.options import finite, verification_options
from nnverify.cli.outputs import show, show_lines
from nnverify.ir.options import Options
from nnverify.ir.result import Brackets, Verdict
from nnverify.report.brackets import brackets_json, brackets_text
from nnverify.report.progress import Latest, Progress
from nnverify.report.summary import bounds_explanation


@click.command()
@click.argument("model")
@click.argument("prop", metavar="PROPERTY")
@click.option("--minimise", "objective", metavar="TERM", help="A linear VNN-LIB term, such as '(- Y_0 Y_1)'.")
@click.option(
    "--method",
    type=click.Choice(["interval", "linear", "lp", "milp", "exact"]),
    default="linear",
    show_default=True,
    help="exact searches with --engine, and gives an input that attains the bound to within the gap.",
)
@click.option(
    "--gap",
    type=click.FloatRange(0, min_open=True),
    default=1e-4,
    callback=finite,
    show_default=True,
    help="For exact.",
)
@verification_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.pass_obj
def bounds(
    launch: Launch,
    /,
    model: str,
    prop: str,
    objective: str | None,
    method: str,
    gap: float,
    as_json: bool,
    **settings: Any,
) -> int:
    """Bound a MODEL's outputs over a PROPERTY's input region.

    With --minimise, it bounds the minimum of one term instead.
    Exits 0 with the bounds, 3 if time ran out before they were as tight as asked, and 2 on an error.
    """
    options = Options(**settings)
    arguments = model, prop, objective, method, gap, options
    with Progress(launch.started) as progress:
        latest = Latest(Brackets(), progress)
        result = launch.worker().call("bounds", arguments, options.timeout, launch.started, latest)
    result = result._replace(trusts=latest.value.trusts)
    found = () if result.verdict == Verdict.ERROR else latest.value.all
    show(brackets_json(found, result, options) if as_json else brackets_text(found))
    show_lines(bounds_explanation(result, options), err=True)
    return STATUS[result.verdict]
