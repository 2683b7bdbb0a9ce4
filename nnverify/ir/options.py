"""Every option of a verification, declared once. The command line is built from this table."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any

_ON_NEURONS = ("lp", "milp", "planet", "reluplex")
_ON_INPUTS = ("input-bab",)


def _option(default: Any, summary: str, **details: Any) -> Any:
    """`details` are `choices`, or a number's `kind`, `metavar` and `least` value, and the `engines` it is for."""
    return field(default=default, metadata={"help": summary, **details})


@dataclass(frozen=True)
class Options:
    timeout: float | None = _option(
        None, "Time limit in seconds, counted from process start.  [default: none]", kind=float, metavar="S", least=0
    )
    engine: str = _option(
        "auto", "The method of proof.", choices=("auto", "input-bab", "relu-bab", *_ON_NEURONS, "smt")
    )
    attack: bool = _option(True, "Search for counterexamples beyond those that the engine itself proposes.")
    arithmetic: str = _option(
        "real", "What a proof covers: exact arithmetic, or float32 execution too.", choices=("real", "float32")
    )
    workers: int | None = _option(None, "Threads of the search.  [default: all cores]", kind=int, metavar="N", least=1)
    memory_limit: float | None = _option(
        None,
        "Gigabytes that the search keeps under.  [default: what the machine or container allows]",
        kind=float,
        metavar="GB",
        least=0,
    )
    seed: int = _option(0, "Seed of all random choices.", kind=int, metavar="N", least=0)
    tighten: str | None = _option(
        None,
        "How the neurons' bounds are found at the root.  [default: lp for milp, else linear]",
        choices=("interval", "linear", "lp", "milp"),
        engines=("auto", *_ON_INPUTS, "relu-bab", *_ON_NEURONS),
    )
    mip_solver: str = _option("scip", "For the milp engine and --tighten milp.", choices=("scip", "highs", "cbc"))
    split_threshold: int = _option(
        1, "reluplex: repairs of a ReLU before it is split.", kind=int, metavar="N", least=0, engines=("reluplex",)
    )
    bound: str = _option("linear", "input-bab: what bounds a box.", choices=("linear", "lp"), engines=_ON_INPUTS)
    branch: str = _option(
        "loss", "input-bab: which input is halved.", choices=("loss", "longest", "smart"), engines=_ON_INPUTS
    )
    intermediate: str = _option(
        "recomputed",
        "input-bab: the neurons' bounds in a box.",
        choices=("recomputed", "inherited"),
        engines=_ON_INPUTS,
    )
    select: str = _option(
        "mixed", "input-bab: which box is next.", choices=("mixed", "worst", "depth", "breadth"), engines=_ON_INPUTS
    )
    verbose: bool = _option(False, "Say on stderr which methods are chosen, and why.")
    trace: bool = _option(False, "Print each step of the engine on stderr, and use one thread.")
    certificate: bool = _option(False, "")  # whether an unsat needs one; each command has its own flag for where

    def limited(self, seconds: float) -> "Options":
        """With this time limit, unless it has one."""
        return replace(self, timeout=seconds) if self.timeout is None else self

    @property
    def tightening(self) -> str:
        return self.tighten or ("lp" if self.engine == "milp" else "linear")

    @property
    def threads(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return 1 if self.trace else self.workers or cores or 1


def option_mistakes(settings: Mapping[str, Any], other_keys: Iterable[str] = ()) -> Iterator[str]:
    """In options that do not come from the command line."""
    options = {option.name: option for option in fields(Options) if option.name not in ("trace", "certificate")}
    for key, value in settings.items():
        if key not in options:
            yield unknown_key(key, [*other_keys, *options])
        elif wanted := _unmet_demand(options[key], value):
            yield f"{key} is {value!r}, but must be {wanted}"


def unknown_key(key: str, known: list[str]) -> str:
    import difflib

    close = difflib.get_close_matches(key.lower(), known, 1)
    hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
    return f"unknown key {key!r} ({hint})"


def _unmet_demand(option: Field[Any], value: Any) -> str:
    details = option.metadata
    if value is None is option.default:
        return ""
    if isinstance(option.default, bool):
        return "" if isinstance(value, bool) else "true or false"
    if "choices" in details:
        return "" if value in details["choices"] else f"one of {', '.join(details['choices'])}"
    is_number = isinstance(value, int | details["kind"]) and not isinstance(value, bool)
    is_valid = is_number and details["least"] <= value < math.inf
    return "" if is_valid else f"a {'whole ' * (details['kind'] is int)}number of at least {details['least']}"
