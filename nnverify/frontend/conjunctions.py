"""Many conjunctions, with their bounds on inputs in arrays: a union of boxes can have millions of those."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from nnverify.ir.formula import Atom, Form, Formula, Variable, all_of
from nnverify.ir.problem import Box
from nnverify.native.arrays import Flags, Indices, Vector


class Bounds(NamedTuple):
    """Side 2i says that −X_i ≤ end, and side 2i + 1 that X_i ≤ end."""

    rows: Indices  # which conjunction each is part of, in rising order
    sides: Indices
    ends: Vector
    is_strict: Flags

    def tightest(self, rows: int, sides: int) -> tuple[Vector, Flags]:
        """The end of each side in each row, and whether it is open."""
        ends, is_open, places = (
            np.full(rows * sides, np.inf),
            np.zeros(rows * sides, bool),
            self.rows * sides + self.sides,
        )
        np.minimum.at(ends, places, self.ends)
        strict = places[self.is_strict]
        is_open[strict[ends[strict] == self.ends[self.is_strict]]] = True
        return ends.reshape(rows, sides), is_open.reshape(rows, sides)


class Conjunctions(Sequence[Formula]):
    """Each becomes a formula only when it is asked for."""

    def __init__(self, bounds: Bounds, rests: list[Formula]) -> None:
        """`rests` is what each says beside its bounds."""
        self.bounds, self.rests = bounds, rests
        self._made: dict[int, Formula] = {}

    @staticmethod
    def joining(parts: Sequence["Conjunctions"]) -> "Conjunctions":
        starts = np.cumsum([0, *map(len, parts)])
        shifted = [
            part.bounds._replace(rows=part.bounds.rows + start) for part, start in zip(parts, starts, strict=False)
        ]
        bounds = Bounds(*map(np.concatenate, zip(*shifted, strict=True)))
        return Conjunctions(bounds, list(chain.from_iterable(part.rests for part in parts)))

    def __len__(self) -> int:
        return len(self.rests)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(row := range(len(self))[index], range):
            return tuple(map(self.__getitem__, row))
        if row not in self._made:
            own = slice(*self.bounds.rows.searchsorted([row, row + 1]))
            _, sides, ends, is_strict = (column[own].tolist() for column in self.bounds)
            self._made[row] = all_of(
                [*map(_as_atom, zip(map(_side_form, sides), ends, is_strict, strict=True)), self.rests[row]]
            )
        return self._made[row]


def boxes_of(ends: Vector, is_open: Flags) -> Box:
    """From the sides, which lie along the last axis."""
    return Box(-ends[..., ::2], ends[..., 1::2], is_open[..., ::2], is_open[..., 1::2])


def common_box(runs: Sequence[Bounds], inputs: int) -> Box:
    """Where all the rows hold."""
    if not runs:
        return Box.everything(inputs)
    rows, *columns = map(np.concatenate, zip(*runs, strict=True))
    ends, is_open = Bounds(np.zeros_like(rows), *columns).tightest(1, 2 * inputs)
    return Box._make(map(np.copy, boxes_of(ends[0], is_open[0])))


def bounding_atoms(variables: list[Variable], relations: list[str], limits: list[float]) -> list[Formula]:
    """Each says that a variable is in a relation, such as <=, to a limit."""
    signs = list(map(_SIGNS.__getitem__, relations))
    fields = zip(
        map(_unit_form, variables, signs), map(mul, signs, limits), map(_IS_STRICT.__getitem__, relations), strict=True
    )
    return list(map(_as_atom, fields))


_SIGNS = {"<=": 1.0, "<": 1.0, ">=": -1.0, ">": -1.0}
_IS_STRICT = {relation: "=" not in relation for relation in _SIGNS}
_as_atom = partial(tuple.__new__, Atom)  # its own constructor would take twice as long


@lru_cache(2**12)
def _unit_form(variable: Variable, sign: float) -> Form:
    return ((variable, sign),)


@lru_cache(2**12)
def _side_form(side: int) -> Form:
    return ((("X", side // 2), side % 2 * 2.0 - 1),)
