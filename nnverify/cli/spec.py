"""`nnverify spec`."""

import os
from contextlib import suppress
from typing import Any

import click

from nnverify.cli.described import arguments_help, described_by, take
from nnverify.ir.errors import InputError
from nnverify.jobs.gate.described import files_read
from nnverify.jobs.inputs import run_inputs
from nnverify.properties.kinds import KINDS
from nnverify.report.result_file import write_output


@click.group()
def spec() -> None:
    """Write a ready-made property of a model as VNN-LIB, for `nnverify run` or any other verifier."""


def _add_command(name: str, kind: Any) -> None:
    @spec.command(name, help=f"{kind.__doc__}\n\n{arguments_help(kind)}", short_help=kind.__doc__)
    @click.argument("model")
    @described_by(kind)
    @click.option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")
    @click.option("--vnnlib", type=click.Choice(["2.0", "1.0"]), default="2.0", show_default=True, help="Its version.")
    @click.option(
        "--arithmetic",
        type=click.Choice(["float32", "real"]),
        help="What a 2.0 file declares, and so what a proof covers.  [default: float32]",
    )
    def write(model: str, output: str | None, vnnlib: str, arithmetic: str | None, **settings: Any) -> int:
        from nnverify.jobs.spec import spec as write_spec

        if (vnnlib, arithmetic) == ("1.0", "float32"):
            raise click.UsageError("VNN-LIB 1.0 cannot declare float32; give --arithmetic float32 to `nnverify run`.")
        claim = take(kind, settings)
        content = write_spec(model, claim, vnnlib, arithmetic or "float32")
        read = run_inputs([model], files_read(claim))
        if output is None:
            with suppress(BrokenPipeError):
                click.echo(content, nl=False)
        elif os.path.exists(output) and any(os.path.samefile(output, path) for path in read):
            raise InputError(output, "is an input of this command, so it cannot be its output")
        else:
            write_output(output, content)
        return 0


for _name, _kind in KINDS.items():
    _add_command(_name, _kind)
