"""The progress bar of a batch or a gate, on stderr."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nnverify.ir.result import Verdict
from nnverify.report.words import counts_text

if TYPE_CHECKING:
    from rich.progress import Progress


class Tally:
    """A context manager. The bar appears only on a terminal."""

    def __init__(self) -> None:
        self._counts: Counter[Verdict] = Counter()
        self._bar: Progress | None = None

    def __enter__(self) -> "Tally":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def note(self, text: str) -> None:
        print(f"note: {text}", file=sys.stderr)

    def begin(self, total: int, known: Iterable[Verdict] = ()) -> None:
        self._counts.update(known)
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
            self._bar = progress.Progress(*columns, "{task.description}", console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task(counts_text(self._counts), total=total, completed=self._counts.total())
            self._bar.start()

    def add(self, verdict: Verdict) -> None:
        self._counts[verdict] += 1
        if self._bar:
            self._bar.update(self._task, advance=1, description=counts_text(self._counts))
