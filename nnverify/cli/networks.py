"""How a command is given the models of a query with several networks."""

import os

import click

from nnverify.ir.declared import Models, listed_models


def _by_name(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for text in texts:
        name, _, path = text.partition("=")
        if not name or not path or name in paths:
            raise click.BadParameter(f"{name} is given twice." if name in paths else f"{text!r} is not NAME=MODEL.")
        paths[name] = path
    return paths


network_option = click.option(
    "--network",
    "networks",
    multiple=True,
    callback=_by_name,
    metavar="NAME=MODEL",
    help="The model of that network of a VNN-LIB 2.0 query. One that is equal-to another needs none.",
)


def models_given(networks: dict[str, str], model: str) -> Models:
    """`model` is a file, or VNN-COMP's list of names and files."""
    if not os.path.exists(model) and (listed := listed_models(model)):
        return listed | networks
    return {"": model} | networks if networks else model
