"""Groups a property's disjuncts by their input box, without expanding it exponentially."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from nnverify.ir.formula import Atom, Formula, Or, all_of, any_of, double_above, is_false
from nnverify.ir.problem import Box, Case, Property

_MAX_PRODUCT = 1024  # cases that crossing two disjunctions of boxes may make
_UNLIMITED = math.inf, True

Limit = tuple[float, bool]
"""(c, is closed), for x ≤ c or −x ≤ c. Of two limits, the lesser is the tighter."""

Limits = dict[int, Limit]
"""By side: 2i is the lower end of input i, and 2i + 1 the upper."""


class _Region(NamedTuple):
    limits: Limits
    formula: Formula


def split_cases(prop: Property) -> tuple[Case, ...]:
    """The cases whose box is not empty. Their union is the property."""
    regions = _regions(prop.formula)
    boxes = _boxes([region.limits for region in regions], len(prop.box.lower)) & prop.box
    parts = zip(regions, np.count_nonzero(boxes.empty_ranges(), axis=1), *boxes, strict=True)
    return tuple(Case(Box(*box), region.formula) for region, is_empty, *box in parts if not is_empty)


def _regions(formula: Formula) -> list[_Region]:
    if isinstance(formula, Or) and formula.parts:
        groups: dict[object, tuple[Limits, list[Formula]]] = {}
        for part in formula.parts:
            for limits, rest in _regions(part):
                groups.setdefault(frozenset(limits.items()), (limits, []))[1].append(rest)
        return [_Region(limits, any_of(rests)) for limits, rests in groups.values()]
    return [_Region({}, formula)] if is_false(formula) else _conjunction_regions(formula)


def _conjunction_regions(formula: Formula) -> list[_Region]:
    shared: Limits = {}
    rest: list[Formula] = []
    crossed: list[tuple[Limits, list[Formula]]] = [({}, [])]
    for part in [formula] if isinstance(formula, Atom) else formula.parts:
        if isinstance(part, Atom):
            side, limit, is_whole = _limit_in(part)
            if side >= 0 and (side not in shared or limit < shared[side]):
                shared[side] = limit
            if not is_whole:
                rest.append(part)
            continue
        options = _regions(part)
        if len(crossed) > 1 and len(options) > 1 and len(crossed) * len(options) > _MAX_PRODUCT:
            options = [_Region(_hull(options), part)]  # its bounds stay in the formula, for the search to meet
        if len(options) == 1:
            shared = _meet(shared, options[0].limits)
            rest.append(options[0].formula)
        else:
            crossed = [(_meet(limits, more), [*parts, extra]) for limits, parts in crossed for more, extra in options]
    return [_Region(_meet(shared, limits), all_of(rest + parts)) for limits, parts in crossed]


@lru_cache(2**14)
def _limit_in(atom: Atom) -> tuple[int, Limit, bool]:
    """The side that the atom bounds, or -1; the limit; and whether that says all that the atom does."""
    (kind, index), weight = atom.form[0]
    if kind == "X" and len(atom.form) == 1:
        quotient = atom.limit if abs(weight) == 1 else Fraction(atom.limit) / abs(Fraction(weight))
        if -sys.float_info.max <= quotient <= sys.float_info.max:
            end = double_above(quotient)
            return 2 * index + (weight > 0), (end, not atom.strict), end == quotient
    return -1, _UNLIMITED, False


def _meet(first: Limits, second: Limits) -> Limits:
    return first | {side: min(limit, first.get(side, limit)) for side, limit in second.items()}


def _hull(regions: list[_Region]) -> Limits:
    return {side: max(region.limits.get(side, _UNLIMITED) for region in regions) for side in regions[0].limits}


def _boxes(limits: list[Limits], inputs: int) -> Box:
    """With a row for each."""
    rows = np.repeat(np.arange(len(limits)), list(map(len, limits)))
    sides = np.fromiter(chain.from_iterable(limits), np.int64)
    given = np.fromiter(chain.from_iterable(chain.from_iterable(map(dict.values, limits))), np.float64)
    ends, is_open = np.full((len(limits), 2 * inputs), np.inf), np.zeros((len(limits), 2 * inputs), bool)
    ends[rows, sides], is_open[rows, sides] = given[::2], given[1::2] == 0
    return Box(-ends[:, ::2], ends[:, 1::2], is_open[:, ::2], is_open[:, 1::2])
