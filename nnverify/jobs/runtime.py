"""The user's own model file in onnxruntime, and the check that we read it as onnxruntime does."""

from collections.abc import Sequence

import numpy as np

from nnverify.bounds.interval import may_overflow
from nnverify.frontend.joint import joined
from nnverify.frontend.onnx_model import specialised
from nnverify.frontend.session import Session, port_slices, with_outputs
from nnverify.ir.errors import InputError
from nnverify.ir.formula import Factors
from nnverify.ir.interval import Interval, node_range
from nnverify.ir.network import Relu
from nnverify.ir.problem import Box, Model
from nnverify.native.arrays import Vector

_STRIDES = (0.6180339887, 0.4142135624, 0.7320508076)  # each gives a point, whose inputs are spread over their ranges
_LARGE = 100_000  # of `pass_work`: one point then checks thousands of neurons, and three would cost too much


class Runtime:
    def __init__(self, model: Model) -> None:
        self.model, outputs = model, [port.name for port in model.outputs]
        watched = with_outputs(model.content, [name for name in model.rectified if name not in outputs])
        self._plain = Session(model.path, watched, model.inputs, outputs)
        self._optimised = Session(model.path, model.content, model.inputs, outputs, optimised=True)
        self._plain.load()
        if model.obstacles:
            self._plain.size = model.network.nodes[-1].size
        self.types = _types(model)
        """Of the stretches of the inputs."""

    def run(self, inputs: Vector, optimised: bool = False) -> Vector:
        """`optimised` runs the graph as onnxruntime does by default, and otherwise it runs as written."""
        return (self._optimised if optimised else self._plain).run(inputs)

    def rounded(self, inputs: Vector) -> Vector:
        """As the model receives them."""
        return np.concatenate([inputs[part].astype(dtype) for part, dtype in self.types], dtype=np.float64)

    def specialised(self, box: Box) -> Model:
        """The model, read again for the inputs that the box fixes, if that can remove an obstacle."""
        if not self.model.obstacles:
            return self.model
        model = specialised(self.model, np.where(box.lower == box.upper, box.lower, np.nan))
        self.check_reading(box, model)
        return model

    def check_reading(self, box: Box, model: Model | None = None) -> None:
        """At a few points of the box, onnxruntime's outputs must lie in the enclosure of the IR's execution.

        `model` is another reading of the same file, for that box.
        """
        model, anchor = model or self.model, np.clip(0.0, box.lower, box.upper)
        lower, upper = (
            np.where(np.isfinite(end), end, anchor + step) for end, step in ((box.lower, -1), (box.upper, 1))
        )
        for stride in _STRIDES if model.network.pass_work < _LARGE else _STRIDES[:1]:
            shares = np.arange(1, len(lower) + 1) * stride % 1
            self._check_at(model, self.rounded(np.clip((1 - shares) * lower + shares * upper, lower, upper)))

    def _check_at(self, model: Model, point: Vector) -> None:
        """The enclosure starts afresh at each ReLU, from onnxruntime's own values, or depth would make it useless."""
        tensors = self._plain.tensors(point, model.rectified) if model.rectified else []
        rectified = {name: y.ravel().astype(np.float64) for name, y in zip(model.rectified, tensors, strict=True)}
        ranges, faults = [Interval(point, point)], []
        for _, node in model.network.steps:
            enclosure = node_range(node, ranges, model.precision)
            if isinstance(node, Relu) and (seen := rectified.get(node.name)) is not None:
                faults += _faults(seen, enclosure, f"tensor '{node.name}', element ")
                enclosure = Interval(seen, seen) if not faults and np.isfinite(seen).all() else enclosure
            ranges.append(enclosure)
        faults += _faults(self.run(point), ranges[-1], "output Y_")
        if faults and not may_overflow(model.network, ranges, model.precision):
            place, cause = faults[0]
            raise InputError(model.path, f"{cause}; please report this model", place)


class JointRuntime(Runtime):
    """Of a joint model: each of its parts runs from its own file."""

    def __init__(self, model: Model, parts: Sequence[Runtime], products: Sequence[Factors]) -> None:
        self.model, self.types, self._products = model, _types(model), products
        ends = np.cumsum([0] + [part.model.network.nodes[0].size for part in parts])
        self._parts = [(part, slice(ends[k], ends[k + 1])) for k, part in enumerate(parts)]

    def run(self, inputs: Vector, optimised: bool = False) -> Vector:
        """Without the products, which are the property's."""
        return np.concatenate([part.run(inputs[own], optimised) for part, own in self._parts])

    def specialised(self, box: Box) -> Model:
        return joined([part.specialised(box.part(own)) for part, own in self._parts], self._products)

    def check_reading(self, box: Box, model: Model | None = None) -> None:
        for part, own in self._parts:
            part.check_reading(box.part(own))


def _types(model: Model) -> list[tuple[slice, np.dtype[np.generic]]]:
    return [(part, np.dtype(port.dtype)) for port, part in zip(model.inputs, port_slices(model.inputs), strict=True)]


def _faults(seen: Vector, enclosure: Interval, label: str) -> list[tuple[str, str]]:
    """The place and the cause of the first value that lies outside the enclosure, if one does."""
    least, most = enclosure
    if len(seen) != len(least):
        return [("", f"onnxruntime gives {len(seen)} values, where nnverify reads {len(least)}")]
    return [
        (f"{label}{j}", f"onnxruntime gives {seen[j]}, where nnverify's reading gives {least[j]} to {most[j]}")
        for j in np.flatnonzero(np.isfinite(seen) & ((seen < least) | (seen > most)))[:1]
    ]
