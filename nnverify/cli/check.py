"""`nnverify check`."""

import time

import click

from nnverify.cli.launch import Launch
from nnverify.cli.networks import models_given, network_option
from nnverify.cli.options import verification_option
from nnverify.cli.outputs import show, show_lines
from nnverify.ir.errors import InputError
from nnverify.ir.result import Verdict
from nnverify.report.summary import check_explanation


@click.command()
@click.argument("model")
@click.argument("prop", metavar="PROPERTY")
@click.argument("path", metavar="FILE")
@network_option
@verification_option("arithmetic", "What a certificate must cover at least.")
@click.pass_obj
def check(launch: Launch, /, model: str, prop: str, path: str, networks: dict[str, str], arithmetic: str) -> int:
    """Check a certificate, or the witness in any tool's result FILE.

    \b
    valid     status 0   the certificate proves unsat, or the witness shows sat
    invalid   status 1   it does not; the reason is on stderr
              status 2   a file cannot be used; the cause is on stderr
    """
    arguments = models_given(networks, model), prop, path, arithmetic
    result = launch.worker().call("check", arguments, None, launch.started, lambda event: None)
    if result.verdict == Verdict.ERROR:
        raise InputError("", result.reason)
    is_valid = result.verdict in (Verdict.UNSAT, Verdict.SAT)
    show("valid\n" if is_valid else "invalid\n")
    show_lines(check_explanation(path, result, time.monotonic() - launch.started), err=True)
    return 0 if is_valid else 1
