"""A counterexample, arranged for its part of a page. However large it is, each table has few rows."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nnverify.ir.result import Comparison, Scene, Tensors, Witness
from nnverify.native.arrays import Vector
from nnverify.report.html.picture import Pictures, pictures_of

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_CONSTRAINTS, _MOST_PICTURES = 100, 20, 20, 4


class Input(NamedTuple):
    name: str
    element: str  # of the model's tensor
    lower: float
    value: float
    upper: float
    place: float | None  # from 0 to 1, if the range has a finite, positive width


class Output(NamedTuple):
    name: str
    element: str
    value: float
    bar: tuple[float, float]  # from 0 to 1, on a scale that all share
    zones: list[tuple[float, float]]  # where it meets a constraint on it alone
    is_involved: bool  # in a constraint that is met


class Counterexample(NamedTuple):
    witness: Witness
    pictures: list[tuple[str, Pictures]]  # by tensor
    inputs: list[Input]
    outputs: list[Output]
    constraints: list[Comparison]
    more_constraints: bool


def arranged(witness: Witness, scene: Scene) -> Counterexample:
    values, lower, upper = np.array(witness.inputs), np.frombuffer(scene.lower), np.frombuffer(scene.upper)
    constraints = sorted(scene.comparisons, key=lambda it: (not it.outputs, not it.is_met, -it.margin))
    with np.errstate(all="ignore"):
        pictures = [
            (name, found)
            for name, shape, part in _parts(scene.inputs)
            if (found := pictures_of(shape, values[part], lower[part], upper[part]))
        ]
        inputs, outputs = _inputs(scene.inputs, values, lower, upper), _outputs(scene, np.array(witness.outputs))
    shown = constraints[:_MOST_CONSTRAINTS]
    return Counterexample(witness, pictures[:_MOST_PICTURES], inputs, outputs, shown, shown != constraints)


def _inputs(tensors: Tensors, values: Vector, lower: Vector, upper: Vector) -> list[Input]:
    """Of many, the free ones that lie farthest from the middle of their range."""
    offset = np.where(lower == upper, -1, np.abs(values - (lower / 2 + upper / 2)))
    places = (values / 2 - lower / 2) / (upper / 2 - lower / 2)
    places[np.isinf(lower) | np.isinf(upper)] = np.nan
    return [
        Input(f"X_{i}", _element(tensors, i), lower[i], values[i], upper[i], places[i] if places[i] >= 0 else None)
        for i in _greatest(np.nan_to_num(offset), _MOST_INPUTS)
    ]


def _outputs(scene: Scene, values: Vector) -> list[Output]:
    """Of many, those in a constraint that is met, then the greatest."""
    involved = {index for comparison in scene.comparisons if comparison.is_met for index in comparison.outputs}
    shown = _greatest(np.where(np.isin(np.arange(len(values)), list(involved)), np.inf, values), _MOST_OUTPUTS)
    limits = [it for it in scene.comparisons if it.threshold is not None and it.outputs[0] in shown]
    # A limit far beyond the values would flatten every bar.
    reach = 10 * np.abs(values[shown]).max() or np.inf
    marks = np.array([0, *values[shown], *(it.threshold for it in limits if abs(it.threshold or 0) <= reach)]) / 4
    least, span = marks.min(), np.ptp(marks) or 1

    def place(value: float) -> float:
        return float(np.clip(0.1 + 0.8 * (value / 4 - least) / span, 0, 1))

    def zones(index: int) -> Iterator[tuple[float, float]]:
        for it in limits:
            if it.outputs == (index,) and it.threshold is not None:
                yield (0, place(it.threshold)) if it.relation in "<≤" else (place(it.threshold), 1)

    return [
        Output(
            f"Y_{j}",
            _element(scene.outputs, j),
            values[j],
            (place(min(values[j], 0)), place(max(values[j], 0))),
            list(dict.fromkeys(zones(j)))[:_MOST_CONSTRAINTS],
            j in involved,
        )
        for j in shown
    ]


def _greatest(scores: Vector, count: int) -> list[int]:
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def _parts(tensors: Tensors) -> Iterator[tuple[str, tuple[int, ...], slice]]:
    ends = accumulate(math.prod(shape) for _, shape in tensors)
    for (name, shape), end in zip(tensors, ends, strict=True):
        yield name, shape, slice(end - math.prod(shape), end)


def _element(tensors: Tensors, index: int) -> str:
    for name, shape, part in _parts(tensors):
        if index < part.stop:
            return name + (str(list(map(int, np.unravel_index(index - part.start, shape)))) if shape else "")
    return ""
