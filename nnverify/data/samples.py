"""Samples from any source, fitted to a model's input."""

import math
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnverify.data.arrays import Array, is_numpy, numeric, read_arrays
from nnverify.data.image import is_image, read_image
from nnverify.data.table import LABEL_HEADING, Table, read_table
from nnverify.frontend.files import read_file
from nnverify.ir.errors import InputError
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector

Source = str | os.PathLike[str] | ArrayLike
"""A file, or the values themselves."""


class Samples(NamedTuple):
    source: str  # what messages call them
    values: Array  # a flat row for each, in the type that it was saved in
    labels: Array | None = None
    places: list[str] | None = None  # where each is in the source

    def place(self, index: int) -> str:
        if len(self.values) == 1:
            return ""
        return f"sample {index}" + (f" ({self.places[index]})" if self.places else "")

    def row(self, index: int) -> Vector:
        return self.values[index].astype(np.float64)

    def error(self, index: int, cause: str) -> InputError:
        return InputError(self.source, cause, self.place(index))


def input_shape(model: Model) -> tuple[int, ...]:
    """Without axes of length 1. Several tensors count as one flat one."""
    shape = model.inputs[0].shape if len(model.inputs) == 1 else [sum(port.size for port in model.inputs)]
    return tuple(length for length in shape if length != 1)


def class_count(model: Model) -> int:
    """A single score tells two classes apart."""
    return max(sum(port.size for port in model.outputs), 2)


def read_samples(
    source: Source, model: Model, levels: tuple[float, float] = (0, 1), label_column: str | None = None
) -> Samples:
    """`levels` are the values of black and white in an image."""
    if not isinstance(source, str | os.PathLike):
        return _fitted(Samples("the samples", numeric(source, "the samples")), model)
    path = os.fspath(source)
    if os.path.isdir(path):
        return _image_folder(path, model, levels)
    content = read_file(path)
    if is_numpy(content):
        return _fitted(Samples(path, *read_arrays(path, content)), model)
    if is_image(path):
        return Samples(path, read_image(path, content, input_shape(model), *levels).reshape(1, -1))
    return _fitted(_from_table(path, read_table(path), model, label_column), model)


def read_values(source: Source, name: str) -> Array:
    """Any numbers, in the shape that they have."""
    if not isinstance(source, str | os.PathLike):
        return numeric(source, name)
    content = read_file(path := os.fspath(source))
    return read_arrays(path, content)[0] if is_numpy(content) else read_table(path).values


def with_labels(samples: Samples, labels: Array, source: str, model: Model) -> Samples:
    """They are class numbers, or one-hot rows."""
    count, classes = len(samples.values), class_count(model)
    if labels.shape == (count, classes) and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.size != count:
        raise InputError(source, f"there are {count:,} samples, but the labels have shape {list(labels.shape)}")
    for index in np.flatnonzero(~_is_class(labels.ravel(), classes))[:1]:
        cause = f"the label is {labels.flat[index]:g}, but the model's classes are numbered 0 to {classes - 1}"
        hint = "; if the labels count from 1, subtract 1" * bool(_is_class(labels - 1.0, classes).all())
        raise samples._replace(source=source).error(index, cause + hint)
    return samples._replace(labels=labels.ravel().astype(int))


def fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """A flat array fits any shape of its size, and the other way round. Axes in another order do not."""
    shape = tuple(length for length in shape if length != 1)
    return shape == wanted or (math.prod(shape) == math.prod(wanted) and 1 in (len(shape), len(wanted)))


def _is_class(values: Array, classes: int) -> Array:
    return np.isin(values, np.arange(classes))


def _may_be_labels(column: Array, classes: int) -> bool:
    """Also if they are ±1, count from 1 or have a typing error: or else a column of zeros would be taken for them."""
    return bool(np.isin(column, np.arange(-1, classes + 1)).mean() >= 0.5)


