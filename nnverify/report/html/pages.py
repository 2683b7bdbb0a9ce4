"""The page of each command, filled in from `templates/`. Every value is escaped there."""

import hashlib
import math
from base64 import b64encode
from collections import Counter
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nnverify import __version__
from nnverify.ir.accuracy import Accuracy, Fate
from nnverify.ir.declared import Models
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.report.accuracy import requirement_text
from nnverify.report.batch_summary import BatchSummary
from nnverify.report.gate.finding import Finding, by_check, common_arithmetic, headline, overall, tally_text
from nnverify.report.html import charts
from nnverify.report.html.counterexample import arranged
from nnverify.report.html.file import SIGNATURE
from nnverify.report.summary import ARITHMETIC, counted, explanation
from nnverify.report.words import printable

_MOST_FAILURES = 20  # shown in full


def run_page(models: Models, prop: str, result: Result, options: Options, seconds: float) -> str:
    lines, named = explanation(result, options, seconds), {"": models} if isinstance(models, str) else models
    return _page("run", models=named, prop=prop, result=result, options=options, seconds=seconds, lines=lines)


def batch_page(instances: str, summary: BatchSummary, options: Options, seconds: float) -> str:
    return _page(
        "batch",
        instances=instances,
        summary=summary,
        counts=Counter(outcome.verdict for outcome in summary.outcomes),
        answers=[(outcome.verdict, outcome.seconds) for outcome in summary.outcomes],
        lines=summary.lines(options.arithmetic, seconds),
    )


def certify_page(accuracy: Accuracy) -> str:
    answers = [(sample.fate, sample.seconds) for sample in accuracy.samples if sample.fate != Fate.MISCLASSIFIED]
    return _page("certify", accuracy=accuracy, answers=answers)


def gate_page(findings: list[Finding]) -> str:
    numbered = [(number, finding) for number, finding in enumerate(findings, 1) if not finding.is_proved]
    failures = sorted(numbered, key=lambda item: item[1].result.verdict != Verdict.SAT)
    return _page(
        "gate",
        findings=findings,
        headline=headline(findings),
        verdict=overall(findings),
        checks=[
            (name, overall(group), tally_text(group), common_arithmetic(group))
            for name, group in by_check(findings).items()
        ],
        counts=Counter(finding.result.verdict for finding in findings),
        failures=dict(failures[:_MOST_FAILURES]),
        more_failures=len(failures[_MOST_FAILURES:]),
    )


def _page(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    script = (files(__package__) / "templates/table.js").read_text("utf-8")
    environment.filters |= {"number": _number, "counted": counted}
    environment.globals |= {
        "arranged": arranged,
        "arithmetic": ARITHMETIC,
        "requirement_text": requirement_text,
        "charts": charts,
        "verdicts": list(Verdict),
        "version": __version__,
        "time": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "script": Markup(script),
        "script_hash": b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return SIGNATURE + environment.get_template(f"{name}.html").render(values)


def _visible(value: object) -> object:
    """A file's name may hold control characters, or bytes that are no UTF-8."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _number(value: float, digits: int = 6) -> str:
    return f"{value + 0.0:.{digits}g}" if math.isfinite(value) else str(value).replace("inf", "∞")
