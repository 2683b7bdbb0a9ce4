"""`nnverify warmup`."""

import os

import click

from nnverify.ir.errors import InputError


@click.command()
def warmup() -> int:
    """Compile the kernels now, so that no timed run has to."""
    from nnverify.jobs.warmup import warm_up

    if not (path := warm_up()):
        raise InputError("", "there is no writable cache, or its disk is full; set NNVERIFY_CACHE to a folder")
    click.echo(f"The kernels are compiled, in {os.path.dirname(path)}")
    return 0
