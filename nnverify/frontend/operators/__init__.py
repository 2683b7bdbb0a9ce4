"""One small rule for each ONNX operator, found in `RULES`."""

from nnverify.frontend.operators import arithmetic, constants, layout, normalization, resampling, windows
from nnverify.frontend.operators.table import RULES, Call

__all__ = ["RULES", "Call", "arithmetic", "constants", "layout", "normalization", "resampling", "windows"]
