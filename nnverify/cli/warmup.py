"""`nnverify warmup`."""

import os

import click

from nnverify.cli.launch import STATUS
from nnverify.ir.result import Verdict


@click.command()
def warmup() -> int:
    """Compile the kernels now, so that no timed run has to."""
    from nnverify.jobs.warmup import warm_up

    if path := warm_up():
        click.echo(f"The kernels are compiled, in {os.path.dirname(path)}")
        return 0
    click.echo("error: there is no writable cache; set NNVERIFY_CACHE to a folder", err=True)
    return STATUS[Verdict.ERROR]
