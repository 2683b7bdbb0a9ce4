"""Notes and the live progress line, on stderr."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from nnverify.ir.result import Event, Statistics, Step
from nnverify.report.summary import progress_text

if TYPE_CHECKING:
    from rich.live import Live

_QUIET_SECONDS = 0.4  # a shorter run needs no line, and does not pay for importing rich


class Progress:
    """A context manager that observes a verification. The line appears only on a terminal."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._live: Live | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Step | str):
            with suppress(OSError):
                print(event.text if isinstance(event, Step) else f"note: {event}", file=sys.stderr)
        elif isinstance(event, Statistics):
            self.say(progress_text(event))

    def say(self, text: str) -> None:
        if (seconds := time.monotonic() - self._started) > _QUIET_SECONDS and sys.stderr.isatty():
            self._show(f"{seconds:.1f} s: {text}")

    def _show(self, line: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if not self._live:
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
