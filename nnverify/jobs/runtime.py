"""The user's own model file in onnxruntime, and the check that we read it as onnxruntime does."""

import numpy as np

from nnverify.bounds.interval import interval_ranges, may_overflow
from nnverify.frontend.session import Session, port_slices
from nnverify.ir.errors import InputError
from nnverify.ir.interval import Interval
from nnverify.ir.problem import Box, Model
from nnverify.native.arrays import Vector


class Runtime:
    def __init__(self, model: Model) -> None:
        self.model, outputs = model, [port.name for port in model.outputs]
        self._plain, self._optimised = (
            Session(model.path, model.content, model.inputs, outputs, o) for o in (False, True)
        )
        self._plain.load()
        self.types = [
            (part, np.dtype(port.dtype)) for port, part in zip(model.inputs, port_slices(model.inputs), strict=True)
        ]
        """Of the stretches of the inputs."""

    def run(self, inputs: Vector, optimised: bool = False) -> Vector:
        """`optimised` runs the graph as onnxruntime does by default, and otherwise it runs as written."""
        return (self._optimised if optimised else self._plain).run(inputs)

    def rounded(self, inputs: Vector) -> Vector:
        """As the model receives them."""
        return np.concatenate([inputs[part].astype(dtype) for part, dtype in self.types], dtype=np.float64)

    def check_reading(self, box: Box, model: Model | None = None) -> None:
        """At a few points of the box, onnxruntime's outputs must lie in the enclosure of the IR's execution.

        `model` is another reading of the same file, for that box.
        """
        model, anchor = model or self.model, np.clip(0.0, box.lower, box.upper)
        lower, upper = (
            np.where(np.isfinite(end), end, anchor + step) for end, step in ((box.lower, -1), (box.upper, 1))
        )
        for stride in (0.6180339887, 0.4142135624, 0.7320508076):
            shares = np.arange(1, len(lower) + 1) * stride % 1
            point = self.rounded(np.clip((1 - shares) * lower + shares * upper, lower, upper))
            ranges = interval_ranges(model.network, Interval(point, point), model.precision)
            outputs, (least, most) = self.run(point), ranges[-1]
            if len(outputs) != len(least):
                raise InputError(model.path, f"onnxruntime gives {len(outputs)} outputs, and we read {len(least)}")
            differing = np.flatnonzero(np.isfinite(outputs) & ((outputs < least) | (outputs > most)))
            if len(differing) and not may_overflow(model.network, ranges, model.precision):
                j = differing[0]
                cause = f"onnxruntime gives {outputs[j]}, where nnverify's reading gives {least[j]} to {most[j]}"
                raise InputError(model.path, f"{cause}; please report this model", f"output Y_{j}")
