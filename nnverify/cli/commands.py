"""The commands. Each has a module of its name, imported only when needed, and returns its exit status."""

import importlib

import click

from nnverify import __version__

_COMMANDS = [
    "run",
    "check",
    "spec",
    "radius",
    "certify",
    "inspect",
    "bounds",
    "export",
    "batch",
    "gate",
    "warmup",
    "verify",
    "supports",
]


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        name = "supports" if name == "capabilities" else name  # the VNN-LIB standard uses both
        return getattr(importlib.import_module(f"nnverify.cli.{name}"), name) if name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="%(version)s")
@click.version_option(__version__, "--name", message="nnverify", help="Show the name and exit.")
def cli() -> None:
    """Prove that no input of a neural network violates a property, or find one that does."""
