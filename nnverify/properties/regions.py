"""Properties that hold over a region of the inputs: range, monotone and equivalent."""

import os
from fractions import Fraction

import numpy as np
from onnx import ModelProto

from nnverify.data.samples import Source, fits, input_shape, read_values
from nnverify.frontend.cases import split_cases
from nnverify.frontend.onnx_model import read_model
from nnverify.frontend.vnnlib import read_property
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Formula, all_of, any_of, on_inputs, substituted
from nnverify.ir.problem import Box, Model, hull
from nnverify.native.arrays import Vector
from nnverify.properties.classes import Scoring
from nnverify.properties.settings import FILE, FLAG, MODEL, NUMBERS, SIZE, WHOLE, Settings, described, setting
from nnverify.properties.statement import Claim, Section, Statement, Subject, below, closed_box, short, sizes


@described
class Region(Settings):
    lower: Source | None = setting(NUMBERS, "The inputs' lower limits: one for all, or one each.", default=None)
    upper: Source | None = setting(NUMBERS, "The inputs' upper limits.", default=None)
    region: str | os.PathLike[str] | None = setting(
        FILE, "Or a VNN-LIB file, whose input region is taken.", default=None
    )

    def inputs(self, model: Model) -> tuple[Box, list[Formula]]:
        """A box, and what else the region requires."""
        if self.region is None and (self.lower is None or self.upper is None):
            raise InputError("", "the inputs need limits: give lower and upper, or a region")
        box = closed_box(*_limits({"lower": self.lower, "upper": self.upper}, input_shape(model), "input"))
        if self.region is None:
            return box, []
        prop = read_property(str(self.region), model)
        prop = prop._replace(box=prop.box & box, formula=on_inputs(prop.formula))
        if not (cases := split_cases(prop)):
            raise InputError(prop.path, "the input region is empty")
        rest = cases[0].formula if len(cases) == 1 else prop.formula
        return (cases[0].box if len(cases) == 1 else hull(cases)), [] if rest == all_of([]) else [rest]


def _limits(ends: dict[str, Source | None], shape: tuple[int, ...], noun: str) -> tuple[Vector, Vector]:
    size, found = int(np.prod(shape)), []
    for (name, source), unlimited in zip(ends.items(), (-np.inf, np.inf), strict=True):
        values = read_values(unlimited if source is None else source, name).astype(np.float64)
        if values.size > 1 and not fits(values.shape, shape):
            cause = f"{name} has shape {list(values.shape)}, for {noun}s of shape {list(shape or [1])}"
            raise InputError("", f"{cause}; give one value, or one for each {noun}")
        found.append(np.broadcast_to(values.ravel(), size).copy())
    lower, upper = found
    for i in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        limits = " and ".join(f"{name} {short(values[i])}" for name, values in zip(ends, found, strict=True))
        raise InputError("", f"{noun} {i} has {limits}, with no number between them")
    return lower, upper


def _within(index: int, name: str, count: int, noun: str) -> int:
    if index >= count:
        raise InputError("", f"{name} is {index}, but the model's {noun}s are numbered 0 to {count - 1}")
    return index


def _twice(box: Box) -> Box:
    return Box._make(np.tile(part, 2) for part in box)


def _equal(inputs: list[int], size: int) -> list[Formula]:
    return [all_of(below({("X", i): sign, ("X", size + i): -sign}, 0) for sign in (1, -1)) for i in inputs]


@described
class Range(Region, Claim):
    """The outputs stay within limits."""

    min: Source | None = setting(
        NUMBERS, "The outputs' least values: one for all, or one each; -inf for none.", default=None
    )
    max: Source | None = setting(NUMBERS, "The outputs' greatest values.", default=None)
    output_index: int | None = setting(WHOLE, "Limit only this output, from 0.", default=None)

    def state(self, subject: Subject) -> Statement:
        model, count = subject.model, sizes(subject.model)[1]
        box, rest = self.inputs(model)
        only = self.output_index
        outputs = list(range(count)) if only is None else [_within(only, "output_index", count, "output")]
        least, most = _limits({"min": self.min, "max": self.max}, (len(outputs),), "output")
        beyond = [
            below({("Y", j): sign}, sign * limit, strict=True)
            for j, *limits in zip(outputs, least.tolist(), most.tolist(), strict=True)
            for sign, limit in zip((1, -1), limits, strict=True)
            if np.isfinite(limit)
        ]
        if not beyond:
            raise InputError("", "the outputs need a limit: give min, max or both")
        sections = [Section("The region.", rest), Section("An output is beyond its limits.", [any_of(beyond)])]
        return Statement([f"Range: the outputs of {model.path} stay within limits."], (model,), box, sections)


