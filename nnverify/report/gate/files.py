"""The reports in a gate's output folder."""

import os
from pathlib import Path

from nnverify.report.gate.finding import Finding
from nnverify.report.gate.junit import junit_xml
from nnverify.report.gate.markdown import markdown_text
from nnverify.report.gate.record import record_text
from nnverify.storage import write_atomically

_NAMES = ("gate.json", "junit.xml", "summary.md")


def clear_reports(out: str) -> None:
    """A gate that is killed must not leave an earlier pass behind."""
    os.makedirs(out, exist_ok=True)
    for name in _NAMES:
        Path(out, name).unlink(missing_ok=True)


def write_reports(out: str, findings: list[Finding], config_hashes: dict[str, str]) -> None:
    contents = record_text(findings, config_hashes).encode(), junit_xml(findings), markdown_text(findings).encode()
    for name, content in zip(_NAMES, contents, strict=True):
        write_atomically(os.path.join(out, name), content)
