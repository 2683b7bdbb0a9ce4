"""`relu-bab`: branch and bound on the ranges of neurons.

Accepts: any network with no opaque node, with any formula that multiplies out to a few thousand conjunctions. Meant
    for many free inputs.
Method: on the reduced network, batches of subproblems are bounded by dual ascent, warm from their parents, with cuts
    from the neurons' hulls. The neuron whose relaxation loses most is split: a ReLU at 0, any other in the middle.
    While a proof is far off, splits are tried first and ranges are inferred from them. When the search has cost
    as much as tighter root ranges would, it gets those and starts again.
Sound: yes; the multipliers of a closed subproblem are evaluated once more, with rounding accounted for.
Complete: on ReLU networks, where a fully split leaf goes to the LP and ties are settled in rationals.
After: Wang et al., NeurIPS 2021 (β-CROWN). Hidden ranges get a search of their own in place of a MIP solver's.
"""

from nnverify.engines.relu_bab.engine import ReluBab as make  # noqa: N813

__all__ = ["make"]
