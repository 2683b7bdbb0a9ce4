"""`input-bab`: branch and bound on the input box.

Accepts: ReLU networks, with any Boolean formula over linear constraints. Meant for few free inputs.
Method: each subproblem recomputes backward linear bounds for the neurons still unstable, bounds weighted sums
    of each clause's atoms, clips its box by the resulting planes, and halves the input that causes the most
    relaxation loss. The network shrinks to its unstable neurons as the search descends.
Sound: yes, with rounding accounted for.
Complete: on bounded boxes, unless the least margin is within the rounding slack. Such ties go to `settle`.
After: Bunel et al., NeurIPS 2018 (BaB). It bounds by linear bounds in place of the LP, and scores a split
    from the pass that it has already made in place of trying each.
"""

from nnverify.engines.input_bab.engine import KERNEL, InputBab

make = InputBab

__all__ = ["KERNEL", "InputBab", "make"]
