"""The memory of one thread's search. The kernel allocates nothing."""

from typing import NamedTuple

import numpy as np

from nnverify.bounds.backward import Backward
from nnverify.bounds.shrink import LEVELS, Systems
from nnverify.bounds.system import System
from nnverify.engines.input_bab.formula import Findings
from nnverify.ir.query import Conditions
from nnverify.native.arrays import Flags, FlagTable, Indices, Table, Vector

MAX_DEPTH = 96
MAX_BATCH = 64  # subproblems that one call takes
_PROOF_NODES = 1024  # that one call has room to write down

# The notes on a subproblem:
CASE = 0
BOUND = 1  # on its margin, from its parent
MISSES = 2  # candidates that came to nothing, in it or its ancestors
STATUS = 3
LEVEL = 4  # of the system that its bounds belong to
AGE = 5  # splits since the slack was computed
SHRINK_AT = 6  # the number of unstable neurons at which to try shrinking the system
GOAL = 7  # in the proof
NOTES = 8

# Its status. A suspect has given a candidate, and is split before it may give another.
PLAIN, SUSPECT, TIED, HOPELESS = 0, 1, 2, 3

# Entries of `Pile.counts`: its height, the subproblems bounded, and which one gave the candidate, or -1.
COUNT, NODES, FINDER = 0, 1, 2


class Rules(NamedTuple):
    budget: int
    axis: int  # the input to halve, or a rule of `branch`
    methods: int  # of `tighten`, beside the intervals that a subproblem gets on leaving the pool
    is_lost: int  # 1 once there will be no proof, so that only a witness is left to find


class Pile(NamedTuple):
    """A stack of subproblems. The bounds of each start with its box, and go on with its neurons."""

    notes: Table
    lower: Table
    upper: Table
    counts: Indices

    @staticmethod
    def allocate(capacity: int, size: int) -> "Pile":
        lower, upper = np.zeros((2, capacity, size))
        return Pile(np.zeros((capacity, NOTES)), lower, upper, np.zeros(3, np.int64))


class Workspace(NamedTuple):
    pool: Pile  # on the whole network: what the kernel is given, and what it leaves open
    path: Pile  # the depth-first search under way
    closed: FlagTable  # the refuted nodes of the formula, for each subproblem on the path
    parted: Pile  # each level's bounds at the time that the next level was shrunk from it
    systems: Systems
    backward: Backward
    findings: Findings
    deciding: Indices
    open_forms: Flags
    margins: Vector
    candidate: Vector

    @staticmethod
    def allocate(system: System, conditions: Conditions, keeps_proof: bool) -> "Workspace":
        size, inputs = system.size, system.inputs
        nodes, atoms = np.diff(conditions.case_starts).max(), np.diff(conditions.atom_starts).max()
        return Workspace(
            pool=Pile.allocate(2 * (MAX_BATCH + MAX_DEPTH), size),
            path=Pile.allocate(MAX_DEPTH, size),
            closed=np.zeros((MAX_DEPTH, nodes), bool),
            parted=Pile.allocate(LEVELS, size),
            systems=Systems.allocate(system),
            backward=Backward.allocate(system, atoms, 0, nodes, _PROOF_NODES * keeps_proof),
            findings=Findings.allocate(nodes, inputs),
            deciding=np.zeros(nodes, np.int64),
            open_forms=np.zeros(size - system.first_form, bool),
            margins=np.zeros(nodes),
            candidate=np.zeros(inputs),
        )
