"""Lower bounds on a reduced network by ascent in the dual of its convex relaxation, for many subproblems at once.

Give each row z = W·(x, h) + b a multiplier μ, and let λ = Wᵀμ. What is bounded then falls apart into one term for each
input, λx, and one for each neuron, λ·f(z) − μz, and the sum of their minima is a bound for *any* μ. So the search for
μ (`ascent`) is a heuristic, in float32 and on ranges scaled to unit width, and only `certify` accounts for rounding.

The search sets μ from the last stage down, as λ times the slope α of a line under or over f, plus a multiplier β
where the neuron's range has been cut. The gradient is one forward pass through those same lines.

Reference: Xu et al., ICLR 2021 (α-CROWN); Wang et al., NeurIPS 2021 (β-CROWN); Shi et al., TACAS 2025 (GenBaB).
"""

from nnverify.bounds.dual.ascent import Optimum, maximise
from nnverify.bounds.dual.certify import certify, multipliers
from nnverify.bounds.dual.kernel import KERNEL
from nnverify.bounds.dual.scaled import Batch, Dual

__all__ = ["KERNEL", "Batch", "Dual", "Optimum", "certify", "maximise", "multipliers"]
