"""The commands that reproduce a gate's findings."""

import shlex
from collections.abc import Sequence
from dataclasses import fields

from nnverify.ir.options import Options
from nnverify.jobs.pool.task import Request


def run_command(request: Request) -> str:
    networks = [word for name, path in request.networks for word in ("--network", f"{name}={path}")]
    files = map(not_an_option, (request.model, str(request.property)))
    return command("run", [*files, *networks], request.options)


def gate_command(config: str | None, *options: str) -> str:
    return command("gate", [*([not_an_option(config)] if config else []), *options], Options())


def command(name: str, arguments: Sequence[str], options: Options) -> str:
    words = ["nnverify", name, *arguments]
    for field in fields(Options):
        flag, value = field.name.replace("_", "-"), getattr(options, field.name)
        if value != field.default:
            text = str(value).removesuffix(".0")
            words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", text]
    return shlex.join(words)


def not_an_option(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
