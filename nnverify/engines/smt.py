"""`smt`: the whole query in linear real arithmetic, left to Z3.

Accepts: ReLU networks and any formula, with or without bounds on the inputs. It is slow on all but small networks.
Method: DPLL(T) on the graph as exported, with two clauses for each ReLU. It uses none of our bounds, which makes it
    an independent oracle.
Sound: on Z3's word. Z3 computes in rationals, so there is no rounding to account for.
Complete: yes.
After: the SMT baseline of Katz et al., CAV 2017.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nnverify.engines.settle import too_close
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.formula import Atom, Formula, all_of, atoms
from nnverify.ir.options import Options
from nnverify.ir.piecewise import require_piecewise_linear
from nnverify.ir.query import Candidate, Query
from nnverify.ir.result import Event, Step
from nnverify.search.subproblem import Expansion, Subproblem, Undecided
from nnverify.solvers.exact import nearest_double
from nnverify.solvers.smtlib import formula_text, network_commands

# A solution often lies on a boundary, and so fails in floating point. Each later try demands a share of room.
_ROOM = (0.0, 2.0**-18, 2.0**-10)
_TRY, _SCALE = 0, 1  # a subproblem's state


class Smt:
    batch_size, order, trusts = 1, "depth", "Z3"

    def __init__(self, query: Query, options: Options, tell: Callable[[Event], None]) -> None:
        require_piecewise_linear(query.model, "smt", "--engine auto")
        try:
            import z3
        except ImportError:
            raise UnsuitedError(
                "smt needs the package z3-solver, which the extra `smt` installs", "--engine input-bab"
            ) from None
        self._z3: Any = z3
        self._query, self._options, self._tell = query, options, tell
        self._network = "\n".join(network_commands(query.model, query.precision))

    def start(self) -> Expansion:
        cases = range(len(self._query.cases))
        return Expansion([Subproblem(c, self._query.box(c), -np.inf, 1 / len(cases), np.zeros(2)) for c in cases])

    def expand(self, subproblems: Sequence[Subproblem], budget: int) -> Expansion:
        (subproblem,), z3 = subproblems, self._z3
        (box, formula), attempt = self._query.cases[subproblem.case], int(subproblem.state[_TRY])
        if attempt == len(_ROOM):
            return Expansion(undecided=[too_close(self._query, subproblem)])
        solver = z3.Solver(ctx=z3.Context())
        wanted = all_of([*box.atoms(), _with_room(formula, Fraction(_ROOM[attempt] * subproblem.state[_SCALE]))])
        solver.from_string(f"{self._network}\n(assert {formula_text(wanted)})")
        answer = solver.check()
        if self._options.trace:
            self._tell(Step(f"solve    Z3 answers {answer} for {len(solver.assertions())} assertions"))
        if answer == z3.unsat:
            return Expansion(undecided=[too_close(self._query, subproblem)] * (attempt > 0), nodes=1)
        if answer != z3.sat:
            return Expansion(undecided=[Undecided(subproblem, f"Z3 gave up ({solver.reason_unknown()})")], nodes=1)

        def value(name: str) -> float:
            return nearest_double(solver.model().eval(z3.Real(name, solver.ctx), model_completion=True).as_fraction())

        point = np.array([value(f"X_{i}") for i in self._query.free])
        read = [value(f"{kind}_{index}") for atom in atoms(formula) for (kind, index), _ in atom.form]
        state = np.array([attempt + 1, np.abs(read).max(initial=0.0) or np.abs(point).max(initial=0.0)])
        return Expansion([subproblem._replace(state=state)], [Candidate(subproblem.case, point)], nodes=1)


def _with_room(formula: Formula, room: Fraction) -> Formula:
    """Only the outputs suffer the model's rounding."""
    if isinstance(formula, Atom):
        weight = sum(abs(Fraction(weight)) for (kind, _), weight in formula.form if kind == "Y")
        return formula._replace(limit=Fraction(formula.limit) - room * weight)
    return type(formula)(tuple([_with_room(part, room) for part in formula.parts]))


make = Smt
