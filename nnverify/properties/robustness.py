"""A classifier keeps its class around a sample."""

import math
import os
from dataclasses import fields
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nnverify.data.image import is_image
from nnverify.data.samples import Samples, Source, fits, input_shape, read_samples, read_values, with_labels
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Formula, double_above
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector
from nnverify.properties.ball import Scale, enclosing_box, enclosing_l1_radius
from nnverify.properties.classes import Classes
from nnverify.properties.settings import (
    FLAG,
    NUMBERS,
    PAIR,
    SHARE,
    SIZE,
    SOURCE,
    TEXT,
    WHOLE,
    Settings,
    choice,
    described,
    setting,
)
from nnverify.properties.statement import Claim, Section, Statement, Subject, below, closed_box, short

_FEW_INPUTS = 6  # up to here an L1 ball is written by its 2ⁿ faces
_IN_LEVELS = "with epsilon, mean and std in those units (--std 255 for a model that takes 0 to 1)"
_EPSILON = "The greatest change, in the units of the samples."


class Centre(NamedTuple):
    """A valid sample that the model classifies correctly."""

    model: Model
    sample: Vector
    label: int
    classes: Classes
    scale: Scale
    norm: str
    name: str

    def statement(self, radius: float) -> Statement:
        lower, upper = enclosing_box(self.sample, radius, self.scale)
        models, sections = [self.model], list[Section]()
        if self.norm == "1":
            reach, centre = enclosing_l1_radius(self.sample, radius, self.scale), self.scale.applied(self.sample)
            if len(centre) <= _FEW_INPUTS:
                sections = [Section("The faces of the L1 ball.", self._faces(centre, lower, upper, reach))]
            else:
                # VNN-LIB has no absolute value, and no variables but those of networks.
                comment = "The inputs of the copy bound each change, and sum to the radius. Its outputs play no part."
                models, sections = models * 2, [Section(comment, self._lifted(centre, reach))]
                widest = np.nextafter(np.maximum(upper - centre, centre - lower), np.inf)
                lower, upper = np.append(lower, np.zeros(len(lower))), np.append(upper, widest)
        losing = Section(f"Another class is at least as good as {self.label}.", [self.classes.loses(self.label)])
        return Statement(self._comments(radius), tuple(models), closed_box(lower, upper), [*sections, losing])

    def distance(self, inputs: Vector) -> float:
        """Of one of the model's inputs, in the units of the sample."""
        change = self.scale.undone(inputs[: len(self.sample)]) - self.sample
        return float(np.linalg.norm(change, float(self.norm)))

    def _faces(self, centre: Vector, lower: Vector, upper: Vector, reach: float) -> list[Formula]:
        """Σ sign·std·(x − centre) ≤ reach, for every choice of the signs that the box leaves open."""
        choices = [(1, -1) if a < c < b else (1,) if c < b else (-1,) for a, c, b in np.c_[lower, centre, upper]]
        faces = []
        for signs in product(*choices):
            weights = (signs * self.scale.std).tolist()
            offset = sum(Fraction(weight) * Fraction(c) for weight, c in zip(weights, centre.tolist(), strict=True))
            faces.append(below({("X", i): w for i, w in enumerate(weights)}, double_above(offset + Fraction(reach))))
        return faces

    def _lifted(self, centre: Vector, reach: float) -> list[Formula]:
        """|x − centre| ≤ t, and Σ std·t ≤ reach."""
        size = len(centre)
        sides = [
            below({("X", i): sign, ("X", size + i): -1}, sign * c)
            for i, c in enumerate(centre.tolist())
            for sign in (1, -1)
        ]
        return [*sides, below({("X", size + i): std for i, std in enumerate(self.scale.std.tolist())}, reach)]

    def _comments(self, radius: float) -> list[str]:
        (least, most), mean, std = self.scale
        norm = "in L1" if self.norm == "1" else "in each value"
        lines = [
            f"Robustness: {self.model.path} gives class {self.label} within {short(radius)} of {self.name}, {norm}."
        ]
        if math.isfinite(least) or math.isfinite(most):
            lines.append(f"Values stay in the valid range, from {short(least)} to {short(most)}.")
        if mean.any() or (std != 1).any():
            lines.append(f"The model receives (value - mean) / std, with mean {_listed(mean)} and std {_listed(std)}.")
        return [*lines, self.classes.rule(), "The bounds are rounded outwards."]


def _listed(values: Vector) -> str:
    distinct = list(dict.fromkeys(values.tolist()))
    return ", ".join(map(short, distinct)) if len(distinct) <= 4 else "as given for each value"


@described
class Perturbation(Settings):
    """How samples may change, and how they reach the model."""

    norm: str | float = setting(
        choice("inf", "1"), "inf limits the change of each value, and 1 their sum.", default="inf"
    )
    valid_range: tuple[float, float] | None = setting(
        PAIR,
        "No value leaves it. In an image, these are black and white.  [default: none; 0,1 for images]",
        default=None,
    )
    mean: Source | None = setting(
        NUMBERS, "The model receives (value - mean) / std. One, or one a channel.", default=None
    )
    std: Source | None = setting(NUMBERS, "See the mean.", default=None)
    lowest: bool = setting(FLAG, "The class is the lowest score, not the highest.", default=False)
    label_column: str | None = setting(TEXT, "Of a CSV file: first, last or a heading.", default=None)

    def read(self, source: Source, model: Model) -> tuple[Samples, Scale]:
        has_images = isinstance(source, str) and (is_image(source) or os.path.isdir(source))
        valid = self.valid_range or ((0.0, 1.0) if has_images else (-math.inf, math.inf))
        samples = read_samples(source, model, valid if np.isfinite(valid).all() else (0, 1), self.label_column)
        mean, std = (_per_input(getattr(self, name), name, model, usual) for name, usual in (("mean", 0), ("std", 1)))
        if not (std > 0).all():
            raise InputError("", f"std has the value {short(std.min())}, but must be above 0")
        # In the wrong units the model often still gives a class, and keeps it over a region that nobody meant.
        if self.valid_range is None and samples.values.dtype == np.uint8 and samples.values.max() > 1:
            cause = "its values are bytes, whose units must be stated: give --valid-range 0,255"
            raise InputError(samples.source, f"{cause}, {_IN_LEVELS}")
        if self.valid_range is None and has_images and max(mean.max(), std.max()) > 1:
            cause = "an image is read from 0 to 1, but the mean or the std is above 1: give --valid-range 0,255"
            raise InputError(samples.source, f"{cause}, {_IN_LEVELS}")
        return samples, Scale(valid, mean, std)