def _fitted(samples: Samples, model: Model) -> Samples:
    values, wanted = samples.values, input_shape(model)
    if fits(values.shape, wanted):
        samples = samples._replace(values=values.reshape(1, -1), places=None)
    elif values.ndim and fits(values.shape[1:], wanted):
        samples = samples._replace(values=values.reshape(len(values), -1))
    else:
        shapes = " and ".join(str(list(port.shape)) for port in model.inputs)
        is_transposed = len(wanted) > 1 and sorted(values.squeeze().shape[-len(wanted) :]) == sorted(wanted)
        cause = f"the shape is {list(values.shape)}, but a sample for {model.path} has shape {shapes}"
        raise InputError(samples.source, cause + "; transpose the axes into that order" * is_transposed)
    for index, column in np.argwhere(~np.isfinite(samples.values))[:1]:
        raise samples.error(index, f"value {column} is {samples.values[index, column]}, not a finite number")
    return samples if samples.labels is None else with_labels(samples, samples.labels, samples.source, model)


def _from_table(path: str, table: Table, model: Model, label_column: str | None) -> Samples:
    places, size = [f"line {line}" for line in table.lines], math.prod(input_shape(model))
    if label_column is None and table.values.shape[1] != size + 1:
        named = [heading for heading in table.headings if LABEL_HEADING.fullmatch(heading) and heading.lower() != "y"]
        if not named:
            return Samples(path, _in_order(table.values, table.headings, model), None, places)
        label_column = named[0]
    column = _label_column(path, table, class_count(model), label_column)
    values, headings = np.delete(table.values, column, axis=1), table.headings[:column] + table.headings[column + 1 :]
    return Samples(path, _in_order(values, headings, model), table.values[:, column], places)


def _in_order(values: Array, headings: list[str], model: Model) -> Array:
    """A pipeline that was fitted to a data frame has an input for each column, by its name."""
    names = [port.name for port in model.inputs]
    return values[:, [headings.index(name) for name in names]] if sorted(headings) == sorted(names) else values


def _label_column(path: str, table: Table, classes: int, chosen: str | None) -> int:
    ends = {"first": 0, "last": table.values.shape[1] - 1}
    if chosen is not None:
        if (column := (ends | {name: i for i, name in enumerate(table.headings)}).get(chosen)) is None:
            raise InputError(path, f"it has no column {chosen!r}; the label column is first, last or a heading")
        return column
    named = [i for i, heading in enumerate(table.headings) if LABEL_HEADING.fullmatch(heading)]
    named = [i for i in named if table.headings[i].lower() != "y"] or named  # y may also be a coordinate
    found = named or [i for i in ends.values() if _may_be_labels(table.values[:, i], classes)]
    if len(found) == 1:
        return found[0]
    cause = f"its rows have {ends['last'] + 1} values, one more than the model's input, and "
    if found:
        raise InputError(path, cause + "more than one could be the label; give --label-column first, last or HEADING")
    raise InputError(path, cause + f"neither the first nor the last holds labels from 0 to {classes - 1}")


def image_files(folder: str) -> list[str]:
    """Those in its subfolders, from the folder itself."""
    try:
        parts = [entry for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith(".")]
        found = [(part.name, name) for part in parts for name in os.listdir(part) if not name.startswith(".")]
        for path in filter(os.path.isdir, (os.path.join(folder, *names) for names in found)):
            raise InputError(path, "a class's folder must hold its images itself, not in further folders")
    except OSError as error:
        raise InputError(error.filename, f"cannot be read ({error.strerror})") from None
    return [os.path.join(*names) for names in sorted(found) if is_image(names[1])]


def _image_folder(folder: str, model: Model, levels: tuple[float, float]) -> Samples:
    names = image_files(folder)
    if not names or not all(os.path.dirname(name).isdecimal() for name in names):
        raise InputError(folder, "a folder must hold its images in subfolders that are named by class: 0, 1, ...")
    values = np.concatenate([read_samples(os.path.join(folder, name), model, levels).values for name in names])
    labels = np.array([float(os.path.dirname(name)) for name in names])
    return with_labels(Samples(folder, values, None, names), labels, folder, model)
