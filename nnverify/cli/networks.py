"""How a command is given the models of a query with several networks."""

import os
from collections.abc import Sequence

import click

from nnverify.ir.declared import Models, listed_models

network_option = click.option(
    "--network",
    "networks",
    multiple=True,
    metavar="NAME=MODEL",
    help="The model of that network of a VNN-LIB 2.0 query. One that is equal-to another needs none.",
)


def models_given(networks: Sequence[str], model: str | None = None) -> Models:
    """`model` is a file, or VNN-COMP's list of names and files."""
    paths = {} if model is None else (not os.path.exists(model) and listed_models(model)) or {"": model}
    for text in networks:
        name, _, path = text.partition("=")
        if not name or not path or name in paths:
            cause = f"{name} is given twice." if name in paths and name else f"{text!r} is not NAME=MODEL."
            raise click.BadParameter(cause, param_hint="--network")
        paths[name] = path
    return paths[""] if list(paths) == [""] else paths
