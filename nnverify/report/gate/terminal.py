"""A gate's findings for a terminal or a CI log."""

from collections.abc import Iterator

from nnverify.report.gate.finding import Finding, by_check, common_arithmetic, headline, tally_text


def terminal_lines(findings: list[Finding]) -> Iterator[str]:
    for check, group in by_check(findings).items():
        failures = [finding for finding in group if not finding.is_proved]
        arithmetic = "" if failures else f", in {common_arithmetic(group)} arithmetic"
        yield f"{'FAIL' if failures else 'pass'}  {check}: {tally_text(group)}{arithmetic}"
        yield from (f"      {each.subject}: {each.result.reason}" for each in group if each.accuracy and each.is_proved)
        for finding in failures:
            yield f"      {finding.result.verdict}: {finding.subject}"
            yield from (f"        {line}" for line in finding.details())
    yield headline(findings)
