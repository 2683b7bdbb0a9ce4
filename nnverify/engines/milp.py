"""`milp`: the big-M encoding, left to a MIP solver.

Accepts: ReLU networks, with any formula that multiplies out to a few thousand conjunctions.
Method: a binary for each unstable neuron, with that neuron's own bounds as its M. The solver is asked only for a
    point whose margin is at most a little above 0, so it stops as soon as the sign is known.
Sound: on the solver's tolerances. The model is scaled to unit ranges, and the margin demanded is ten times those.
Complete: yes. A clause whose solution is within that margin, and no witness, goes to `planet` for certified bounds.
After: Tjeng, Xiao and Tedrake, ICLR 2019 (MIPVerify).
"""

from functools import partial

from nnverify.engines.clausewise import Clausewise
from nnverify.engines.planet import search_phases
from nnverify.engines.roots import MIP_TRUST
from nnverify.engines.task import Progress, Steps, Task
from nnverify.ir.interval import Interval
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.ortools import solve_mip
from nnverify.solvers.tightening import MIP_MARGIN


def solve_big_m(task: Task) -> Steps:
    bound, _ = yield from task.bound_by_lp()
    if bound > 0:
        return
    encoding = Encoding(task.reduced, "big-m")
    t = encoding.add_margin(task.clause)
    program = encoding.build()
    lower, upper = program.bounds.lower, program.bounds.upper.copy()
    width = upper[t] - lower[t]
    for margin in (MIP_MARGIN, -MIP_MARGIN):  # if the first solution is too near 0 to be a witness, ask for a clear one
        upper[t] = max(margin * width, lower[t])
        answer = solve_mip(program, t, Interval(lower, upper), task.options.mip_solver)
        outcome = "infeasible" if answer.is_infeasible else "no answer" if answer.point is None else "feasible"
        task.trace(
            "solve", partial("{} binaries, margin at most {:.3g}: {}".format, task.reduced.unstable, upper[t], outcome)
        )
        yield Progress()
        if answer.is_infeasible and margin > 0:
            return
        if answer.point is not None:
            yield from task.try_phases(encoding.phases_at(answer.point))
    yield from search_phases(task)


make = partial(Clausewise, solve_big_m, trusts=MIP_TRUST)
