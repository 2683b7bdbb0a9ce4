"""Observers of a job: its notes and the live progress line, on stderr, and its latest bracket."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nnverify.ir.radius import Radius
from nnverify.ir.result import Statistics, Step
from nnverify.report.summary import progress_text

if TYPE_CHECKING:
    from rich.live import Live

_QUIET_SECONDS = 0.4  # a shorter run needs no line, and does not pay for importing rich

_Told = TypeVar("_Told")


class Latest(Generic[_Told]):
    """Keeps the last event of its first value's type, since a job that is killed at its limit returns nothing."""

    def __init__(self, value: _Told, observe: Callable[[Any], None] = lambda event: None) -> None:
        self.value, self._observe = value, observe

    def __call__(self, event: Any) -> None:
        if type(event) is type(self.value):
            self.value = event
        self._observe(event)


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

    def __call__(self, event: object) -> None:
        if isinstance(event, Step | str):
            print(event.text if isinstance(event, Step) else f"note: {event}", file=sys.stderr)
        elif isinstance(event, Statistics):
            self._say(progress_text(event))
        elif isinstance(event, Radius):
            self._say(f"the radius is between {event.proved:.6g} and {event.attained:.6g}")

    def _say(self, text: str) -> None:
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
