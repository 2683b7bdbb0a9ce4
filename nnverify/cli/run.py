"""`nnverify run`."""

import os
import sys
import time
from contextlib import ExitStack, suppress
from itertools import combinations
from typing import Any

import click

from nnverify.cli.launch import STATUS, Launch
from nnverify.cli.networks import models_given, network_option
from nnverify.cli.options import verification_options
from nnverify.cli.outputs import WritingCommand, report_option
from nnverify.ir.declared import model_files
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.inputs import run_inputs
from nnverify.report.certificates import clear_certificate, write_certificate
from nnverify.report.html.file import claim_report, write_report
from nnverify.report.progress import Progress
from nnverify.report.result_file import clear_result, result_text, write_result
from nnverify.report.summary import explanation, json_text


@click.command(cls=WritingCommand)
@click.argument("model")
@click.argument("prop", metavar="PROPERTY")
@click.option("--result", "result_path", metavar="FILE", help="Write the answer to this file too.")
@click.option("--certificate", metavar="FILE", help="After unsat, write a proof that `nnverify check` confirms.")
@report_option
@network_option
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
    scheduler, report = settings.pop("scheduler"), settings.pop("report")
    models = models_given(settings.pop("networks"), model)
    certificate = settings.pop("certificate")
    options = Options(**settings, certificate=certificate is not None)
    job, where = ("decide", ()) if scheduler is None else ("spread", (scheduler,))
    is_claimed = False
    try:
        _claim_outputs(result_path, report, certificate, model_files(models), prop)
        is_claimed = True
        with Progress(launch.started) as progress:
            result = launch.worker().call(
                job, (models, prop, options, *where), options.timeout, launch.started, progress
            )
        write_certificate(certificate, result)
        if result_path is not None:
            write_result(result_path, result)
    except InputError as error:
        result = Result(Verdict.ERROR, str(error))
    seconds, files = time.monotonic() - launch.started, {"model": model, "property": prop}
    with suppress(BrokenPipeError):  # a reader that has seen enough does not change the answer
        click.echo(json_text(result, options, files, seconds) if as_json else result_text(result), nl=False)
    with suppress(OSError):
        print(*explanation(result, options, seconds), sep="\n", file=sys.stderr)
    if report is not None and is_claimed:
        launch.worker().stop()  # it may still be searching, on the cores that the page needs
        from nnverify.report.html.pages import run_page

        write_report(report, run_page(models, prop, result, options, seconds))
    return STATUS[result.verdict]


def _claim_outputs(
    result_path: str | None, report: str | None, certificate: str | None, models: list[str], prop: str
) -> None:
    """A stale one goes even if another is refused."""
    with ExitStack() as claims:
        if result_path is not None:
            claims.callback(clear_result, result_path, run_inputs(models, [prop]))
        if report is not None:
            claims.callback(claim_report, report, run_inputs(models, [prop]))
        if certificate is not None:
            claims.callback(clear_certificate, certificate, run_inputs(models, [prop]))
    outputs = {"result file": result_path, "report": report, "certificate": certificate}
    for (first, path), (second, other) in combinations(outputs.items(), 2):
        if path and other and os.path.realpath(path) == os.path.realpath(other):
            raise InputError(other, f"cannot be both the {first} and the {second}")
