"""`nnverify export`."""

import os
from functools import partial

import click

from nnverify.cli.launch import Launch
from nnverify.cli.options import verification_option
from nnverify.cli.outputs import show
from nnverify.ir.options import Options
from nnverify.jobs.inputs import run_inputs
from nnverify.report.result_file import clear_result, write_output

_FORMATS = {".smt2": "smtlib", ".lp": "lp", ".mps": "mps"}


@click.command()
@click.argument("model")
@click.argument("prop", metavar="PROPERTY")
@click.option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
@click.option(
    "--format", "kind", type=click.Choice(list(_FORMATS.values())), help="[default: by FILE's ending, else smtlib]"
)
@verification_option("tighten")
@click.pass_obj
def export(launch: Launch, /, model: str, prop: str, output: str | None, kind: str | None, tighten: str | None) -> int:
    """Write a query for other solvers. It is satisfiable, or feasible, if there is a counterexample."""
    kind = kind or _FORMATS.get(os.path.splitext(output or "")[1].lower(), "smtlib")
    write = show if output is None else partial(write_output, output)
    if tighten and kind == "smtlib":
        raise click.UsageError("--tighten is for lp and mps; smtlib uses no bounds.")
    if output is not None:
        clear_result(output, run_inputs([model], [prop]))
    launch.ask("export", (model, prop, kind, Options(tighten=tighten)), write)
    if tighten == "milp":
        click.echo("The bounds in this program rest on the MIP solver's tolerances.", err=True)
    return 0
