"""A classifier keeps its class around a sample."""

from dataclasses import fields
from typing import Any

from nnverify.data.samples import Samples, Source, read_values, with_labels
from nnverify.ir.errors import InputError
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector
from nnverify.properties.ball import Scale
from nnverify.properties.centre import Centre
from nnverify.properties.classes import Classes
from nnverify.properties.perturbation import Perturbation, valid_sample
from nnverify.properties.settings import (
    SHARE,
    SIZE,
    SOURCE,
    WHOLE,
    described,
    setting,
)
from nnverify.properties.statement import Claim, Statement, Subject

_EPSILON = "The greatest change, in the units of the samples."


@described
class Neighbourhood(Perturbation):
    """A sample, and how it may change."""

    sample: Source = setting(SOURCE, "A .npy, .npz or CSV file, or an image.", kw_only=False)
    index: int | None = setting(WHOLE, "Which sample, from 0, where the file has several.", default=None)
    label: int | None = setting(
        WHOLE, "The true class.  [default: the file's label, else the model's class]", default=None
    )

    def centre(self, subject: Subject) -> Centre:
        model, classes = subject.model, self.classes(subject.model)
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

    def around(self, sample: Vector, label: int, scale: Scale, classes: Classes) -> Robustness:
        """It reads no file, and has no threshold left to find."""
        shared: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Perturbation)}
        shared |= {"valid_range": scale.valid, "mean": scale.mean, "std": scale.std}
        shared["threshold"] = classes.threshold if classes.scores == 1 else None
        return Robustness(sample, epsilon=self.epsilon, label=label, **shared)
