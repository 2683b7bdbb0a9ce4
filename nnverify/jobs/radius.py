"""Brackets the distance from a sample to the nearest counterexample. It runs inside a worker."""

import math
import time
from collections.abc import Callable

import numpy as np

from nnverify.ir.options import Options
from nnverify.ir.radius import Radius
from nnverify.ir.result import Event, Result, Statistics, Verdict
from nnverify.jobs.decide import solve
from nnverify.jobs.load import load_model, stated_problem
from nnverify.properties.centre import Centre
from nnverify.properties.robustness import Neighbourhood

_FIRST_TURN_SECONDS = 0.25
_SPAN = 2.0**40  # radii are tried up to this factor from the first one


def radius(
    model_path: str,
    neighbourhood: Neighbourhood,
    gap: float,
    options: Options,
    deadline: float,
    tell: Callable[[Event | Radius], None],
) -> Result:
    """Tells the bracket as it narrows. The verdict is `unsat` once its ends are within a factor of 1 + gap."""

    def tell_notes(event: Event) -> None:
        if not isinstance(event, Statistics):  # which are of one probe only
            tell(event)

    runtime = load_model(model_path)
    centre = neighbourhood.centre(runtime)
    search = _Bisection(centre, gap)
    runtime.check_reading(centre._replace(norm="inf").statement(search.first).box)
    tell(search.bracket)
    while (probe := search.next_probe()) is not None:
        if (now := time.monotonic()) >= deadline:
            return Result(Verdict.TIMEOUT)
        problem, joint = stated_problem(centre.statement(probe), runtime)
        search.learn(probe, solve(problem, joint, options, min(deadline, now + search.turn), tell_notes))
        if probe not in search.undecided:  # on a large model even the easy ones take a while
            search.turn = max(search.turn, 2.5 * (time.monotonic() - now))
        tell(search.bracket)
    return Result(Verdict.UNSAT) if search.is_narrow else Result(Verdict.UNKNOWN, search.obstacle)


class _Bisection:
    """Radii near the true one are the hardest. So a probe gets a short turn, and where that is not enough the search
    goes on below it, for proofs, and above it, for counterexamples. Only then do the turns grow.
    """

    def __init__(self, centre: Centre, gap: float) -> None:
        self._centre, self._gap = centre, gap
        least, most = centre.scale.valid
        farthest = np.maximum(centre.sample - least, most - centre.sample)
        self._whole = 1.01 * float(np.linalg.norm(farthest, float(centre.norm)))  # takes in all the valid range
        self.first = (most - least if most - least < math.inf else float(np.abs(centre.sample).max()) or 1.0) / 100
        self.bracket, self.turn = Radius(centre.label), _FIRST_TURN_SECONDS
        self.obstacle = "no radius that was tried could narrow the bracket"
        self._proofs, self._refuted = [0.0], math.inf
        self.undecided: dict[float, Verdict] = {}

    @property
    def is_narrow(self) -> bool:
        return self._refuted <= self.bracket.proved * (1 + self._gap)

    def next_probe(self) -> float | None:
        while not self.is_narrow:
            low, high = self.bracket.proved, self._refuted
            hard = sorted(probe for probe in self.undecided if low < probe < high)
            timed_out = [probe for probe in hard if self.undecided[probe] == Verdict.TIMEOUT]
            # Beside radii that only need more time, a rough search is enough.
            fine = max(1 + self._gap, (timed_out[-1] / timed_out[0]) ** 0.25 if timed_out else 1) if hard else 1
            stretches = [(low, hard[0]), (hard[-1], high)] if hard else [(low, high)]
            for a, b in sorted(stretches, key=lambda ends: ends[0] / ends[1]):
                if b > a * fine and a < (probe := self._between(a, b)) < b:
                    return probe
            if not timed_out:
                break
            self.turn *= 4
            for probe in timed_out:
                del self.undecided[probe]
        return None

    def _between(self, low: float, high: float) -> float:
        if high == math.inf:
            probe = min(4 * low or self.first, self._whole, self.first * _SPAN)
        else:
            probe = math.sqrt(low) * math.sqrt(high) or max(high / 8, self.first / _SPAN)
        return float(f"{probe:.{3 + max(0, -math.floor(math.log10(self._gap)))}g}")

    def learn(self, probe: float, result: Result) -> None:
        if witness := result.witness:
            size = len(self._centre.sample)  # what follows belongs to the copy that states an L1 ball
            distance = self._centre.distance(np.array(witness.inputs))
            self._refuted = min(probe, distance)
            witness = witness._replace(
                inputs=witness.inputs[:size], outputs=witness.outputs[: self._centre.classes.scores]
            )
            self.bracket = self.bracket._replace(attained=distance, witness=witness._replace(tensors=()))
        elif result.verdict == Verdict.UNSAT:
            self._proofs.append(math.inf if probe * 1.005 >= self._whole else probe)
            self.bracket = self.bracket._replace(trusts=self.bracket.trusts or result.trusts)
        else:
            self.undecided[probe], self.obstacle = result.verdict, result.reason or self.obstacle
        # A replayed witness outranks a proof in real arithmetic.
        standing = [proof for proof in self._proofs if not self.bracket.witness or proof < self.bracket.attained]
        self.bracket = self.bracket._replace(proved=max(standing, default=0.0))
