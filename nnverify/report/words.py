"""Pieces of text that several reports share."""

from collections import Counter

from nnverify.ir.result import Verdict


def counts_text(counts: Counter[Verdict]) -> str:
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey or that XML forbids."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
