"""A finished batch in words."""

from collections import Counter
from typing import NamedTuple

from nnverify.ir.result import Verdict
from nnverify.report.results_csv import Outcome
from nnverify.report.summary import counted
from nnverify.report.words import counts_text, printable

_SHOWN = 20  # errors and warnings
_OPPOSITE = {Verdict.SAT: Verdict.UNSAT, Verdict.UNSAT: Verdict.SAT}


class BatchSummary(NamedTuple):
    outcomes: list[Outcome]
    expected: dict[int, Verdict]  # by position
    kept: int  # from before a resume
    table: str  # the path of results.csv

    def contradicted(self) -> list[Outcome]:
        return [
            self.outcomes[n] for n, verdict in self.expected.items() if self.outcomes[n].verdict == _OPPOSITE[verdict]
        ]

    def remarks(self) -> list[str]:
        lines = dict.fromkeys(
            printable(f"{'error' if outcome.verdict == Verdict.ERROR else 'warning'}: {_placed(remark, outcome)}")
            for outcome in self.outcomes
            for remark in outcome.remarks
        )
        rest = [f"and {len(lines) - _SHOWN:,} more, which the journal has"] if len(lines) > _SHOWN else []
        return [*sorted(lines, key=lambda line: not line.startswith("error"))[:_SHOWN], *rest]

    def lines(self, arithmetic: str, seconds: float) -> list[str]:
        total, counts = len(self.outcomes), Counter(outcome.verdict for outcome in self.outcomes)
        kept = f" ({self.kept:,} kept from before)" if self.kept else ""
        slowest = max(self.outcomes, key=lambda outcome: outcome.seconds)
        lines = [
            f"{counted(total, 'instance')}{kept} in {seconds:.2f} s: {counts_text(counts)}",
            f"Slowest: {slowest.model}, {slowest.property} ({slowest.seconds:.2f} s)",
        ]
        proved = [outcome for outcome in self.outcomes if outcome.verdict == Verdict.UNSAT]
        used = Counter(outcome.arithmetic or arithmetic for outcome in proved)
        if len(used) == 1:
            lines.append(f"Each unsat holds in {next(iter(used))} arithmetic.")
        elif used:
            lines.append(f"Each unsat holds in real arithmetic, and {used['float32']:,} of them in float32 too.")
        trusted = Counter(outcome.trusts for outcome in proved)
        lines += [f"Taken on trust in {number:,} of them: {what}" for what, number in trusted.items() if what]
        return list(map(printable, [*lines, *self._comparison(), f"Results: {self.table}"]))

    def _comparison(self) -> list[str]:
        if not self.expected:
            return []
        wrong = self.contradicted()
        right = sum(self.outcomes[number].verdict == verdict for number, verdict in self.expected.items())
        undecided, unlisted = len(self.expected) - right - len(wrong), len(self.outcomes) - len(self.expected)
        return [
            *(f"CONTRADICTION: {o.model}, {o.property}: {o.verdict}, expected {_OPPOSITE[o.verdict]}" for o in wrong),
            f"Known verdicts: {right:,} confirmed, {len(wrong):,} contradicted, {undecided:,} not decided"
            + (f"; none known for {unlisted:,}" if unlisted else ""),
        ]


def _placed(remark: str, outcome: Outcome) -> str:
    """A crash does not name its instance as a bad file does."""
    is_placed = outcome.model in remark or outcome.property in remark or ": line " in remark
    return remark if is_placed else f"{outcome.model}, {outcome.property}: {remark}"
