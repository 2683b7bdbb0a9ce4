"""Properties written as comparisons of NumPy arrays with the model's inputs X and outputs Y.

An expression is only a record of its operations until the model, and thus each shape, is known. NumPy then runs them
on arrays of exact linear forms, so indexing and broadcasting are its own.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from nnverify.data.samples import input_shape
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Formula, Linear, add_multiple, all_of, any_of, at_most, negation
from nnverify.ir.problem import Box, Model
from nnverify.properties.statement import Claim, Section, Statement, Subject, sizes


class _Expression:
    __array_ufunc__ = None  # so that an array on the left hands the operation over

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self._function = function
        self._operands = [np.array(operand) if isinstance(operand, np.ndarray) else operand for operand in operands]

    def __bool__(self) -> NoReturn:
        raise TypeError("a condition has no truth value yet: write (a <= X) & (X <= b), with &, | and ~")

    def __iter__(self) -> NoReturn:
        raise TypeError("its length depends on the model: use an index, a slice, sum(), any() or all()")

    def _value(self, model: Model) -> Any:
        if self._function is _variables:
            return _variables(str(self._operands[0]), model)
        return self._function(*(x._value(model) if isinstance(x, _Expression) else x for x in self._operands))


class Condition(_Expression):
    """An array of truths. As a whole it holds where all of them do."""

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(_elementwise, operator.and_, self, other)

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(_elementwise, operator.or_, self, other)

    def __invert__(self) -> "Condition":
        return Condition(operator.invert, self)

    def all(self) -> "Condition":
        return Condition(_joined, all_of, self)

    def any(self) -> "Condition":
        return Condition(_joined, any_of, self)


class Term(_Expression):
    """An array that is linear in X and Y."""

    def __getitem__(self, index: Any) -> "Term":
        return Term(operator.getitem, self, index)

    def reshape(self, *shape: int) -> "Term":
        return Term(np.reshape, self, shape)

    def sum(self, axis: int | None = None) -> "Term":
        return Term(np.sum, self, axis)

    def __add__(self, other: "Term | ArrayLike") -> "Term":
        return Term(_elementwise, operator.add, self, _term(other))

    def __mul__(self, other: ArrayLike) -> "Term":
        return Term(_elementwise, operator.mul, self, _term(other))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: ArrayLike) -> "Term":
        return Term(_elementwise, operator.truediv, self, _term(other))

    def __neg__(self) -> "Term":
        return self * -1

    def __sub__(self, other: "Term | ArrayLike") -> "Term":
        return self + -_term(other)

    def __rsub__(self, other: ArrayLike) -> "Term":
        return -self + other

    def __matmul__(self, other: ArrayLike) -> "Term":
        return Term(operator.matmul, self, _term(other))

    def __rmatmul__(self, other: ArrayLike) -> "Term":
        return Term(operator.matmul, _term(other), self)

    def __abs__(self) -> "Magnitude":
        return Magnitude(self)

    def __le__(self, other: "Term | ArrayLike") -> Condition:
        return Condition(_elementwise, _at_most, self, _term(other))

    def __ge__(self, other: "Term | ArrayLike") -> Condition:
        return _term(other) <= self

    def __lt__(self, other: "Term | ArrayLike") -> Condition:
        return ~(self >= other)

    def __gt__(self, other: "Term | ArrayLike") -> Condition:
        return ~(self <= other)

    def __eq__(self, other: "Term | ArrayLike") -> Condition:  # type: ignore[override]
        return (self <= other) & (self >= other)

    def __ne__(self, other: "Term | ArrayLike") -> Condition:  # type: ignore[override]
        return ~(self == other)


@dataclass(frozen=True, eq=False)
class Magnitude:
    """The absolute value of a term, which can only be compared."""

    term: Term
    __array_ufunc__ = None

    def __le__(self, other: Term | ArrayLike) -> Condition:
        return (self.term <= other) & (-self.term <= other)

    def __lt__(self, other: Term | ArrayLike) -> Condition:
        return (self.term < other) & (-self.term < other)

    def __ge__(self, other: Term | ArrayLike) -> Condition:
        return ~(self < other)

    def __gt__(self, other: Term | ArrayLike) -> Condition:
        return ~(self <= other)


@dataclass(frozen=True, eq=False)
class Where(Claim):
    """A region alone: all that is `given` holds."""

    given: Condition | Sequence[Condition]

    def __post_init__(self) -> None:
        """An iterator can be read only once, and is then a list of no conditions, which always holds."""
        for name, conditions in vars(self).items():
            object.__setattr__(self, name, _listed(conditions))

    def formulas(self, model: Model) -> list[Formula]:
        return [_formula(self.given, model)]

    def state(self, subject: Subject) -> Statement:
        model = subject.model
        try:
            formulas = self.formulas(model)
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            shapes = " and ".join(f"{kind} has shape {_variables(kind, model).shape}" for kind in "XY")
            raise InputError("the property", f"{str(error).strip()}; for {model.path}, {shapes}") from None
        return Statement([], (model,), Box.everything(sizes(model)[0]), [Section("", formulas)])


@dataclass(frozen=True, eq=False)
class Implies(Where):
    """Wherever all that is `given` holds, so does all of `then`."""

    then: Condition | Sequence[Condition]

    def formulas(self, model: Model) -> list[Formula]:
        if not self.then:
            raise ValueError("it claims nothing, since its list of conclusions is empty")
        return [*super().formulas(model), negation(_formula(self.then, model))]


def _listed(conditions: Condition | Sequence[Condition]) -> list[Condition]:
    return (
        list(conditions)
        if isinstance(conditions, Iterable) and not isinstance(conditions, _Expression)
        else [conditions]
    )


def _formula(conditions: Condition | Sequence[Condition], model: Model) -> Formula:
    parts = _listed(conditions)
    if not all(isinstance(part, Condition) for part in parts):
        raise TypeError("a condition must compare X or Y with something")
    return all_of(_joined(all_of, part._value(model)).formula for part in parts)


# The elements of the arrays.


@dataclass(frozen=True)
class _Truth:
    formula: Formula

    def __and__(self, other: "_Truth") -> "_Truth":
        return _Truth(all_of([self.formula, other.formula]))

    def __or__(self, other: "_Truth") -> "_Truth":
        return _Truth(any_of([self.formula, other.formula]))

    def __invert__(self) -> "_Truth":
        return _Truth(negation(self.formula))


@dataclass(frozen=True)
class _Sum:
    linear: Linear
    infinite: float = 0.0  # of a limit that is no limit

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(add_multiple(dict(self.linear), 1, other.linear), self.infinite + other.infinite)

    def __mul__(self, other: "_Sum") -> "_Sum":
        term, factor = (other, self) if any(other.linear) else (self, other)
        return _Sum(add_multiple({}, factor.constant(), term.linear), term.infinite * float(factor.constant()))

    def __truediv__(self, other: "_Sum") -> "_Sum":
        if not other.constant():
            raise ValueError("it divides by zero")
        return self * _Sum({None: 1 / other.constant()})

    def constant(self) -> Fraction:
        if any(self.linear) or self.infinite:
            raise ValueError("only linear terms are supported: multiply and divide by finite numbers")
        return self.linear[None]


def _variables(kind: str, model: Model) -> Any:
    """Without axes of length 1, such as the batch."""
    shape = input_shape(model._replace(inputs=model.inputs if kind == "X" else model.outputs))
    return np.array([_Sum({(kind, i): Fraction(1)}) for i in range(math.prod(shape))]).reshape(shape or 1)


def _term(value: Term | ArrayLike) -> Term:
    if isinstance(value, Term):
        return value
    if np.isnan(numbers := np.array(value, np.float64)).any():
        raise ValueError("a property cannot hold NaN")
    return Term(_constants, numbers)


def _constants(numbers: Any) -> Any:
    sums = [_Sum({None: Fraction(x)}) if math.isfinite(x) else _Sum({}, x) for x in numbers.ravel().tolist()]
    return np.array(sums).reshape(numbers.shape)


def _at_most(smaller: _Sum, larger: _Sum) -> _Truth:
    if math.isnan(gap := larger.infinite - smaller.infinite):
        raise ValueError("it compares infinities")
    if gap:
        return _Truth(all_of([]) if gap > 0 else any_of([]))
    return _Truth(at_most(smaller.linear, larger.linear))


def _elementwise(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """A column against a row is refused, where NumPy would pair each with each."""
    if np.broadcast(left, right).size > max(np.size(left), np.size(right)):
        raise ValueError(f"the shapes {np.shape(left)} and {np.shape(right)} do not match")
    return np.frompyfunc(function, 2, 1)(left, right)


def _joined(join: Callable[[list[Formula]], Formula], truths: Any) -> _Truth:
    if not np.size(truths):
        raise ValueError("a condition is on no element at all")
    return _Truth(join([truth.formula for truth in np.ravel(truths)]))


X, Y = Term(_variables, "X"), Term(_variables, "Y")
