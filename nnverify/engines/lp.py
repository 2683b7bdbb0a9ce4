"""`lp`: the triangle relaxation, with no branching.

Accepts: ReLU networks, with any formula that multiplies out to a few thousand conjunctions.
Method: one LP for each conjunction. An unstable ReLU is relaxed to its triangle, and a stable one is substituted.
Sound: yes; the bound is recomputed from the duals, with rounding accounted for.
Complete: no. It answers `unknown`, with its bound, unless that bound is positive or its optimum is a witness.
After: Ehlers, ATVA 2017.
"""

from functools import partial

from nnverify.engines.clausewise import Clausewise
from nnverify.engines.task import Steps, Task
from nnverify.search.subproblem import Undecided


def relax(task: Task) -> Steps:
    bound, point = yield from task.bound_by_lp()
    if bound > 0:
        return
    if point is not None:
        yield from task.offer(point)
    reason = "the LP relaxation is too loose; a complete engine such as input-bab can decide more"
    yield Undecided(task.subproblem._replace(bound=max(bound, task.subproblem.bound)), reason)


make = partial(Clausewise, relax)
