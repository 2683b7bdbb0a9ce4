"""VNN-COMP's results.csv: `category,onnx,vnnlib,prepare_seconds,result,run_seconds`, with no header."""

import csv
import io
from typing import NamedTuple

from nnverify.ir.result import Verdict


class Outcome(NamedTuple):
    """What a batch remembers of an instance. It has no witness, so that a long list takes little memory."""

    model: str
    property: str
    verdict: Verdict
    seconds: float
    prepare_seconds: float
    remarks: tuple[str, ...]  # the cause of an error, or else the warnings
    trusts: str
    arithmetic: str | None = None  # where the query asks for more than the options do


def csv_row(category: str, outcome: Outcome) -> bytes:
    texts = map(_inert, (category, outcome.model, outcome.property))
    row = io.StringIO()
    cells = [*texts, f"{outcome.prepare_seconds:.6f}", outcome.verdict, f"{outcome.seconds:.6f}"]
    csv.writer(row, lineterminator="\n").writerow(cells)
    return row.getvalue().encode(errors="replace")


def _inert(text: str) -> str:
    """A spreadsheet must not take it for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
