"""What is known of the distance from a sample to the nearest counterexample. Plain Python values only."""

import math
from typing import NamedTuple

from nnverify.ir.result import Witness

GAP, SECONDS = 0.01, 60.0  # by default


class Radius(NamedTuple):
    """Distances are in the units of the sample."""

    label: int | None = None  # None until the sample has been read
    proved: float = 0.0  # the class stays the same within it; infinite if it does in the whole valid range
    attained: float = math.inf  # the distance of the witness
    witness: Witness | None = None
    trusts: str = ""  # what the proof takes on trust, if anything
    reason: str = ""  # why the bracket is wider than was asked, if it is
