"""`nnverify supports`, as the VNN-LIB standard defines it."""

import click

from nnverify.jobs.supports import CAPABILITIES

_ALIASES = {"multiple-input-output-theories": ["--multiple-inputs-output-theories"]}


def _answer(**flags: bool) -> int:
    if len(asked := [name.replace("_", "-") for name, is_given in flags.items() if is_given]) != 1:
        raise click.UsageError("give exactly one option; --help lists them.")
    click.echo("\n".join(CAPABILITIES[asked[0]]()))
    return 0


supports = click.Command(
    "supports",
    callback=_answer,
    params=[click.Option([f"--{name}", *_ALIASES.get(name, [])], is_flag=True) for name in CAPABILITIES],
    short_help="Print a capability, as the VNN-LIB standard asks.",
    help="Print one of the capabilities that the VNN-LIB standard asks about, an item a line.",
)
