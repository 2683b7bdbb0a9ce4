"""Marks the functions that kernels may call. They stay plain Python, and marking them imports nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

MARKED: list[Callable[..., Any]] = []
APART: list[Callable[..., Any]] = []


def compiled(function: Function) -> Function:
    """The function must keep to what numba compiles, and must neither allocate nor raise."""
    MARKED.append(function)
    return function


def apart(function: Function) -> Function:
    """Compiled, and never inlined, so that a caller that seldom needs it stays small enough to be."""
    APART.append(function)
    return compiled(function)
