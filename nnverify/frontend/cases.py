"""Groups a property's disjuncts by their input box, without expanding it exponentially."""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

from nnverify.ir.formula import Atom, Formula, Or, all_of, any_of, double_above, is_false
from nnverify.ir.problem import Box, Case, Property

_MAX_PRODUCT = 1024  # cases that crossing two disjunctions of boxes may make

Limits = dict[tuple[int, bool], tuple[float, bool]]
"""(input, is upper) to (c, is closed), for x ≤ c or −x ≤ c. Of two limits, the lesser is the tighter."""


class _Region(NamedTuple):
    limits: Limits
    formula: Formula


def split_cases(prop: Property) -> tuple[Case, ...]:
    """The cases whose box is not empty. Their union is the property."""
    cases = (Case(_box(limits, prop.box), formula) for limits, formula in _regions(prop.formula))
    return tuple(case for case in cases if not case.box.empty_ranges().any())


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
            if not _absorb(shared, part):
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


def _absorb(limits: Limits, atom: Atom) -> bool:
    """Tighten the limits by a bound on one input. True if they then say all that the atom does."""
    (kind, index), weight = atom.form[0]
    if kind != "X" or len(atom.form) > 1:
        return False
    quotient = atom.limit if abs(weight) == 1 else Fraction(atom.limit) / abs(Fraction(weight))
    if not -sys.float_info.max <= quotient <= sys.float_info.max:
        return False
    end = double_above(quotient)
    limit = end, not atom.strict
    limits[index, weight > 0] = min(limit, limits.get((index, weight > 0), limit))
    return end == quotient


def _meet(first: Limits, second: Limits) -> Limits:
    return first | {side: min(limit, first.get(side, limit)) for side, limit in second.items()}


def _hull(regions: list[_Region]) -> Limits:
    unlimited = math.inf, True
    return {side: max(region.limits.get(side, unlimited) for region in regions) for side in regions[0].limits}


def _box(limits: Limits, outer: Box) -> Box:
    box = Box.everything(len(outer.lower))
    for (index, is_upper), (limit, is_closed) in limits.items():
        if is_upper:
            box.upper[index], box.upper_open[index] = limit, not is_closed
        else:
            box.lower[index], box.lower_open[index] = -limit, not is_closed
    return box & outer
