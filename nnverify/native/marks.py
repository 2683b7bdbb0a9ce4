"""Marks the functions that kernels may call. They stay plain Python, and marking them imports nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

MARKED: list[Callable[..., Any]] = []


def compiled(function: Function) -> Function:
    """The function must keep to what numba compiles, and must neither allocate nor raise."""
    MARKED.append(function)
    return function
