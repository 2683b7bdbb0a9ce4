"""Every option of a verification, declared once. The command line is built from this table."""

import os
from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, summary: str, **details: Any) -> Any:
    """`details` are `choices`, or a number's `kind`, `metavar` and `least` value."""
    return field(default=default, metadata={"help": summary, **details})


@dataclass(frozen=True)
class Options:
    timeout: float | None = _option(
        None,
        "Time limit in seconds, counted from process start.  [default: none]",
        kind=float,
        metavar="S",
        least=0,
    )
    engine: str = _option("auto", "The method of proof.", choices=("auto", "input-bab"))
    attack: bool = _option(True, "Search for counterexamples beyond those that the engine itself proposes.")
    arithmetic: str = _option(
        "real",
        "What a proof covers: exact arithmetic, or float32 execution too.",
        choices=("real", "float32"),
    )
    workers: int | None = _option(None, "Threads of the search.  [default: all cores]", kind=int, metavar="N", least=1)
    seed: int = _option(0, "Seed of all random choices.", kind=int, metavar="N", least=0)

    @property
    def threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or cores or 1
