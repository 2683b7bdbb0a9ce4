"""Click options, built from the table in `Options`."""

import math
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from nnverify.ir.options import Options


def verification_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for field in reversed(fields(Options)):
        command = _option(field)(command)
    return command


def verification_option(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return _option(next(field for field in fields(Options) if field.name == name))


def _option(field: Field[Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    flag, details = "--" + field.name.replace("_", "-"), field.metadata
    shared = {"default": field.default, "help": details["help"], "show_default": True}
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


def reword(command: click.Command, helps: dict[str, str]) -> None:
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            parameter.help = helps.get(parameter.name or "", parameter.help)