@described
class Monotone(Region, Claim):
    """An output does not fall when one input rises."""

    feature: int = setting(WHOLE, "The input that rises, from 0.")
    output_index: int | None = setting(WHOLE, "The output, from 0, where the model has several.", default=None)
    decreasing: bool = setting(FLAG, "The output does not rise, instead.", default=False)
    tolerance: float = setting(
        SIZE, "How far the output may go the wrong way. A proof usually needs more than 0.", default=0.0
    )

    def state(self, subject: Subject) -> Statement:
        model, (size, count) = subject.model, sizes(subject.model)
        box, rest = self.inputs(model)
        if self.output_index is None and count > 1:
            raise InputError("", f"the model has {count} outputs; choose one by output_index, from 0 to {count - 1}")
        i = _within(self.feature, "feature", size, "input")
        j = _within(self.output_index or 0, "output_index", count, "output")
        if box.lower[i] == box.upper[i]:
            raise InputError("", f"the region fixes input {i} at {short(box.lower[i])}, so it cannot rise")
        sign, verb = (-1, "rise") if self.decreasing else (1, "fall")
        of_copy = [substituted(formula, lambda name: {("X", size + name[1]): Fraction(1)}) for formula in rest]
        rising = below({("X", i): 1, ("X", size + i): -1}, 0, strict=True)
        wrong_way = below({("Y", count + j): sign, ("Y", j): -sign}, -self.tolerance, strict=True)
        sections = [
            Section("The region.", rest + of_copy),
            Section(f"The copy's input {i} is greater.", [rising]),
            Section("Its other inputs are the same.", _equal([k for k in range(size) if k != i], size)),
            Section(f"Yet output {j} {verb}s.", [wrong_way]),
        ]
        claim = f"output {j} of {model.path} does not {verb} by more than {short(self.tolerance)} when input {i} rises"
        return Statement([f"Monotone: {claim}."], (model, model), _twice(box), sections)


@described
class Equivalent(Scoring, Region, Claim):
    """Another model agrees with this one: within a tolerance, or on the class."""

    other: str | os.PathLike[str] | ModelProto = setting(MODEL, "The second model.", kw_only=False)
    tolerance: float | None = setting(SIZE, "No output differs by more.", default=None)
    margin: float | None = setting(
        SIZE, "Or: the class is the same wherever the first model's leads by this.", default=None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tolerance is None) == (self.margin is None):
            raise InputError("", "give either a tolerance, for the outputs, or a margin, for the class")

    def state(self, subject: Subject) -> Statement:
        first, second = subject.model, read_model(str(self.other))
        (size, count), (box, rest) = sizes(first), self.inputs(first)
        if not fits(input_shape(second), input_shape(first)) or sizes(second)[1] != count:
            raise InputError(second.path, f"it maps {_signature(second)}, but {first.path} maps {_signature(first)}")
        if self.tolerance is not None:
            claim, comment = f"agree within {short(self.tolerance)}", "Yet an output differs by more."
            apart = [{("Y", j): sign, ("Y", count + j): -sign} for j in range(count) for sign in (1, -1)]
            ways = [below(difference, -self.tolerance, strict=True) for difference in apart]
        else:
            margin, own, other = self.margin or 0.0, self.classes(first), self.classes(second, count)
            claim = f"give the same class wherever the first one's leads by {short(margin)}"
            comment = f"Yet a class leads in the first, and not in the second. {own.rule()}"
            ways = [all_of([own.leads(label, margin), other.loses(label)]) for label in own.labels]
        sections = [
            Section("The region.", rest),
            Section("Both get the same input.", _equal(list(range(size)), size)),
            Section(comment, [any_of(ways)]),
        ]
        return Statement(
            [f"Equivalent: {first.path} and {second.path} {claim}."], (first, second), _twice(box), sections
        )


def _signature(model: Model) -> str:
    return " to ".join(" and ".join(str(list(port.shape)) for port in ports) for ports in (model.inputs, model.outputs))
