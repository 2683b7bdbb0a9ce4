"""nnverify: proves that no input of a neural network violates a property, or finds one that does.

The names of the Python API are loaded on first use, so that importing this package takes no time.
"""

# ruff: noqa: F403, F405
import importlib

__version__ = "0.1.0"

# `nnverify.bounds` is the API's function. Python binds a subpackage to its name only when it first loads it.
importlib.import_module("nnverify.bounds")
del globals()["bounds"]

__all__ = [
    "Accuracy", "Answer", "Bounds", "Condition", "Counterexample", "Equivalent", "Implies", "InputError", "Monotone",
    "Radius", "Range", "Robustness", "Term", "Verdict", "X", "Y",
    "assert_verified", "bounds", "certify", "radius", "verify",
]  # fmt: skip

TYPE_CHECKING = False  # `typing` takes longer to import than all of this
if TYPE_CHECKING:
    from nnverify.api import *
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'nnverify' has no attribute {name!r}")
        return getattr(importlib.import_module("nnverify.api"), name)

    def __dir__():
        return [*globals(), *__all__]
