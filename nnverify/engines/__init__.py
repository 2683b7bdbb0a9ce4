"""A module for each method, and the choice among them."""

import importlib
from collections.abc import Callable
from dataclasses import fields

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.query import Query
from nnverify.ir.result import Event
from nnverify.search.subproblem import Engine

_WITHOUT_PROOF_STEPS = {"engine": ("milp", "smt"), "tighten": ("interval", "lp", "milp"), "bound": ("lp",)}


def choose_engine(options: Options) -> str:
    """With `auto`, an option of input-bab alone chooses that engine."""
    given = [option for option in fields(options) if getattr(options, option.name) != option.default]
    owned = [option for option in given if "engines" in option.metadata]
    is_implied = options.engine == "auto" and any(option.metadata["engines"] == ("input-bab",) for option in owned)
    name = "input-bab" if is_implied else options.engine
    for option in owned:
        if name not in option.metadata["engines"]:
            owners = " or ".join(option.metadata["engines"])
            raise InputError(f"--{option.name.replace('_', '-')}", f"is an option of {owners}, not of {name}")
    for flag, values in _WITHOUT_PROOF_STEPS.items() if options.certificate else ():
        if (value := getattr(options, flag)) in values:
            raise InputError("--certificate", f"--{flag} {value} cannot give one")
    return name


def make_engine(name: str, query: Query, options: Options, tell: Callable[[Event], None]) -> Engine:
    """An engine's module is imported only when it is chosen, and has `make`, with these last three parameters."""
    return importlib.import_module(f"nnverify.engines.{name.replace('-', '_')}").make(query, options, tell)
