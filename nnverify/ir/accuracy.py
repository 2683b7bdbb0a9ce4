"""How a classifier fares on a data set. Plain Python values only."""

from enum import StrEnum
from typing import NamedTuple

from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict


class Fate(StrEnum):
    CERTIFIED = "certified"
    BROKEN = "broken"  # correct, but with a counterexample within the distance
    MISCLASSIFIED = "misclassified"
    UNDECIDED = "undecided"
    ERROR = "error"


class SampleResult(NamedTuple):
    number: int  # its index in the data
    label: int
    predicted: int | None  # None where the best scores tie
    fate: Fate
    seconds: float = 0.0
    reason: str = ""  # of an undecided one or an error
    result: Result | None = None  # with the witness of a broken one, unless it was resumed or too many came before it
    inputs: tuple[float, ...] = ()  # beside a witness: the sample itself, as the model receives it


class Accuracy(NamedTuple):
    """certified ≤ the true robust accuracy ≤ attacked ≤ clean, each as a share of all samples."""

    model: str
    data: str
    shape: tuple[int, ...]  # of the model's input, without axes of length 1
    epsilon: float
    norm: str  # "inf" or "1"
    options: Options
    samples: tuple[SampleResult, ...]
    at_least: float | None = None  # the certified accuracy that is required
    trusts: str = ""  # what some proofs take on trust, if anything

    def __bool__(self) -> bool:
        """Whether the requirement is met. As a tuple it would be true in any `assert`."""
        return self.verdict == Verdict.UNSAT

    def having(self, *fates: Fate) -> list[SampleResult]:
        return [sample for sample in self.samples if sample.fate in fates]

    @property
    def clean(self) -> float:
        return self._share(*set(Fate) - {Fate.MISCLASSIFIED})

    @property
    def attacked(self) -> float:
        return self._share(Fate.CERTIFIED, Fate.UNDECIDED, Fate.ERROR)

    @property
    def certified(self) -> float:
        return self._share(Fate.CERTIFIED)

    @property
    def verdict(self) -> Verdict:
        """On the requirement: `sat` if counterexamples and misclassified samples put it out of reach."""
        required = self.at_least or 0.0
        if self.attacked < required:
            return Verdict.SAT
        if self.having(Fate.ERROR):
            return Verdict.ERROR
        return Verdict.UNSAT if self.certified >= required else Verdict.UNKNOWN

    def _share(self, *fates: Fate) -> float:
        return len(self.having(*fates)) / len(self.samples)
