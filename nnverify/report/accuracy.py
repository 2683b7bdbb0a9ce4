"""Clean, attacked and certified accuracy, as text and as JSON."""

import json
from dataclasses import asdict
from typing import Any

from nnverify import __version__
from nnverify.ir.accuracy import Accuracy, Fate
from nnverify.ir.result import Verdict
from nnverify.report.summary import ARITHMETIC, counted
from nnverify.report.words import printable

JSON_FORMAT = 1
_SHOWN = 12  # samples in a list
_REQUIREMENT = {Verdict.UNSAT: "is met", Verdict.SAT: "cannot be met"}


def accuracy_lines(accuracy: Accuracy) -> list[str]:
    total, distance = len(accuracy.samples), f"{accuracy.epsilon:g}" + " in L1" * (accuracy.norm == "1")
    rows = [
        ("clean", accuracy.clean, "classified correctly"),
        ("attacked", accuracy.attacked, f"and no counterexample was found within {distance}"),
        ("certified", accuracy.certified, f"and there is none, in {ARITHMETIC[accuracy.options.arithmetic]}"),
    ]
    width = len(f"{total:,}")
    lines = [
        f"{name:9} {share:7.2%}  {round(share * total):{width},} of {total:,}  {what}" for name, share, what in rows
    ]
    for fate in list(Fate)[1:]:
        if numbers := [str(sample.number) for sample in accuracy.having(fate)]:
            more = f" and {len(numbers) - _SHOWN:,} more" * (len(numbers) > _SHOWN)
            lines.append(f"{fate}: sample{'s' * (len(numbers) > 1)} {', '.join(numbers[:_SHOWN])}{more}")
    for fate in (Fate.UNDECIDED, Fate.ERROR):
        lines += [printable(f"Sample {sample.number}: {sample.reason}") for sample in accuracy.having(fate)[:1]]
    if accuracy.trusts:
        lines.append(f"This rests on {accuracy.trusts}.")
    return lines + ([] if accuracy.at_least is None else [f"{requirement_text(accuracy).capitalize()}."])


def requirement_text(accuracy: Accuracy) -> str:
    outcome = _REQUIREMENT.get(accuracy.verdict, "is not shown to be met")
    found = f"{accuracy.certified:.2%} of {counted(len(accuracy.samples), 'sample')}"
    return f"the required certified accuracy of {100 * (accuracy.at_least or 0):g}% {outcome}, with {found}"


def accuracy_totals(accuracy: Accuracy) -> dict[str, Any]:
    shares = {name: getattr(accuracy, name) for name in ("clean", "attacked", "certified", "at_least")}
    return shares | {"counts": {fate.value: len(accuracy.having(fate)) for fate in Fate}}


def accuracy_json(accuracy: Accuracy) -> str:
    samples = [
        {"index": s.number, "label": s.label, "predicted": s.predicted, "outcome": s.fate}
        | {"seconds": s.seconds, "reason": s.reason or None}
        for s in accuracy.samples
    ]
    document = {
        "format": JSON_FORMAT,
        "nnverify": __version__,
        **{name: getattr(accuracy, name) for name in ("model", "data", "epsilon", "norm")},
        **accuracy_totals(accuracy),
        "arithmetic": accuracy.options.arithmetic,
        "trusts": accuracy.trusts or None,
        "options": asdict(accuracy.options),
        "samples": samples,
    }
    return json.dumps(document, indent=2) + "\n"
