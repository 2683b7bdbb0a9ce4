"""What NumPy does only on arrays, for formulas that kernels also apply to single numbers."""

import math
from typing import Any

import numpy as np

_WORTH_SCIPY = 2**14  # numbers in one call


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.where(condition, chosen, otherwise)[()]


def anywhere(condition: Any) -> bool:
    return bool(np.any(condition))


def erf(z: Any) -> Any:
    return _special("erf", z)


def erfc(z: Any) -> Any:
    return _special("erfc", z)


def _special(name: str, z: Any) -> Any:
    z = np.asarray(z)
    if z.size >= _WORTH_SCIPY:
        from scipy import special

        return getattr(special, name)(z)
    return np.fromiter(map(getattr(math, name), z.ravel().tolist()), z.dtype, z.size).reshape(z.shape)[()]


ON_NUMBERS: dict[Any, Any] = {
    select: lambda condition, chosen, otherwise: chosen if condition else otherwise,
    anywhere: lambda condition: condition,
    erf: lambda z: math.erf(z),
    erfc: lambda z: math.erfc(z),
}
"""What a kernel runs in place of each."""
