"""A module for each method, and the choice among them."""

import importlib
from collections.abc import Callable

from nnverify.ir.options import Options
from nnverify.ir.query import Query
from nnverify.ir.result import Event
from nnverify.search.subproblem import Engine


def choose_engine(options: Options) -> str:
    return "input-bab" if options.engine == "auto" else options.engine


def make_engine(name: str, query: Query, options: Options, tell: Callable[[Event], None]) -> Engine:
    """An engine's module is imported only when it is chosen, and has `make`, with these last three parameters."""
    return importlib.import_module(f"nnverify.engines.{name.replace('-', '_')}").make(query, options, tell)
