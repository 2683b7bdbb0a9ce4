"""`nnverify warmup`."""

import click

from nnverify.cli.launch import Launch
from nnverify.ir.errors import InputError
from nnverify.ir.result import Verdict


@click.command()
@click.pass_obj
def warmup(launch: Launch, /) -> int:
    """Compile the kernels now, so that no timed run has to."""
    result = launch.worker().call("warmup", (), None, launch.started, click.echo)
    if result.verdict == Verdict.ERROR:
        raise InputError("", result.reason)
    return 0
