"""Whether a float32 execution could overflow, which no proof covers."""

import time

import numpy as np

from nnverify.bounds.interval import interval_ranges, may_overflow
from nnverify.bounds.linear import exported_ranges, linear_ranges
from nnverify.ir.interval import Interval
from nnverify.ir.problem import hull
from nnverify.ir.query import Query

_MAX_SPLITS = 1000  # for one case
_MAX_DEPTH = 64


def can_overflow(query: Query, deadline: float) -> bool:
    """By intervals first, then by linear bounds on each box. What is open at the deadline may overflow."""
    whole = hull(query.cases)
    ranges = interval_ranges(query.exported, Interval(whole.lower, whole.upper), query.precision)
    if not may_overflow(query.exported, ranges, query.precision):
        return False
    return any(_overflows_in(query, query.box(case), deadline) for case in range(len(query.cases)))


def _overflows_in(query: Query, whole: Interval, deadline: float) -> bool:
    """On a large box, loose bounds may put a pole or an exponential's overflow within reach. So it is halved."""
    pending, axes = [(whole, 0)], np.flatnonzero(whole.lower < whole.upper)
    can_split = len(axes) and np.isfinite(whole).all() and not query.network.is_piecewise_linear
    splits = _MAX_SPLITS if can_split else 0
    while pending:
        if time.monotonic() >= deadline:
            return True
        box, depth = pending.pop()
        if may_overflow(query.exported, exported_ranges(query, linear_ranges(query.network, box)), query.precision):
            if (splits := splits - 1) < 0 or depth == _MAX_DEPTH:
                return True
            cut, middle = np.arange(len(box.lower)) == axes[depth % len(axes)], box.lower / 2 + box.upper / 2
            pending.append((box._replace(upper=np.where(cut, middle, box.upper)), depth + 1))
            pending.append((box._replace(lower=np.where(cut, middle, box.lower)), depth + 1))
    return False
