"""The formulas that the NumPy and the compiled bounds share. Each takes arrays or single numbers."""

from typing import Any

import numpy as np

from nnverify.ir.rounding import TINY, Numbers, own_gamma
from nnverify.native.marks import compiled


@compiled
def pass_gamma(variables: int) -> float:
    """Covers the longest sum of a backward pass, its constant, which takes three terms from each variable."""
    return own_gamma(4 * variables + 16)


@compiled
def row_slack(error: Numbers, size: Numbers, gamma: float) -> Numbers:
    """What a backward pass pays for a row, for each unit of the row's multiplier.

    `error` bounds how far the true value is from the row's. `size` is Σ|weight·source| + |bias|: the
    multipliers that the pass hands down are rounded, and γ times that covers it.
    """
    return error + gamma * (size + error) + TINY


@compiled
def relax_relu(lower: Any, upper: Any, gamma: float) -> tuple[Any, Any, Any]:
    """(α, a, t) with αz ≤ max(z, 0) ≤ az + t for lower ≤ z ≤ upper. Exact for a stable neuron.

    The upper line is the chord; the lower is 0 or z, whichever leaves less area (Singh et al., POPL 2019).
    The intercept is taken at both ends and raised by γ, so it holds however the slope was rounded.
    """
    low, high = np.minimum(lower, 0.0), np.maximum(upper, 0.0)
    slope = high / (high - low + (high == low))
    intercept = np.maximum(-slope * low, (1.0 - slope) * high) * (1.0 + gamma)
    return 1.0 * (high > -low), slope, intercept + TINY * ((low < 0) & (high > 0))
