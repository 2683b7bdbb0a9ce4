"""`input-bab`: branch and bound on the input box.

Accepts: any network with no opaque node, and any Boolean formula over linear constraints. Meant for few free inputs.
Method: each subproblem recomputes backward linear bounds for the neurons still unstable, bounds weighted sums
    of each clause's atoms, clips its box by the resulting planes, and halves the input that causes the most
    relaxation loss. The network shrinks to its unstable neurons as the search descends.
Sound: yes, with rounding accounted for.
Complete: on bounded boxes where the network is continuous, unless the least margin is within the rounding slack.
    Such ties go to `settle`.
After: Bunel et al., NeurIPS 2018 (BaB). It bounds by linear bounds in place of the LP, and scores a split
    from the pass that it has already made in place of trying each. `stepwise` has the paper's own choices.
"""

from collections.abc import Callable

from nnverify.engines.input_bab.engine import KERNEL, InputBab
from nnverify.ir.options import Options
from nnverify.ir.piecewise import require_piecewise_linear
from nnverify.ir.query import Query
from nnverify.ir.result import Event
from nnverify.passes.shrink import without_chains

__all__ = ["KERNEL", "InputBab", "make"]


def make(query: Query, options: Options, tell: Callable[[Event], None]) -> InputBab:
    if options.bound == "lp" or options.tighten in ("lp", "milp"):
        require_piecewise_linear(query.network, "a linear program", "input-bab with linear bounds")
    query = without_chains(query, options.threads)
    if options.bound == "lp" or options.branch == "smart" or options.select != "mixed" or options.trace:
        from nnverify.engines.input_bab.stepwise import StepwiseInputBab

        return StepwiseInputBab(query, options, tell)
    return InputBab(query, options, tell)
