"""How a classifier's outputs name a class."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.formula import Formula, all_of, negation
from nnverify.ir.interval import Interval, node_range
from nnverify.ir.matrix import sparse
from nnverify.ir.network import Affine, Network
from nnverify.ir.problem import Model
from nnverify.ir.rounding import REAL
from nnverify.native.arrays import Vector
from nnverify.properties.settings import FLAG, NUMBER, Settings, described, setting
from nnverify.properties.statement import below, sizes

_FAR, _NEAR = 1e9, 1e-4  # as good as any input, and as good as equal
_SCALES = [1.0, 0.1, 10.0, 0.01, 100.0, 1e4] * 10  # of the inputs that are tried


class Classes(NamedTuple):
    """The class is the best score. A single score means class 1 above a threshold, and class 0 below it."""

    scores: int
    sign: int  # −1 where the lowest score is best
    threshold: float
    first: int = 0  # the number of the first score among all outputs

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
            return below(
                {("Y", self.first): -sign}, -sign * Fraction(self.threshold) - Fraction(margin), strict=not margin
            )
        own, others = ("Y", self.first + label), [("Y", self.first + j) for j in self.labels if j != label]
        return all_of(below({other: self.sign, own: -self.sign}, -margin, strict=not margin) for other in others)

    def loses(self, label: int) -> Formula:
        """A tie is a loss."""
        return negation(self.leads(label))


@described
class Scoring(Settings):
    """How the outputs name a class."""

    lowest: bool = setting(FLAG, "The class is the lowest score, not the highest.", default=False)
    threshold: float | None = setting(
        NUMBER,
        "A single score means class 1 above it.  [default: 0 for a logit, 0.5 for a probability]",
        default=None,
    )

    def classes(self, model: Model, first: int = 0) -> Classes:
        if len(model.outputs) > 1:
            names = ", ".join(port.name for port in model.outputs)
            raise InputError(model.path, f"it has several outputs ({names}), where a classifier has one of scores")
        scores, threshold = sizes(model)[1], self.threshold
        if scores > 1 and threshold is not None:
            raise InputError(model.path, f"it has {scores} scores, and a threshold is for a single one")
        if scores == 1 and threshold is None:
            threshold = _usual_threshold(model)
        return Classes(scores, -1 if self.lowest else 1, threshold or 0.0, first)


@np.errstate(all="ignore")
def _usual_threshold(model: Model) -> float:
    """It must be shown, since with one that the score never crosses, every sample would be robust."""
    if "int" not in model.outputs[0].dtype:
        if _is_probability(model):
            return 0.5
        if _is_logit(model):
            return 0.0
    cause = "its one output is not shown to be a logit or a probability, so it names no class"
    raise InputError(model.path, f"{cause}; give the threshold above which it means class 1")


def _is_probability(model: Model) -> bool:
    """Its last operator, or else interval arithmetic, gives it the range from 0 to 1."""
    ranges = [Interval(*(np.full(sizes(model)[0], end) for end in (-_FAR, _FAR)))]
    for _, node in model.network.steps:
        ranges.append(node_range(node, ranges, REAL))
    ending = model.endings[0]
    least, most = max(ending.lower, ranges[-1].lower[0]), min(ending.upper, ranges[-1].upper[0])
    return (ending.lower, ending.upper) == (0, 1) or max(abs(least), abs(most - 1)) < _NEAR


def _is_logit(model: Model) -> bool:
    """Some inputs give it each sign, which no probability or logarithm of one has.

    A network of ReLUs often gives one class to all noise. But it computes no logarithm, so if its last layer has
    weights of both signs, any value outside 0 to 1 will do.
    """
    network, random, least, most = model.network, np.random.default_rng(0), np.inf, -np.inf
    last = network.nodes[-1]
    weights = [sparse(term.weights).values for term in last.terms] if isinstance(last, Affine) else []
    is_plain = network.is_piecewise_linear and np.ptp(np.sign(np.concatenate([[0], *weights]))) == 2
    for scale in _SCALES:
        score = _score_at(network, scale * (random.normal(size=sizes(model)[0]) + random.normal()))
        least, most = np.fmin(least, score), np.fmax(most, score)
        if (least < -_NEAR and most > _NEAR) or (is_plain and (least < -_NEAR or most > 1 + _NEAR)):
            return True
    return False


def _score_at(network: Network, point: Vector) -> float:
    """In doubles, whose rounding takes no probability far below 0. NaN where it cannot be computed."""
    values = [Interval(point, point)]
    for _, node in network.steps:
        lower, upper = node_range(node, values, REAL)
        values.append(Interval(middle := (lower + upper) / 2, middle))
        if not np.isfinite(middle).all():
            return np.nan
    return float(values[-1].lower[0])
