"""A module for each method, and the choice among them."""

from collections.abc import Callable

from nnverify.engines.input_bab import InputBab
from nnverify.ir.query import Query
from nnverify.search.subproblem import Engine

ENGINES: dict[str, Callable[[Query, Callable[[str], None]], Engine]] = {"input-bab": InputBab}
"""Each is made from a query, and a function that tells the user something."""


def choose_engine(name: str) -> str:
    return "input-bab" if name == "auto" else name
