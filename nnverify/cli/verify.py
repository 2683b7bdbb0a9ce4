"""`nnverify verify`, as the VNN-LIB standard defines it."""

import time
from typing import Any

import click

from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.networks import network_option
from nnverify.cli.options import verification_options
from nnverify.cli.outputs import show, show_lines
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.report.progress import Progress
from nnverify.report.result_file import result_text, serialise_assignments
from nnverify.report.summary import explanation

_WORDS = {Verdict.TIMEOUT: "timed-out\n", Verdict.ERROR: ""}


@click.command(context_settings={"allow_extra_args": True})
@click.argument("query")
@network_option
@click.option(
    "--serialise-assignments",
    "--assignments",
    "folder",
    metavar="DIR",
    help="After sat, write each tensor to DIR/NAME.pb, as an ONNX TensorProto, and print no values.",
)
@verification_options
@click.pass_obj
def verify(launch: Launch, /, query: str, networks: dict[str, str], folder: str | None, **settings: Any) -> int:
    """Answer a VNN-LIB QUERY through the standard's interface.

    Prints sat and the assignment, unsat, unknown or timed-out, with status 0. An error has status 2.
    """
    if click.get_current_context().args:
        raise click.UsageError("it takes one QUERY. To verify a MODEL against a PROPERTY, use `nnverify run`.")
    options = Options(**settings)
    with Progress(launch.started) as progress:
        result = launch.worker().call("decide", (networks, query, options), options.timeout, launch.started, progress)
    answer = _WORDS.get(result.verdict, result_text(result))
    if result.witness and folder is not None:
        try:
            serialise_assignments(folder, result.witness)
            answer = "sat\n"
        except InputError as error:
            answer, result = "", Result(Verdict.ERROR, str(error))
    show(answer)
    show_lines(explanation(result, options, time.monotonic() - launch.started), err=True)
    return STATUS[Verdict.ERROR] if result.verdict == Verdict.ERROR else 0
