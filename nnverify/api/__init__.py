"""The Python API, over the same jobs as the commands. `nnverify` itself offers these names."""

from nnverify.api.answers import Answer, Bounds, Counterexample
from nnverify.api.calls import assert_verified, bounds, certify, radius, verify
from nnverify.ir.accuracy import Accuracy
from nnverify.ir.errors import InputError
from nnverify.ir.radius import Radius
from nnverify.ir.result import Verdict
from nnverify.properties.regions import Equivalent, Monotone, Range
from nnverify.properties.robustness import Robustness
from nnverify.properties.terms import Condition, Implies, Term, X, Y

__all__ = [
    "Accuracy", "Answer", "Bounds", "Condition", "Counterexample", "Equivalent", "Implies", "InputError", "Monotone",
    "Radius", "Range", "Robustness", "Term", "Verdict", "X", "Y",
    "assert_verified", "bounds", "certify", "radius", "verify",
]  # fmt: skip
