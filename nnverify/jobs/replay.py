"""The only source of `sat`: a candidate, run in onnxruntime, that meets the original formula exactly."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from nnverify.ir.formula import And, Assignment, Atom, Formula, double_above, reasons, with_products
from nnverify.ir.problem import Box, Problem, Property
from nnverify.ir.query import Candidate, Query
from nnverify.ir.result import MetConstraint, Witness
from nnverify.jobs.runtime import Runtime
from nnverify.native.arrays import Vector
from nnverify.solvers.exact import nearest_double

_ATTEMPTS = 64


class Confirmation:
    """Whether given inputs are a counterexample."""

    def __init__(self, runtime: Runtime, prop: Property) -> None:
        self._runtime, self._property = runtime, prop

    def witness(self, inputs: Vector, outputs: Vector) -> Witness | None:
        """It must hold both for the graph as written and as onnxruntime optimises it by default."""
        if self._met(inputs, outputs) is None:
            return None
        outputs = self._runtime.run(inputs, optimised=True)
        if (met := self._met(inputs, outputs)) is None:
            return None
        values, name = self._exact_values(inputs, outputs), self._property.name
        telling = [atom for atom in met if len(atom.form) > 1 or atom.form[0][0][0] == "Y"]
        telling.sort(key=lambda atom: atom.is_on_inputs)  # two networks may share thousands of inputs
        constraints = tuple(MetConstraint(atom.text(name), 0 - nearest_double(atom.excess(values))) for atom in telling)
        return Witness(tuple(inputs.tolist()), tuple(outputs.tolist()), constraints, self._property.tensors)

    def representable(self, point: Vector, box: Box) -> Vector:
        """The nearest point of the box in the model's input type; where a range has none, a double in it."""
        lower = np.where(box.lower_open, np.nextafter(box.lower, np.inf), box.lower)
        upper = np.where(box.upper_open, np.nextafter(box.upper, -np.inf), box.upper)
        double = np.clip(point, lower, upper)
        typed = np.concatenate([_nearest(double[p], lower[p], upper[p], dtype) for p, dtype in self._runtime.types])
        return np.where(box.admits(typed), typed, np.where(double - lower <= upper - double, lower, upper))

    def _met(self, inputs: Vector, outputs: Vector) -> list[Atom] | None:
        executed = np.append(self._runtime.rounded(inputs), outputs)
        if any(dtype.kind != "f" and np.any(executed[part] != inputs[part]) for part, dtype in self._runtime.types):
            return None  # a fraction is no integer, even rounded
        if not (np.isfinite(executed).all() and self._property.box.admits(inputs).all()):
            return None
        return reasons(self._property.formula, self._exact_values(inputs, outputs))

    def _exact_values(self, inputs: Vector, outputs: Vector) -> Assignment:
        return with_products({"X": inputs.tolist(), "Y": outputs.tolist()}, self._property.products)


class Replay(Confirmation):
    def __init__(self, runtime: Runtime, problem: Problem, query: Query, seed: int) -> None:
        """The query's cases are the problem's, though it may state them of the logits."""
        super().__init__(runtime, problem.property)
        self._query, self._seed, self._cases = query, seed, problem.cases
        self._leaders = slice(None) if problem.leaders is None else problem.leaders

    def __call__(self, candidate: Candidate) -> Witness | None:
        """Try the candidate, then climb among its neighbours: rounding may have cost it a thin margin."""
        box = self._query.cases[candidate.case].box
        start = best = self._query.all_inputs(candidate.point)
        least, first_tries = np.inf, [start, *_roundings(start)]
        for attempt in range(_ATTEMPTS if np.isfinite(start).all() else 0):
            point = first_tries[attempt] if attempt < len(first_tries) else self._neighbour(best)
            point = self.representable(point, box)
            outputs = self._runtime.run(inputs := point[self._leaders])
            margin = _margin(self._cases[candidate.case].formula, self._rounded_values(inputs, outputs))
            if not margin > 0 and (witness := self.witness(inputs, outputs)):
                return witness
            if margin <= least:
                best, least = point, margin
        return None

    def _rounded_values(self, inputs: Vector, outputs: Vector) -> dict[str, Vector]:
        if not self._property.products:
            return {"X": inputs, "Y": outputs}
        if not np.isfinite(outputs).all():
            return {"X": inputs, "Y": np.append(outputs, [np.nan] * len(self._property.products))}
        exact = self._exact_values(inputs, outputs)["Y"]
        return {"X": inputs, "Y": np.array([nearest_double(Fraction(y)) for y in exact])}

    @cached_property
    def _random(self) -> "np.random.Generator":
        return np.random.default_rng(self._seed)

    def _neighbour(self, point: Vector) -> Vector:
        """From one to a few hundred representable values away."""
        spacing = np.concatenate([_spacing(point[part], dtype) for part, dtype in self._runtime.types])
        return point + spacing * self._random.normal(size=len(point)) * 2.0 ** self._random.uniform(0, 8)


def _margin(formula: Formula, values: dict[str, Vector]) -> float:
    """A guide only: it is rounded, and lowered by as much."""
    if isinstance(formula, Atom):
        products = [float(weight) * values[kind][index] for (kind, index), weight in formula.form]
        return float(sum(product - 2.0**-40 * abs(product) for product in products) - double_above(formula.limit))
    margins = [_margin(part, values) for part in formula.parts]
    return max(margins, default=-np.inf) if isinstance(formula, And) else min(margins, default=np.inf)


def _spacing(values: Vector, dtype: np.dtype[Any]) -> Vector:
    return np.spacing(values.astype(dtype)) if dtype.kind == "f" else np.full(len(values), 2.0**-6)


def _nearest(values: Vector, lower: Vector, upper: Vector, dtype: np.dtype[Any]) -> Vector:
    """Of the type, and within the limits if that is possible."""
    if dtype.kind != "f":
        return np.clip(np.trunc(values), np.ceil(lower), np.floor(upper))
    largest = float(np.finfo(dtype).max)
    typed = np.clip(values, -largest, largest).astype(dtype)
    typed = np.where(typed < lower, np.nextafter(typed, dtype.type(np.inf)), typed)
    return np.where(typed > upper, np.nextafter(typed, dtype.type(-np.inf)), typed).astype(np.float64)


def _roundings(point: Vector) -> list[Vector]:
    """Ever rounder numbers nearby, at which arithmetic is often exact."""
    exponent = np.frexp(np.abs(point).max())[1]
    return [np.ldexp(np.round(np.ldexp(point, bits - exponent)), exponent - bits) for bits in (20, 12, 6, 2)]
