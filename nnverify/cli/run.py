"""`nnverify run`."""

import sys
import time
from contextlib import suppress
from itertools import pairwise
from typing import Any

import click

from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.options import verification_options
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.report.progress import Progress
from nnverify.report.result_file import clear_result, discard_result, result_text, write_result
from nnverify.report.summary import explanation, json_text


class _ResultCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """A stale result must not outlive even a mistyped command."""
        try:
            return super().parse_args(context, list(arguments))
        except click.UsageError:
            words = [word for argument in arguments for word in argument.split("=", argument.startswith("--"))]
            for flag, path in pairwise(words):
                with suppress(InputError):
                    discard_result(path if flag == "--result" else "")
            raise


@click.command(cls=_ResultCommand)
@click.argument("model")
@click.argument("prop", metavar="PROPERTY")
@click.option("--result", "result_path", metavar="FILE", help="Write the answer to this file too.")
@verification_options
@click.option("--scheduler", metavar="ADDRESS", help="Spread the search over this Dask cluster.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, with statistics, as the answer.")
@click.pass_obj
def run(launch: Launch, /, model: str, prop: str, result_path: str | None, as_json: bool, **settings: Any) -> int:
    """Verify an ONNX MODEL against a VNN-LIB PROPERTY. Both may be gzipped.

    \b
    unsat             status 0   no input violates the property
    sat               status 1   the input that follows does
    error             status 2   the cause is on stderr
    timeout, unknown  status 3   not decided
    """
    scheduler = settings.pop("scheduler")
    options = Options(**settings)
    job, where = ("decide", ()) if scheduler is None else ("spread", (scheduler,))
    try:
        if result_path is not None:
            clear_result(result_path, [model, prop])
        with Progress(launch.started) as progress:
            result = launch.worker().call(
                job, (model, prop, options, *where), options.timeout, launch.started, progress
            )
        if result_path is not None:
            write_result(result_path, result)
    except InputError as error:
        result = Result(Verdict.ERROR, str(error))
    seconds, files = time.monotonic() - launch.started, {"model": model, "property": prop}
    with suppress(BrokenPipeError):  # a reader that has seen enough does not change the answer
        click.echo(json_text(result, options, files, seconds) if as_json else result_text(result), nl=False)
    with suppress(OSError):
        print(*explanation(result, options, seconds), sep="\n", file=sys.stderr)
    return STATUS[result.verdict]
