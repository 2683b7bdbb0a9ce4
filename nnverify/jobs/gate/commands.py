"""The commands that reproduce a gate's findings."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from nnverify.ir.options import Options
from nnverify.jobs.pool.task import Request

if TYPE_CHECKING:
    from nnverify.properties.robustness import DataSet


def run_command(request: Request) -> str:
    networks = [word for name, path in request.networks for word in ("--network", f"{name}={path}")]
    files = map(_not_an_option, (request.model, str(request.property)))
    return _command("run", [*files, *networks], request.options)


def certify_command(model: str, data: "DataSet", options: Options) -> str:
    return _command("certify", [*map(_not_an_option, (model, str(data.data))), *data.flags()], options)


def gate_command(config: str | None, *options: str) -> str:
    return _command("gate", [*([_not_an_option(config)] if config else []), *options], Options())


def _command(name: str, arguments: Sequence[str], options: Options) -> str:
    words = ["nnverify", name, *arguments]
    for field in fields(Options):
        flag, value = field.name.replace("_", "-"), getattr(options, field.name)
        if field.name == "certificate":
            words += ["--certificate", "proof.cert"] * value
        elif value != field.default:
            text = str(value).removesuffix(".0")
            words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", text]
    return shlex.join(words)


def _not_an_option(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
