"""A gate's record: what was verified, by what, and with which outcome."""

import json
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from nnverify import __version__
from nnverify.ir.result import Verdict
from nnverify.report.accuracy import accuracy_totals
from nnverify.report.gate.finding import Finding, overall

RECORD_FORMAT = 1
_LIBRARIES = ("onnx", "onnxruntime", "numpy", "numba", "llvmlite")


def record_text(findings: list[Finding], config_hashes: dict[str, str]) -> str:
    document = {
        "format": RECORD_FORMAT,
        "passed": overall(findings) == Verdict.UNSAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "versions": {"nnverify": __version__, "python": platform.python_version()}
        | {n: version(n) for n in _LIBRARIES},
        "config_sha256": config_hashes,
        "findings": list(map(_entry, findings)),
    }
    return json.dumps(document, indent=2) + "\n"


def _entry(finding: Finding) -> dict[str, Any]:
    model, prop = finding.files or (None, None)
    return {
        "check": finding.check,
        "model": model,
        "property": prop,
        "sha256": finding.hashes,
        "options": asdict(finding.options) if finding.options else None,
        "verdict": finding.result.verdict,
        "arithmetic": finding.arithmetic,
        "reason": finding.result.reason or None,
        "engine": finding.result.engine,
        "trusts": finding.result.trusts or None,
        "seconds": finding.seconds,
        "counterexample": finding.counterexample,
        "certificate": finding.certificate,
        "accuracy": None if finding.accuracy is None else accuracy_totals(finding.accuracy),
        "command": finding.command,
    }
