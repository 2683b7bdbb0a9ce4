"""How samples are read, how they may change, and how they reach the model."""

import math
import os

import numpy as np

from nnverify.data.arrays import Array
from nnverify.data.image import is_image
from nnverify.data.samples import Samples, Source, fits, input_shape, read_samples, read_values
from nnverify.ir.errors import InputError
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector
from nnverify.properties.ball import Scale
from nnverify.properties.classes import Scoring
from nnverify.properties.settings import (
    NUMBERS,
    PAIR,
    TEXT,
    choice,
    described,
    setting,
)
from nnverify.properties.statement import short

_IN_LEVELS = "with epsilon, mean and std in those units (--std 255 for a model that takes 0 to 1)"
_LEAST_PIXELS = 64


@described
class Perturbation(Scoring):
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
    std: Source | None = setting(NUMBERS, "The divisor: one, or one a channel.", default=None)
    label_column: str | None = setting(TEXT, "Of a CSV file: first, last or a heading.", default=None)

    def read(self, source: Source, model: Model) -> tuple[Samples, Scale]:
        has_images = isinstance(source, str) and (is_image(source) or os.path.isdir(source))
        valid = self.valid_range or ((0.0, 1.0) if has_images else (-math.inf, math.inf))
        samples = read_samples(source, model, valid if np.isfinite(valid).all() else (0, 1), self.label_column)
        mean, std = (_per_input(getattr(self, name), name, model, usual) for name, usual in (("mean", 0), ("std", 1)))
        if not (std > 0).all():
            raise InputError("", f"std has the value {short(std.min())}, but must be above 0")
        # In the wrong units the model often still gives a class, and keeps it over a region that nobody meant.
        if self.valid_range is None and _are_bytes(samples.values):
            cause = "its values look like bytes, whose units must be stated: give --valid-range 0,255"
            raise InputError(samples.source, f"{cause}, {_IN_LEVELS}")
        if self.valid_range is None and has_images and max(mean.max(), std.max()) > 1:
            cause = "an image is read from 0 to 1, but the mean or the std is above 1: give --valid-range 0,255"
            raise InputError(samples.source, f"{cause}, {_IN_LEVELS}")
        return samples, Scale(valid, mean, std)


def _are_bytes(values: Array) -> bool:
    """By their type, or as a CSV file holds pixels: many whole numbers that fill most of 0 to 255."""
    if values.dtype == np.uint8:
        return bool(values.max() > 1)
    fills_the_range = values.min() >= 0 and 127 < values.max() <= 255
    return bool(values.shape[1] >= _LEAST_PIXELS and fills_the_range and (values == np.round(values)).all())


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
        are_bytes = most <= 1 and _are_bytes(samples.values)
        raise samples.error(index, cause + f"; for bytes give --valid-range 0,255, {_IN_LEVELS}" * are_bytes)
    return np.clip(sample, least, most)
