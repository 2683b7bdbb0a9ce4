"""The user's own model file in onnxruntime, and the check that we read it as onnxruntime does."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from nnverify.bounds.interval import interval_ranges, may_overflow
from nnverify.ir.errors import InputError
from nnverify.ir.interval import Interval
from nnverify.ir.problem import Box, Model
from nnverify.ir.rounding import FLOAT32
from nnverify.native.arrays import Vector

_FATAL_ONLY = 4


class Runtime:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._plain = self._session(onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
        ends = np.cumsum([port.size for port in model.inputs])
        self._slices = [slice(end - port.size, end) for port, end in zip(model.inputs, ends, strict=True)]
        self.is_single = np.concatenate([np.full(port.size, port.dtype == "float32") for port in model.inputs])
        """Which inputs are float32."""

    def run(self, inputs: Vector, optimised: bool = False) -> Vector:
        """`optimised` runs the graph as onnxruntime does by default, and otherwise it runs as written."""
        ports = zip(self.model.inputs, self._slices, strict=True)
        feed = {port.name: inputs[part].astype(port.dtype).reshape(port.shape) for port, part in ports}
        try:
            outputs = (self._optimised if optimised else self._plain).run(None, feed)
        except Exception as error:  # its exceptions share no narrower base
            raise InputError(self.model.path, f"onnxruntime cannot run it ({error})") from None
        return np.concatenate([output.ravel() for output in outputs], dtype=np.float64)

    def check_reading(self, box: Box) -> None:
        """At a few points of the box, onnxruntime's outputs must lie in the IR's float32 enclosure."""
        network, anchor = self.model.network, np.clip(0.0, box.lower, box.upper)
        lower, upper = (
            np.where(np.isfinite(end), end, anchor + step) for end, step in ((box.lower, -1), (box.upper, 1))
        )
        for stride in (0.6180339887, 0.4142135624, 0.7320508076):
            shares = np.arange(1, len(lower) + 1) * stride % 1
            point = ((1 - shares) * lower + shares * upper).astype(np.float32).astype(np.float64)
            ranges = interval_ranges(network, Interval(point, point), FLOAT32)
            outputs, (least, most) = self.run(point), ranges[-1]
            if len(outputs) != len(least):
                raise InputError(self.model.path, f"onnxruntime gives {len(outputs)} outputs, and we read {len(least)}")
            differing = np.flatnonzero(np.isfinite(outputs) & ((outputs < least) | (outputs > most)))
            if len(differing) and not may_overflow(network, ranges, FLOAT32):
                j = differing[0]
                cause = f"onnxruntime gives {outputs[j]}, where nnverify's reading gives {least[j]} to {most[j]}"
                raise InputError(self.model.path, f"{cause}; please report this model", f"output Y_{j}")

    @cached_property
    def _optimised(self) -> Any:
        return self._session(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)

    def _session(self, level: Any) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, _FATAL_ONLY
        options.intra_op_num_threads = 1
        folder = os.path.dirname(os.path.abspath(self.model.path))
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            return onnxruntime.InferenceSession(self.model.content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(self.model.path, f"onnxruntime cannot load it ({error})") from None