def _per_input(source: Source | None, name: str, model: Model, usual: float) -> Vector:
    """Channels are the first axis of an image or the last."""
    values, shape = read_values(usual if source is None else source, name).astype(np.float64), input_shape(model)
    if not np.isfinite(values).all():
        raise InputError("", f"{name} must be finite")
    if fits(values.shape, shape):
        return values.ravel()
    axes = [axis for axis in (0, -1) if len(shape) > 1 and shape[axis] == values.size]
    if values.size > 1 and len(axes) != 1:
        cause = f"{name} has {values.size} values, for an input of shape {list(shape)}"
        raise InputError("", f"{cause}; give one, one for each input, or one for each channel if that axis is clear")
    return np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - 1) * (axes == [0])), shape or 1).ravel()


def valid_sample(samples: Samples, index: int, scale: Scale) -> Vector:
    """The float32 nearest to an end of the valid range counts as that end."""
    sample, (least, most) = samples.row(index), scale.valid
    with np.errstate(over="ignore"):
        is_end = np.isin(sample, np.array(scale.valid, np.float32))
    for i in np.flatnonzero(((sample < least) | (sample > most)) & ~is_end)[:1]:
        cause = f"value {i} is {short(sample[i])}, outside the valid range from {short(least)} to {short(most)}"
        are_bytes = samples.values.dtype == np.uint8 and most <= 1
        raise samples.error(index, cause + f"; for bytes give --valid-range 0,255, {_IN_LEVELS}" * are_bytes)
    return np.clip(sample, least, most)


@described
class Neighbourhood(Perturbation):
    """A sample, and how it may change."""

    sample: Source = setting(SOURCE, "A .npy, .npz or CSV file, or an image.", kw_only=False)
    index: int | None = setting(WHOLE, "Which sample, from 0, where the file has several.", default=None)
    label: int | None = setting(
        WHOLE, "The true class.  [default: the file's label, else the model's class]", default=None
    )

    def centre(self, subject: Subject) -> Centre:
        model, classes = subject.model, Classes.of(subject.model, self.lowest)
        samples, scale = self.read(self.sample, model)
        index, count = self.index or 0, len(samples.values)
        if index >= count or (self.index is None and count > 1):
            holds = f"it holds {count:,} sample{'s' * (count > 1)}"
            raise InputError(samples.source, f"{holds}; choose one by its index, from 0 to {count - 1}")
        sample = valid_sample(samples, index, scale)
        label = int(samples.labels[index]) if self.label is None and samples.labels is not None else self.label
        if label is not None and label not in classes.labels:
            raise InputError("", f"label is {label}, but the model's classes are numbered 0 to {classes.labels[-1]}")
        if (chosen := classes.chosen(subject.run(scale.applied(sample)))) is None:
            raise samples.error(index, "the model gives this sample no class: its best scores tie, or are not numbers")
        if label not in (None, chosen):
            raise samples.error(index, f"the model already misclassifies this sample, as {chosen} and not {label}")
        name = f"sample {index} of " * (count > 1) + samples.source
        return Centre(model, sample, chosen, classes, scale, str(self.norm), name)


@described
class Robustness(Neighbourhood, Claim):
    """The class stays the same within a distance of a sample."""

    epsilon: float = setting(SIZE, _EPSILON)

    def state(self, subject: Subject) -> Statement:
        return self.centre(subject).statement(self.epsilon)


@described
class DataSet(Perturbation):
    """Labelled samples, around each of which the class should stay the same."""

    data: Source = setting(SOURCE, "A .npy, .npz or CSV file, or a folder of images by class.", kw_only=False)
    epsilon: float = setting(SIZE, _EPSILON)
    labels: Source | None = setting(
        SOURCE, "A .npy or CSV file, where the data has no labels of its own.", default=None
    )
    first: int | None = setting(WHOLE, "Take only the first N samples.", default=None)
    at_least: float | None = setting(
        SHARE, "The certified accuracy that is required, such as 0.9 or 90%.", default=None
    )

    def labelled(self, model: Model) -> tuple[Samples, Scale]:
        samples, scale = self.read(self.data, model)
        if self.labels is not None:
            name = self.labels if isinstance(self.labels, str) else "the labels"
            samples = with_labels(samples, read_values(self.labels, name), name, model)
        if samples.labels is None:
            raise InputError(samples.source, "it has no labels; add them as a column or an array y, or give --labels")
        if self.first == 0:
            raise InputError("", "first is 0, which leaves no sample")
        return samples._replace(values=samples.values[: self.first], labels=samples.labels[: self.first]), scale

    def around(self, sample: Vector, label: int, scale: Scale) -> Robustness:
        """It reads no file."""
        shared: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Perturbation)}
        shared |= {"valid_range": scale.valid, "mean": scale.mean, "std": scale.std}
        return Robustness(sample, epsilon=self.epsilon, label=label, **shared)
