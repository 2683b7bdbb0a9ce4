"""The outcome of one model and one property of a check, or of a check that could not be run."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from nnverify.ir.accuracy import Accuracy
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.report.accuracy import accuracy_lines
from nnverify.report.summary import explanation
from nnverify.report.words import counts_text, printable


class Finding(NamedTuple):
    check: str
    result: Result
    command: str  # reproduces it
    files: tuple[str, ...] = ()  # the model and the property
    options: Options | None = None
    hashes: Mapping[str, str] = {}
    seconds: float = 0.0
    counterexample: str | None = None  # its path
    accuracy: Accuracy | None = None  # of a check on the certified accuracy
    certificate: str | None = None  # its path

    @property
    def is_proved(self) -> bool:
        return self.result.verdict == Verdict.UNSAT

    @property
    def arithmetic(self) -> str | None:
        """A VNN-LIB 2.0 query may ask for more than the options do."""
        return self.result.arithmetic or (self.options.arithmetic if self.options else None)

    @property
    def subject(self) -> str:
        return printable(", ".join(self.files) or "its definition")

    def reasons(self) -> list[str]:
        options = self.options or Options()
        if self.accuracy is not None:
            return list(map(printable, accuracy_lines(self.accuracy)))
        lines = explanation(self.result, options, self.seconds)
        return list(map(printable, [*lines, *([f"Saved as {self.counterexample}"] if self.counterexample else [])]))

    def details(self) -> list[str]:
        return [*self.reasons(), f"Reproduce: {printable(self.command)}"]


def by_check(findings: list[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(printable(finding.check), []).append(finding)
    return groups


def overall(findings: list[Finding]) -> Verdict:
    """The gravest. A counterexample comes first, since it is a fact about the model whatever else went wrong."""
    order = [Verdict.SAT, Verdict.ERROR, Verdict.UNKNOWN, Verdict.TIMEOUT, Verdict.UNSAT]
    return min((finding.result.verdict for finding in findings), key=order.index)


def common_arithmetic(findings: list[Finding]) -> str:
    """What all of them were verified in. A proof for float32 covers real arithmetic too."""
    used = {finding.arithmetic for finding in findings}
    return next((arithmetic for arithmetic in ("real", "float32") if arithmetic in used), "")


def tally_text(findings: list[Finding]) -> str:
    failures = Counter(finding.result.verdict for finding in findings if not finding.is_proved)
    proved = f"{len(findings) - failures.total():,} of {len(findings):,} proved"
    return f"{proved} ({counts_text(failures)})" if failures else proved


def headline(findings: list[Finding]) -> str:
    return f"The gate {'passes' if overall(findings) == Verdict.UNSAT else 'fails'}: {tally_text(findings)}"
