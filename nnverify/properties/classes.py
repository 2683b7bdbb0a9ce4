"""How a classifier's outputs name a class."""

from typing import NamedTuple

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.formula import Formula, all_of, negation
from nnverify.ir.interval import Interval, node_range
from nnverify.ir.problem import Model
from nnverify.ir.rounding import REAL
from nnverify.native.arrays import Vector
from nnverify.properties.statement import below, sizes

_FAR, _NEAR = 1e9, 1e-4  # as good as any input, and as good as equal


class Classes(NamedTuple):
    """The class is the best score. A single score means class 1 above a threshold, and class 0 below it."""

    scores: int
    sign: int  # −1 where the lowest score is best
    threshold: float
    first: int = 0  # the number of the first score among all outputs

    @staticmethod
    def of(model: Model, lowest: bool, first: int = 0) -> "Classes":
        if len(model.outputs) > 1:
            names = ", ".join(port.name for port in model.outputs)
            raise InputError(model.path, f"it has several outputs ({names}), where a classifier has one of scores")
        scores = sizes(model)[1]
        return Classes(scores, -1 if lowest else 1, _threshold(model) if scores == 1 else 0.0, first)

    @property
    def labels(self) -> range:
        return range(max(self.scores, 2))

    def rule(self) -> str:
        if self.scores == 1:
            return f"The class is 1 {'above' if self.sign > 0 else 'below'} a score of {self.threshold}, and else 0."
        return f"The class is the {'highest' if self.sign > 0 else 'lowest'} score."

    def chosen(self, outputs: Vector) -> int | None:
        """None on a tie, or where an output is not a number."""
        scores = [self.sign * score for score in [self.threshold] * (self.scores == 1) + outputs.tolist()]
        best = max(self.labels, key=scores.__getitem__)
        return best if all(scores[best] > scores[other] for other in self.labels if other != best) else None

    def leads(self, label: int, margin: float = 0.0) -> Formula:
        """By the margin at least, and by more than nothing."""
        if self.scores == 1:
            sign = self.sign if label else -self.sign
            return below({("Y", self.first): -sign}, -sign * self.threshold - margin, strict=not margin)
        own, others = ("Y", self.first + label), [("Y", self.first + j) for j in self.labels if j != label]
        return all_of(below({other: self.sign, own: -self.sign}, -margin, strict=not margin) for other in others)

    def loses(self, label: int) -> Formula:
        """A tie is a loss."""
        return negation(self.leads(label))


@np.errstate(all="ignore")
def _threshold(model: Model) -> float:
    """Of a single score. With one that it can never cross, every sample would be robust."""
    ranges = [Interval(*(np.full(sizes(model)[0], end) for end in (-_FAR, _FAR)))]
    for _, node in model.network.steps:
        lower, upper = node_range(node, ranges, REAL)
        ranges.append(Interval(np.where(abs(lower) < 1 / _FAR, 1 / _FAR, lower), upper))  # or a log has no range
    ending = model.endings[0]
    least, most = max(ending.lower, ranges[-1].lower[0]), min(ending.upper, ranges[-1].upper[0])
    if (ending.lower, ending.upper) == (0, 1) or max(abs(least), abs(most - 1)) < _NEAR:
        return 0.5
    if least > -_NEAR or most < _NEAR or "int" in model.outputs[0].dtype:
        cause = "its one output is neither a logit, of either sign, nor a probability from 0 to 1, so it names no class"
        raise InputError(model.path, f"{cause}; export the scores, or limit the output with a range property")
    return 0.0
