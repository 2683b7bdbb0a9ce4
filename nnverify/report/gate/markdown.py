"""A gate's findings as Markdown, for a CI job's summary or a merge request."""

import re

from nnverify import __version__
from nnverify.report.gate.finding import Finding, by_check, common_arithmetic, headline, tally_text
from nnverify.report.words import printable

_SHOWN = 50  # failures; CI systems limit the size of a summary


def markdown_text(findings: list[Finding]) -> str:
    lines = [f"## {headline(findings)}", "", "| Check | Outcome | Arithmetic | Seconds |", "|---|---|---|--:|"]
    for check, group in by_check(findings).items():
        outcome = "pass" if all(finding.is_proved for finding in group) else "**FAIL**"
        arithmetic, seconds = common_arithmetic(group), sum(f.seconds for f in group)
        lines.append(f"| {_escaped(check)} | {outcome}: {tally_text(group)} | {arithmetic} | {seconds:.2f} |")
    failures = [finding for finding in findings if not finding.is_proved]
    for finding in failures[:_SHOWN]:
        title = _escaped(f"{printable(finding.check)}, {finding.subject}")
        # An indented block has no fence that its text could close.
        lines += ["", f"### {finding.result.verdict}: {title}", "", *(f"    {line}" for line in finding.reasons())]
        lines += ["", "Reproduce:", "", f"    {printable(finding.command)}"]
    if len(failures) > _SHOWN:
        lines += ["", f"{len(failures) - _SHOWN:,} more failures are in junit.xml and gate.json."]
    return "\n".join([*lines, "", f"By nnverify {__version__}. The hashes of the files are in gate.json.", ""])


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#:]|(?<=www)\.", r"\\\g<0>", text)
