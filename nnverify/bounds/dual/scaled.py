"""A reduced network in float32, with each input, row and neuron mapped to a range of about unit width."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnverify.bounds.dual.lines import Constraints, Frame, Lines, ReluLines, Singles
from nnverify.bounds.dual.nonlinear import CurveLines, ProductLines
from nnverify.bounds.dual.panels import Panels
from nnverify.bounds.reduced import Reduced, Stage
from nnverify.ir.interval import Interval
from nnverify.ir.network import Elementwise, Product, Relu
from nnverify.native.arrays import Flags, Floats, Indices, Vector

_LINES: dict[type, type[Lines]] = {Relu: ReluLines, Elementwise: CurveLines, Product: ProductLines}
_GATHER_COST = 40  # of one column, in rows of multiplications
_STAGE_WORK = 40_000
_BATCH_ENTRIES = 2**16


class Batch(NamedTuple):
    """A subproblem in each column. The ranges may have just one column, which all share."""

    lower: Floats  # of each row up to some stage; a constraint's upper end is its limit, or ∞
    upper: Floats
    parameters: Singles  # of those stages' lines
    goal: Indices  # r + 1 to bound row r from below, −(r + 1) for its negative, and 0 to refute the constraints

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        return Batch._make(np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True))

    @property
    def width(self) -> int:
        return len(self.goal)

    @property
    def ranges(self) -> Interval:
        return Interval(self.lower, self.upper)

    def unshared(self) -> "Batch":
        """With ranges of its own in each column."""
        if self.lower.shape[1] == self.width:
            return self
        return self._replace(lower=self.lower.repeat(self.width, axis=1), upper=self.upper.repeat(self.width, axis=1))

    def part(self, columns: Indices) -> "Batch":
        is_shared = self.lower.shape[1] < self.width
        lower, upper = (
            end if is_shared and len(columns) > 1 else end.take(columns, 1, mode="clip") for end in self.ranges
        )
        return Batch(lower, upper, self.parameters.take(columns, axis=1), self.goal[columns])


class ScaledStrip(NamedTuple):
    rows: slice
    columns: Any  # indices, or a slice
    weights: Singles


class ScaledStage(NamedTuple):
    rows: slice
    strips: list[ScaledStrip]
    bias: Singles
    size: Vector  # of each row, in its own units: Σ|weight·source| + |bias|
    lines: type[Lines]
    frame: Frame
    parameters: slice
    work: int  # roughly the nanoseconds of one step through it and the stages before it, for one column


class Dual:
    def __init__(self, reduced: Reduced, base: "Dual | None" = None) -> None:
        """`base` has the same neurons, and lends their stages."""
        self.reduced, self.inputs, is_relu = reduced, reduced.inputs, reduced.is_relu[: reduced.unstable]
        self.shift, self.scale = _frame(reduced.ranges, reduced.is_relu)
        (h_shift, h_scale), (lower, upper) = _frame(reduced.values, is_relu), reduced.box
        self.variables = Interval(*np.hstack([reduced.box, reduced.values]))
        self._shifts = np.append(lower / 2 + upper / 2, h_shift)
        self._scales = np.append(upper / 2 - lower / 2, np.where(is_relu, self.scale[: reduced.unstable], h_scale))
        self._base, self.is_rectified = base, bool(is_relu.all())
        self.stages: list[ScaledStage] = base.stages[:-1] if base else []
        for stage in reduced.stages[len(self.stages) :]:
            self.stages.append(self._scaled(stage))
        self.bias, self.size = (np.concatenate([getattr(s, name) for s in self.stages]) for name in ("bias", "size"))
        self.parameter = np.concatenate([s.parameters.start + np.arange(len(s.size)) for s in self.stages])
        """The first of each row."""
        self.width = int(np.clip(_BATCH_ENTRIES // self.stages[-1].parameters.stop, 64, 512))
        """Of a batch that stays in the cache."""

    @cached_property
    def panels(self) -> tuple[Panels, Panels]:
        """The weights of the neurons, and of the constraints, as the kernel reads them."""
        *hidden, last = self.stages
        first = self._base.panels[0] if self._base else Panels.of(0, (strip for s in hidden for strip in s.strips))
        return first, Panels.of(last.rows.start, last.strips)

    def stages_of(self, batch: Batch) -> list[ScaledStage]:
        return [stage for stage in self.stages if stage.rows.stop <= len(batch.lower)]

    def work(self, columns: int, steps: int) -> int:
        """A narrow batch still has to read all the weights, and to call NumPy as often."""
        return steps * ((columns + 10) * self.stages[-1].work + _STAGE_WORK * len(self.stages)) if columns else 0

    def start(self, ranges: Interval, goal: Indices) -> Batch:
        """With each stage's default lines. The ranges are columns, as in a `Batch`."""
        stages = [stage for stage in self.stages if stage.rows.stop <= len(ranges.lower)]
        parameters = np.vstack([stage.lines.defaults(ranges.part(stage.rows)) for stage in stages])
        return Batch(*ranges, parameters.astype(np.float32) + np.zeros(len(goal), np.float32), goal)

    def unscaled(self, values: Singles) -> Floats:
        """The inputs and then any neurons, a row for each column of the values."""
        own = slice(len(values))
        return np.clip(self._shifts[own] + values.T * self._scales[own], *self.variables.part(own))

    def _scaled(self, stage: Stage) -> ScaledStage:
        reduced, rows, lines = self.reduced, stage.rows, _LINES.get(type(stage.node), Constraints)
        first, work = (self.stages[-1].parameters.stop, self.stages[-1].work) if self.stages else (0, self.inputs)
        bias, size, extents = reduced.bias - self.shift, np.abs(reduced.bias), self.variables.magnitude
        strips = []
        for own, columns, weights in stage.strips:
            bias[own] += weights @ self._shifts[columns]
            size[own] += np.abs(weights) @ extents[columns]
            strips.append(_strip(own, columns, weights * self._scales[columns] / self.scale[own, None]))
            work += weights.size // 32 + len(columns)
        of_z = (array[rows, None] for array in (*reduced.ranges, self.shift, self.scale))
        of_h = (array[self.inputs :][rows, None] for array in (self._shifts, self._scales))
        frame, count = Frame._make([stage.node, *of_z, *of_h, {}]), rows.stop - rows.start
        parameters, scaled_bias = slice(first, first + lines.PARAMETERS * count), (bias / self.scale)[rows].astype("f4")
        return ScaledStage(rows, strips, scaled_bias, size[rows], lines, frame, parameters, work + lines.WORK * count)


def _frame(ranges: Interval, keeps_zero: Flags) -> tuple[Vector, Vector]:
    """The middle and the width. A ReLU is not shifted, so that its kink stays at 0."""
    width = ranges.upper - ranges.lower
    least = np.maximum(ranges.magnitude * np.where(keeps_zero, 2.0**-10, 2.0**-52), 2.0**-900)
    return np.where(keeps_zero, 0.0, ranges.lower / 2 + ranges.upper / 2), np.maximum(width, least)


def _strip(rows: slice, columns: Indices, weights: Floats) -> ScaledStrip:
    """Columns that nearly fill their span become a slice, which needs no gathering."""
    span = slice(int(columns[0]), int(columns[-1]) + 1) if len(columns) else slice(0, 0)
    if (span.stop - span.start) * len(weights) > len(columns) * (len(weights) + _GATHER_COST):
        return ScaledStrip(rows, columns, weights.astype(np.float32))
    filled = np.zeros((len(weights), span.stop - span.start), np.float32)
    filled[:, columns - span.start] = weights
    return ScaledStrip(rows, span, filled)
