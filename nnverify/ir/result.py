"""What a verification reports. Plain Python values only: the supervisor reads them without NumPy."""

from enum import StrEnum
from typing import NamedTuple

from nnverify.ir.declared import Declared

CERTIFICATE_SIGNATURE = b"nnverify certificate\n"


class Verdict(StrEnum):
    UNSAT = "unsat"
    SAT = "sat"
    ERROR = "error"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"


class MetConstraint(NamedTuple):
    """A constraint of the property that a witness meets."""

    text: str
    margin: float  # how far its two sides are from being equal


class Witness(NamedTuple):
    inputs: tuple[float, ...]
    outputs: tuple[float, ...]  # as onnxruntime computed them
    constraints: tuple[MetConstraint, ...]
    tensors: tuple[Declared, ...] = ()  # in VNN-LIB 2.0: how the query names the inputs and the outputs

    def values(self, tensor: Declared) -> tuple[float, ...]:
        return (self.inputs if tensor.kind == "X" else self.outputs)[tensor.part]


class Comparison(NamedTuple):
    """A constraint of the property at a witness, whether it is met or not."""

    text: str
    sides: tuple[float, float]
    relation: str
    margin: float  # negative where it is missed
    is_met: bool
    outputs: tuple[int, ...]  # that it reads
    threshold: float | None  # if it bounds one output alone


class Scene(NamedTuple):
    """What a report shows beside a witness."""

    tensors: tuple[Declared, ...]  # as the property declares them, or else the model
    lower: bytes  # the box that it lies in, as doubles
    upper: bytes
    comparisons: tuple[Comparison, ...]
    centre: tuple[float, ...] = ()  # of the first input, if the region is an L1 ball


class Statistics(NamedTuple):
    proved: float = 0.0  # share of the input region that holds no counterexample
    bound: float | None = None  # least margin over the open subproblems; a proof needs it above 0
    subproblems: int = 0  # bounded so far
    open: int = 0  # waiting, or in work
    replays: int = 0  # candidates run in onnxruntime
    load_seconds: float = 0.0  # reading and checking the files
    solve_seconds: float = 0.0  # everything after that


class Result(NamedTuple):
    verdict: Verdict
    reason: str = ""  # of an answer that is neither sat nor unsat
    witness: Witness | None = None
    statistics: Statistics = Statistics()
    warnings: tuple[str, ...] = ()
    engine: str | None = None
    trusts: str = ""  # what an unsat takes on trust, if anything
    scene: Scene | None = None  # of the witness
    history: tuple[Statistics, ...] = ()  # of the search
    arithmetic: str | None = None  # what an unsat holds in, where the query asks for more than the options do
    certificate: bytes = b""  # of an unsat, if one was asked for
    is_fault: bool = False  # whether an error is a crash, and so not the input's doing
    has_stragglers: bool = False  # threads of the search that were still at work when it ended


class Step(NamedTuple):
    """A line of the trace."""

    text: str


Event = Statistics | Step | str
"""What a verification tells while it runs: its progress, a step, or a note for the user."""


class Bracket(NamedTuple):
    """What is known of the minimum or the maximum of a linear term."""

    name: str
    end: str  # "minimum" or "maximum"
    proved: float  # no input goes beyond it
    attained: float | None  # by `inputs`, in onnxruntime
    inputs: tuple[float, ...] | None


class Brackets(NamedTuple):
    all: tuple[Bracket, ...] = ()
    trusts: str = ""
