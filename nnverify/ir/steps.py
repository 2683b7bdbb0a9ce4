"""The steps of a proof, as tables.

A *goal* is to show that no counterexample has all its variables within some ranges and meets one of some clauses.
The variables are the inputs, the input of each ReLU in the network's order, the forms, and last any that a step
has defined. A step reduces a goal to its children. docs/certificates.md gives the meaning of each kind.
"""

from typing import NamedTuple

import numpy as np

from nnverify.native.arrays import Indices, Vector

END, SPLIT, CHOOSE, NARROW, BOUND, EXACT, DEFINE = range(7)
CHILDREN = np.array([0, 2, 2, 1, 1, 1, 1])
ANY_CLAUSE = 0
"""The label of a row of multipliers that assumes no clause. Clause c has the label c + 1."""

MAX_BYTES = 2**32
"""Of a proof's tables."""


class Steps(NamedTuple):
    """Each step owns some rows, in order, and each row some values. Rows may share their indices."""

    kinds: Indices
    subjects: Indices  # the variable that is split, or the clause that is chosen
    points: Vector  # of a split
    row_counts: Indices
    labels: Indices  # of each row: the end that it narrows (0 or 1), or the clause that it assumes
    lengths: Indices
    supports: Indices  # where its variables start in `indices`
    indices: Indices
    values: Vector


NO_STEPS = Steps._make([np.zeros(0, np.int64)] * len(Steps._fields))


def ranges_from(starts: Indices, counts: Indices) -> Indices:
    """The runs of consecutive numbers that have these starts and lengths, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
