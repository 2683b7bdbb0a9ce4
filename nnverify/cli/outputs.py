"""Where a command writes: stdout, and the files beside its answer."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

import click

from nnverify.ir.errors import InputError
from nnverify.report.certificates import discard_certificate
from nnverify.report.html.file import discard_report
from nnverify.report.result_file import discard_result

_DISCARD = {"--result": discard_result, "--report": discard_report, "--certificate": discard_certificate}

report_option = click.option(
    "--report", metavar="FILE.html", help="Write one self-contained page that shows the outcome."
)


def show(content: str | bytes) -> None:
    click.echo(content, nl=False)


def show_lines(lines: Iterable[str], err: bool = False) -> None:
    click.echo("".join(f"{line}\n" for line in lines), nl=False, err=err)


class WritingCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """A stale result or report must not outlive even a mistyped command."""
        try:
            return super().parse_args(context, list(arguments))
        except click.UsageError:
            flags = _DISCARD.keys() & {flag for parameter in self.params for flag in parameter.opts}
            words = [word for argument in arguments for word in argument.split("=", argument.startswith("--"))]
            for flag, path in pairwise(words):
                if flag in flags:
                    with suppress(InputError):
                        _DISCARD[flag](path)
            raise
