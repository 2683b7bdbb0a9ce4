"""`opaque`: for a network with a node that cannot be bounded. It is chosen by that, and never by name.

Accepts: any network that onnxruntime runs.
Method: if the outputs depend only on the integer parts of a few inputs, the network is a finite table, and each entry
is evaluated. Otherwise it attacks, for a limited effort.
Sound: it takes onnxruntime's evaluation on trust, and says so.
Complete: for a table. Otherwise it answers `sat` or `unknown`.
"""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from nnverify.attack.blind import TRIES, BlindAttack
from nnverify.attack.execution import Execution
from nnverify.ir.formula import atoms, reasons
from nnverify.ir.network import Opaque
from nnverify.ir.options import Options
from nnverify.ir.query import Candidate, Query
from nnverify.ir.result import Event
from nnverify.native.arrays import Vector
from nnverify.search.subproblem import Engine, Expansion, Subproblem, Undecided

NAME = "opaque"
RUNTIME_TRUST = "onnxruntime's evaluation"
_MOST_ENTRIES = 2**20
_POINTS_A_TURN = 128
_TRIES_AN_INPUT, _MOST_TRIES = 2_000, 200_000
_PATIENCE_SECONDS = 10.0  # with no time limit


def obstacle(query: Query) -> str:
    """What cannot be bounded, if there is anything."""
    return next((node.name for node in query.network.nodes if isinstance(node, Opaque)), "")


def give_up_reason(query: Query) -> str:
    return f"{obstacle(query)}, so nothing can be proved, and no counterexample was found"


def is_table(query: Query) -> bool:
    node = query.model.nodes[-1]
    if not isinstance(node, Opaque) or node.truncated is None:
        return False
    if any(kind == "X" for case in query.cases for atom in atoms(case.formula) for (kind, _), _ in atom.form):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = [_integer_parts(query, node, case)[1].prod() for case in range(len(query.cases))]
    return bool(sum(sizes) <= _MOST_ENTRIES)


def make(query: Query, options: Options, tell: Callable[[Event], None]) -> Engine:
    return _Table(query) if is_table(query) else _Siege(query, options)


def _integer_parts(query: Query, node: Opaque, case: int) -> tuple[Vector, Vector]:
    """For each truncated input: the least, and how many there are, before or after rounding to the input's type."""
    box, read = query.cases[case].box, list(node.truncated or ())
    lower = np.where(box.lower_open, np.nextafter(box.lower, np.inf), box.lower)[read]
    upper = np.where(box.upper_open, np.nextafter(box.upper, -np.inf), box.upper)[read]
    drift = query.precision.unit
    least, most = np.trunc(lower - drift * np.abs(lower)), np.trunc(upper + drift * np.abs(upper))
    # Rounding moves no value past an integer that the type holds.
    least = np.where(np.abs(lower) < 2**24, np.maximum(least, np.floor(lower)), least)
    most = np.where(np.abs(upper) < 2**24, np.minimum(most, np.ceil(upper)), most)
    return least, most - least + 1


class _Table:
    """A subproblem's state is a stretch of the numbers of its case's entries."""

    batch_size, order = 1, "breadth"

    def __init__(self, query: Query) -> None:
        node = query.model.nodes[-1]
        assert isinstance(node, Opaque)
        self._query, self._node = query, node
        self._parts = [_integer_parts(query, node, case) for case in range(len(query.cases))]
        self.trusts = f"{RUNTIME_TRUST} of the model, at every integer part of its inputs"

    def start(self) -> Expansion:
        share = 1 / len(self._parts)
        return Expansion(
            [
                Subproblem(case, self._query.box(case), -math.inf, share, np.array([0, counts.prod()]))
                for case, (_, counts) in enumerate(self._parts)
            ]
        )

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        (subproblem,) = subproblems
        first, end = map(int, subproblem.state)
        done = min(first + _POINTS_A_TURN, end)
        candidates = [found for entry in range(first, done) if (found := self._try(subproblem.case, entry))]

        def stretch(start: int, stop: int) -> Subproblem:
            share = subproblem.share * (stop - start) / (end - first)
            return subproblem._replace(share=share, state=np.array([start, stop], float))

        middle = (done + end) // 2 if end - done > _POINTS_A_TURN else end
        rest = [stretch(start, stop) for start, stop in ((done, middle), (middle, end)) if start < stop]
        reason = "onnxruntime gives an output that is not finite, or a violation that the replay does not confirm"
        undecided = [Undecided(stretch(first, done), reason)] if candidates else []
        return Expansion(rest, candidates, undecided, nodes=done - first)

    def _try(self, case: int, entry: int) -> Candidate | None:
        (least, counts), (box, formula) = self._parts[case], self._query.cases[case]
        inputs = np.clip(0.0, box.lower, box.upper)
        inputs[list(self._node.truncated or ())] = least + np.unravel_index(entry, counts.astype(int))
        outputs = self._node.evaluate([inputs[:, None]])[:, 0]
        if np.isfinite(outputs).all() and reasons(formula, {"Y": outputs.tolist()}) is None:
            return None
        return Candidate(case, np.clip(inputs, box.lower, box.upper)[self._query.free])


class _Siege:
    """A subproblem is a case, and its state the number of points tried."""

    batch_size, order, trusts = 1, "breadth", ""

    def __init__(self, query: Query, options: Options) -> None:
        self._query, execution = query, Execution(query.network)
        self._attacks = [BlindAttack(query, execution, case, options.seed) for case in range(len(query.cases))]
        self._most_tries = options.attack * min(_TRIES_AN_INPUT * (len(query.free) + 8), _MOST_TRIES) / len(query.cases)
        self._deadline = math.inf if options.timeout else time.monotonic() + _PATIENCE_SECONDS

    def start(self) -> Expansion:
        cases = range(len(self._attacks))
        return Expansion([Subproblem(k, self._query.box(k), -math.inf, 1 / len(cases), np.zeros(1)) for k in cases])

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        (subproblem,) = subproblems
        if subproblem.state[0] >= self._most_tries or time.monotonic() > self._deadline:
            return Expansion(undecided=[Undecided(subproblem, give_up_reason(self._query))])
        candidates = [found for _ in range(_POINTS_A_TURN // TRIES) for found in self._attacks[subproblem.case].round()]
        return Expansion([subproblem._replace(state=subproblem.state + _POINTS_A_TURN)], candidates[::-1])
