"""What passes between the search loop and an engine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from nnverify.ir.interval import Interval
from nnverify.ir.query import Candidate
from nnverify.native.arrays import Vector


class Subproblem(NamedTuple):
    """Plain arrays, so that any thread can take it."""

    case: int
    box: Interval  # of the free inputs
    bound: float  # on the margin of its points; the lower, the likelier a counterexample
    share: float  # of the whole input region
    state: Vector  # the engine's own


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


class Engine(Protocol):
    """Work is counted in steps of about a nanosecond, not timed, so that one thread searches reproducibly."""

    batch_size: int
    order: str  # of the `Frontier`
    trusts: str  # what its proofs take on trust, if anything

    def start(self) -> Expansion:
        """Try the whole query cheaply, and return what is left of it."""

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        """Called from several threads at once, with the most promising subproblem first."""
