"""A correctly classified sample, and the statement that its class stays the same within a radius."""

import math
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np

from nnverify.ir.formula import Formula, double_above
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector
from nnverify.properties.ball import Scale, enclosing_box, enclosing_l1_radius
from nnverify.properties.classes import Classes
from nnverify.properties.statement import Section, Statement, below, closed_box, short

_FEW_INPUTS = 6  # up to here an L1 ball is written by its 2ⁿ faces


class Centre(NamedTuple):
    """A valid sample that the model classifies correctly."""

    model: Model
    sample: Vector
    label: int
    classes: Classes
    scale: Scale
    norm: str
    name: str

    def statement(self, radius: float) -> Statement:
        lower, upper = enclosing_box(self.sample, radius, self.scale)
        models, sections = [self.model], list[Section]()
        if self.norm == "1":
            reach, centre = enclosing_l1_radius(self.sample, radius, self.scale), self.scale.applied(self.sample)
            if len(centre) <= _FEW_INPUTS:
                sections = [Section("The faces of the L1 ball.", self._faces(centre, lower, upper, reach))]
            else:
                # VNN-LIB has no absolute value, and no variables but those of networks.
                comment = "The inputs of the copy bound each change, and sum to the radius. Its outputs play no part."
                models, sections = models * 2, [Section(comment, self._lifted(centre, reach))]
                widest = np.nextafter(np.maximum(upper - centre, centre - lower), np.inf)
                lower, upper = np.append(lower, np.zeros(len(lower))), np.append(upper, widest)
        losing = Section(f"Another class is at least as good as {self.label}.", [self.classes.loses(self.label)])
        return Statement(self._comments(radius), tuple(models), closed_box(lower, upper), [*sections, losing])

    def distance(self, inputs: Vector) -> float:
        """Of one of the model's inputs, in the units of the sample."""
        change = self.scale.undone(inputs[: len(self.sample)]) - self.sample
        return float(np.linalg.norm(change, float(self.norm)))

    def _faces(self, centre: Vector, lower: Vector, upper: Vector, reach: float) -> list[Formula]:
        """Σ sign·std·(x − centre) ≤ reach, for every choice of the signs that the box leaves open."""
        choices = [(1, -1) if a < c < b else (1,) if c < b else (-1,) for a, c, b in np.c_[lower, centre, upper]]
        faces = []
        for signs in product(*choices):
            weights = (signs * self.scale.std).tolist()
            offset = sum(Fraction(weight) * Fraction(c) for weight, c in zip(weights, centre.tolist(), strict=True))
            faces.append(below({("X", i): w for i, w in enumerate(weights)}, double_above(offset + Fraction(reach))))
        return faces

    def _lifted(self, centre: Vector, reach: float) -> list[Formula]:
        """|x − centre| ≤ t, and Σ std·t ≤ reach."""
        size = len(centre)
        sides = [
            below({("X", i): sign, ("X", size + i): -1}, sign * c)
            for i, c in enumerate(centre.tolist())
            for sign in (1, -1)
        ]
        return [*sides, below({("X", size + i): std for i, std in enumerate(self.scale.std.tolist())}, reach)]

    def _comments(self, radius: float) -> list[str]:
        (least, most), mean, std = self.scale
        norm = "in L1" if self.norm == "1" else "in each value"
        lines = [
            f"Robustness: {self.model.path} gives class {self.label} within {short(radius)} of {self.name}, {norm}."
        ]
        if math.isfinite(least) or math.isfinite(most):
            lines.append(f"Values stay in the valid range, from {short(least)} to {short(most)}.")
        if mean.any() or (std != 1).any():
            lines.append(f"The model receives (value - mean) / std, with mean {_listed(mean)} and std {_listed(std)}.")
        return [*lines, self.classes.rule(), "The bounds are rounded outwards."]


def _listed(values: Vector) -> str:
    distinct = list(dict.fromkeys(values.tolist()))
    return ", ".join(map(short, distinct)) if len(distinct) <= 4 else "as given for each value"
