"""What passes between the search loop and an engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from nnverify.ir.interval import Interval
from nnverify.ir.query import Candidate


class Subproblem(NamedTuple):
    """Any thread can take it. An engine that bounds in batches may bundle several in one."""

    case: int
    box: Interval  # of the free inputs
    bound: float  # on the margin of its points; the lower, the likelier a counterexample
    share: float  # of the whole input region
    state: Any  # the engine's own: an array, or anything else with `nbytes`
    goal: int = 0  # in the query's proof


class Undecided(NamedTuple):
    """A subproblem that the engine can neither close nor split."""

    subproblem: Subproblem
    reason: str


class Expansion(NamedTuple):
    """What became of some subproblems. All that is not listed as open or undecided is proved."""

    open: Sequence[Subproblem] = ()
    candidates: Sequence[Candidate] = ()
    undecided: Sequence[Undecided] = ()
    nodes: int = 0  # subproblems bounded
    work: int = 0
    hints: Sequence[Candidate] = ()  # where the attack might start


class Engine(Protocol):
    """Work is counted in steps of about a nanosecond, not timed, so that one thread searches reproducibly."""

    batch_size: int
    order: str  # of the `Frontier`
    trusts: str  # what its proofs take on trust, if anything

    def start(self) -> Expansion:
        """Try the whole query cheaply, and return what is left of it."""

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        """Called from several threads at once, with the most promising subproblem first."""


@runtime_checkable
class Restarting(Protocol):
    """An engine that now and then takes back all that is left, to go on in another way."""

    def is_restart_due(self, is_stuck: bool = False) -> bool:
        """`is_stuck` says that all that is left is undecided."""

    def restart(self, left: Expansion) -> Expansion:
        """No `expand` runs meanwhile. What is returned replaces what was left, and must cover it."""
