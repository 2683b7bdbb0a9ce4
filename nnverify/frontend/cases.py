"""Groups a property's disjuncts by their input box, without expanding it exponentially."""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache, partial
from itertools import chain, compress, count, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnverify.frontend.conjunctions import Bounds, Conjunctions, boxes_of
from nnverify.ir.errors import InputError
from nnverify.ir.formula import And, Atom, Formula, Or, all_of, any_of, double_above, is_false
from nnverify.ir.limits import MAX_CASES, MAX_ELEMENTS
from nnverify.ir.problem import Box, Case, Property
from nnverify.native.arrays import Indices

_MAX_PRODUCT = 1024  # cases that crossing two disjunctions of boxes may make
_UNLIMITED = math.inf, True

Limit = tuple[float, bool]
"""(c, is closed), for x ≤ c or −x ≤ c. Of two limits, the lesser is the tighter."""

Limits = dict[int, Limit]
"""By side: 2i is the lower end of input i, and 2i + 1 the upper."""


class _Region(NamedTuple):
    limits: Limits
    formula: Formula


class _TooManyError(Exception):
    pass


def split_cases(prop: Property) -> tuple[Case, ...]:
    """The cases whose box is not empty. Their union is the property."""
    inputs = len(prop.box.lower)
    most = min(MAX_CASES, MAX_ELEMENTS // max(inputs, 1))
    try:
        boxes, formulas = _split(prop, inputs, most)
    except _TooManyError:
        reason = f" for {inputs:,} inputs" * (most < MAX_CASES)
        raise InputError(prop.path, f"it has more input boxes than the limit of {most:,}{reason}") from None
    # Most boxes are closed, and those can share their flags.
    flags = (iter(is_open) if is_open.any() else repeat(is_open[0]) for is_open in boxes[2:])
    rows = map(partial(tuple.__new__, Box), zip(boxes.lower, boxes.upper, *flags, strict=False))
    cases = map(partial(tuple.__new__, Case), zip(rows, formulas, strict=True))
    return tuple(compress(cases, (np.count_nonzero(boxes.empty_ranges(), axis=1) == 0).tolist()))


def _split(prop: Property, inputs: int, most: int) -> tuple[Box, list[Formula]]:
    """A row of the box for each formula. Where one union has all the boxes, they never leave their arrays."""
    parts: list[Formula] = list(prop.formula.parts) if isinstance(prop.formula, And) else [prop.formula]
    for index, part in enumerate(parts):
        if isinstance(part, Or) and isinstance(table := part.parts, Conjunctions):
            shared, *others = _regions(all_of(parts[:index] + parts[index + 1 :]), most)
            if others:
                break
            boxes, formulas = _distinct_boxes(table, inputs, most)
            if not _is_true(common := shared.formula):
                formulas = [common if _is_true(own) else all_of([common, own]) for own in formulas]
            return boxes & (_boxes([shared.limits], inputs) & prop.box), formulas
    limits, rests = zip(*_regions(prop.formula, most), strict=True)
    return _boxes(limits, inputs) & prop.box, list(rests)


def _is_true(formula: Formula) -> bool:
    return isinstance(formula, And) and not formula.parts


def _distinct_boxes(table: Conjunctions, inputs: int, most: int) -> tuple[Box, list[Formula]]:
    """Rows are compared on the sides that any of them bounds, which may be few."""
    is_bounded = np.bincount(table.bounds.sides, minlength=2 * inputs) > 0
    if len(table) * (width := int(is_bounded.sum())) > 2 * MAX_ELEMENTS:
        raise _TooManyError
    narrow = table.bounds._replace(sides=(is_bounded.cumsum() - 1)[table.bounds.sides])
    ends, is_open = narrow.tightest(len(table), width)
    firsts = _first_equal_rows(np.hstack([(ends + 0.0).view(np.uint8), is_open.view(np.uint8)]))  # −0 + 0 is 0
    is_first = firsts == np.arange(len(table))
    if (distinct := int(is_first.sum())) > most:
        raise _TooManyError
    formulas, repeated = list(table.rests), dict[int, list[Formula]]()
    for first, rest in zip(firsts[~is_first].tolist(), compress(formulas, (~is_first).tolist()), strict=True):
        repeated.setdefault(first, [formulas[first]]).append(rest)
    for first, rests in repeated.items():
        formulas[first] = any_of(rests)
    all_ends, all_open = np.full((distinct, 2 * inputs), np.inf), np.zeros((distinct, 2 * inputs), bool)
    all_ends[:, is_bounded], all_open[:, is_bounded] = ends[is_first], is_open[is_first]
    return boxes_of(all_ends, all_open), list(compress(formulas, is_first.tolist()))


def _first_equal_rows(table: NDArray[np.uint8]) -> Indices:
    rows = table.view(f"V{table.shape[1]}").ravel().tolist()
    return np.fromiter(map(dict[bytes, int]().setdefault, rows, count()), np.int64, len(rows))


def _regions(formula: Formula, most: int) -> list[_Region]:
    if isinstance(formula, Or) and formula.parts:
        groups: dict[object, tuple[Limits, list[Formula]]] = {}
        for part in formula.parts:
            for limits, rest in _regions(part, most):
                groups.setdefault(frozenset(limits.items()), (limits, []))[1].append(rest)
            if len(groups) > most:
                raise _TooManyError
        return [_Region(limits, any_of(rests)) for limits, rests in groups.values()]
    return [_Region({}, formula)] if is_false(formula) else _conjunction_regions(formula, most)


def _conjunction_regions(formula: Formula, most: int) -> list[_Region]:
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
        options = _regions(part, most)
        if len(crossed) > 1 and len(options) > 1 and len(crossed) * len(options) > min(_MAX_PRODUCT, most):
            options = [_Region(_hull(options), part)]  # its bounds stay in the formula, for the search to meet
        if len(options) == 1:
            shared |= _tighter(shared, options[0].limits)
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
    return first | _tighter(first, second)


def _tighter(first: Limits, second: Limits) -> Limits:
    """On the sides of the second."""
    return {side: min(limit, first.get(side, limit)) for side, limit in second.items()}


def _hull(regions: list[_Region]) -> Limits:
    return {side: max(region.limits.get(side, _UNLIMITED) for region in regions) for side in regions[0].limits}


def _boxes(limits: Sequence[Limits], inputs: int) -> Box:
    """With a row for each."""
    rows = np.repeat(np.arange(len(limits)), list(map(len, limits)))
    sides = np.fromiter(chain.from_iterable(limits), np.int64)
    given = np.fromiter(chain.from_iterable(chain.from_iterable(map(dict.values, limits))), np.float64)
    return boxes_of(*Bounds(rows, sides, given[::2], given[1::2] == 0).tightest(len(limits), 2 * inputs))
