"""A counterexample, arranged for its part of a page. However large it is, each table has few rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnverify.ir.declared import Declared, variable_name
from nnverify.ir.result import Comparison, Scene, Witness
from nnverify.native.arrays import Vector
from nnverify.report.html.picture import Pictures, pictures_of

_MOST_INPUTS, _MOST_OUTPUTS, _MOST_CONSTRAINTS, _MOST_PICTURES = 100, 20, 20, 4
_MOST_ON_INPUTS = 5  # constraints that read no output


class Input(NamedTuple):
    number: int
    lower: float
    value: float
    upper: float
    place: float | None  # from 0 to 1, if the range has a finite, positive width


class Output(NamedTuple):
    number: int
    value: float
    bar: tuple[float, float]  # from 0 to 1, on a scale that all share
    zones: list[tuple[float, float]]  # where it meets a constraint on it alone
    is_involved: bool  # in a constraint that is met


class Counterexample(NamedTuple):
    witness: Witness
    scene: Scene
    pictures: list[tuple[str, Pictures]]  # by tensor
    inputs: list[Input]
    outputs: list[Output]
    constraints: list[Comparison]
    more_constraints: bool
    change: float | None  # the largest, from a known original

    def names(self, kind: str, index: int) -> list[str]:
        """The property's name for a variable, then the model's if that is known and differs."""
        return list(dict.fromkeys(variable_name(it.tensors, (kind, index)) for it in (self.witness, self.scene)))


def arranged(witness: Witness, scene: Scene, sample: tuple[float, ...] = ()) -> Counterexample:
    """`sample` is the original of the first input, where that is known."""
    values, lower, upper = np.array(witness.inputs), np.frombuffer(scene.lower), np.frombuffer(scene.upper)
    constraints = sorted(scene.comparisons, key=lambda it: (not it.outputs, not it.is_met, -it.margin))
    original = np.array(known) if (known := sample or scene.centre) else None
    with np.errstate(all="ignore"):
        change = None if original is None else float(np.abs(values[: len(original)] - original).max())
        pictures = [
            (it.name, found)
            for it, centre in zip(_distinct_inputs(scene), [original] + [None] * (_MOST_PICTURES - 1), strict=False)
            if (found := pictures_of(it.shape, values[it.part], lower[it.part], upper[it.part], centre))
        ]
        inputs, outputs = _inputs(values, lower, upper), _outputs(constraints, np.array(witness.outputs))
    on_outputs = sum(bool(it.outputs) for it in constraints)
    shown = constraints[: min(on_outputs + _MOST_ON_INPUTS, _MOST_CONSTRAINTS)]
    return Counterexample(witness, scene, pictures, inputs, outputs, shown, shown != constraints, change)


def _distinct_inputs(scene: Scene) -> list[Declared]:
    """The first of each shape. Those of a second network repeat it, or only serve to bound it."""
    first: dict[tuple[int, ...], Declared] = {}
    return [it for it in scene.tensors if it.kind == "X" and first.setdefault(it.shape, it) is it]


def _inputs(values: Vector, lower: Vector, upper: Vector) -> list[Input]:
    """Of many, the free ones that lie farthest from the middle of their range."""
    offset = np.where(lower == upper, -1, np.abs(values - (lower / 2 + upper / 2)))
    places = (values / 2 - lower / 2) / (upper / 2 - lower / 2)
    places[np.isinf(lower) | np.isinf(upper)] = np.nan
    return [
        Input(i, lower[i], values[i], upper[i], places[i] if places[i] >= 0 else None)
        for i in sorted(np.argsort(-np.nan_to_num(offset), kind="stable")[:_MOST_INPUTS].tolist())
    ]


def _outputs(constraints: list[Comparison], values: Vector) -> list[Output]:
    """Of many, those in a constraint that is met, then the greatest."""
    involved = dict.fromkeys(index for it in constraints if it.is_met for index in it.outputs)
    ranked = dict.fromkeys([*involved, *np.argsort(-values)[:_MOST_OUTPUTS].tolist()])
    shown = sorted(list(ranked)[:_MOST_OUTPUTS])
    limits = [it for it in constraints if it.threshold is not None and it.outputs[0] in shown]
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
            j,
            values[j],
            (place(min(values[j], 0)), place(max(values[j], 0))),
            list(dict.fromkeys(zones(j)))[:_MOST_CONSTRAINTS],
            j in involved,
        )
        for j in shown
    ]
