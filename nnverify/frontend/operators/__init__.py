"""One small rule for each ONNX operator, found in `RULES`."""

from nnverify.frontend.operators import (  # noqa: F401
    activations,
    arithmetic,
    classical,
    constants,
    control,
    layout,
    logic,
    normalization,
    recurrent,
    reductions,
    resampling,
    windows,
)
from nnverify.frontend.operators.table import LIMITS, RULES, Call

__all__ = ["LIMITS", "RULES", "Call"]
