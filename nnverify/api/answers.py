"""What the API returns."""

from dataclasses import dataclass, field

import numpy as np

from nnverify.ir.options import Options
from nnverify.ir.result import Result, Statistics, Verdict
from nnverify.native.arrays import Floats, Vector
from nnverify.report.summary import explanation


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Confirmed in onnxruntime. Those of a second network follow the first one's values."""

    inputs: Vector
    outputs: Vector
    tensors: dict[str, Floats]  # the same values, by name and in shape


@dataclass(frozen=True, eq=False)
class Answer:
    """It is true only if the property is proved. Printed, it explains itself."""

    verdict: Verdict
    counterexample: Counterexample | None
    reason: str  # of a timeout or an unknown
    arithmetic: str  # that a proof holds in
    trusts: str  # what a proof takes on trust, if anything
    warnings: tuple[str, ...]
    seconds: float
    statistics: Statistics = field(repr=False)
    explanation: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.verdict == Verdict.UNSAT

    def __str__(self) -> str:
        return f"{self.verdict}\n{self.explanation}"


@dataclass(frozen=True, eq=False)
class Bounds:
    """No input of the region gives an output beyond them."""

    lower: Vector
    upper: Vector
    reason: str  # why they are looser than was asked, if they are
    trusts: str


def answer_of(result: Result, options: Options, seconds: float) -> Answer:
    return Answer(
        result.verdict,
        _counterexample(result),
        result.reason,
        result.arithmetic or options.arithmetic,
        result.trusts,
        result.warnings,
        seconds,
        result.statistics,
        "\n".join(explanation(result, options, seconds)),
    )


def _counterexample(result: Result) -> Counterexample | None:
    if not result.witness:
        return None
    assert result.scene
    tensors = {each.name: np.reshape(result.witness.values(each), each.shape) for each in result.scene.tensors}
    return Counterexample(np.array(result.witness.inputs), np.array(result.witness.outputs), tensors)
