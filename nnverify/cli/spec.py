"""`nnverify spec`."""

from collections.abc import Iterator
from typing import Any

import click

from nnverify.cli.described import arguments_help, described_by, take
from nnverify.cli.outputs import show, show_lines
from nnverify.jobs.inputs import files_under, run_inputs
from nnverify.properties.kinds import KINDS
from nnverify.properties.regions import Monotone
from nnverify.report.result_file import clear_result, write_output


@click.group()
def spec() -> None:
    """Write a ready-made property as VNN-LIB.

    The file is for `nnverify run`, or for any other verifier.
    """


def _named_files(model: str, settings: dict[str, Any]) -> Iterator[str]:
    """Any text among the settings may name a file, and they are not checked yet."""
    yield from run_inputs(filter(None, [model, settings.get("other")]), [])
    for path in (value for value in settings.values() if isinstance(value, str)):
        yield from files_under(path)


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
        if output is not None:
            clear_result(output, _named_files(model, settings))
        claim = take(kind, settings)
        content = write_spec(model, claim, vnnlib, arithmetic or "float32")
        if isinstance(claim, Monotone) and not claim.tolerance:
            show_lines(["note: with no --tolerance this can be refuted, but rounding may block its proof"], err=True)
        if output is None:
            show(content)
        else:
            write_output(output, content)
        return 0


for _name, _kind in KINDS.items():
    _add_command(_name, _kind)
