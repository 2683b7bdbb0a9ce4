"""Click options, built from the table in `Options`."""

import math
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from nnverify.ir.options import Options

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def reworded_options(**helps: str | None) -> Decorator:
    """The options of a verification. Those that are named get another help, or with None are left out."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for field in reversed(fields(Options)):
            if summary := helps.get(field.name, field.metadata["help"]):
                command = _option(field, summary)(command)
        return command

    return decorate


verification_options = reworded_options()


def verification_option(name: str, summary: str | None = None) -> Decorator:
    others = {field.name: None for field in fields(Options) if field.name != name}
    return reworded_options(**others, **({name: summary} if summary else {}))


def _option(field: Field[Any], summary: str) -> Decorator:
    flag, details = "--" + field.name.replace("_", "-"), field.metadata
    shared: dict[str, Any] = {"default": field.default, "help": summary, "show_default": True}
    if isinstance(field.default, bool):
        return click.option(f"{flag}/--no-{flag[2:]}" if field.default else flag, is_flag=True, **shared)
    if "choices" in details:
        return click.option(flag, type=click.Choice(details["choices"]), **shared)
    if details["kind"] is int:
        return click.option(flag, type=click.IntRange(details["least"]), metavar=details["metavar"], **shared)
    kind = click.FloatRange(details["least"])
    return click.option(flag, type=kind, callback=finite, metavar=details["metavar"], **shared)


def finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value
