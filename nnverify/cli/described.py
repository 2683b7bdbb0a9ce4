"""Click arguments and options, built from the settings that describe a property."""

from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any, TypeVar

import click

from nnverify.cli.options import Decorator
from nnverify.properties.settings import FLAG, Settings

Described = TypeVar("Described", bound=Settings)


def described_by(kind: type[Settings]) -> Decorator:
    """What is required comes first."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for field in sorted(fields(kind), key=lambda field: field.default is not MISSING)[::-1]:
            flag, value, summary = "--" + field.name.replace("_", "-"), field.metadata["kind"], field.metadata["help"]
            if not field.kw_only:
                command = click.argument(field.name)(command)
            elif value is FLAG:
                command = click.option(flag, is_flag=True, help=summary)(command)
            else:
                summary += "" if field.default in (None, MISSING) else f"  [default: {field.default}]"
                required = field.default is MISSING
                command = click.option(flag, metavar=value.metavar, required=required, help=summary)(command)
        return command

    return decorate


def arguments_help(kind: type[Settings]) -> str:
    return "\n\n".join(f"{field.name.upper()}: {field.metadata['help']}" for field in fields(kind) if not field.kw_only)


def take(kind: type[Described], settings: dict[str, Any]) -> Described:
    """Removes its settings from those of a command."""
    return kind(**{field.name: value for field in fields(kind) if (value := settings.pop(field.name)) is not None})
