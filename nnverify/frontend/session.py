"""An ONNX model in onnxruntime, on flat vectors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime

from nnverify.ir.errors import InputError
from nnverify.ir.network import Port
from nnverify.native.arrays import Floats, Vector

_FATAL_ONLY = 4


def port_slices(ports: Sequence[Port]) -> list[slice]:
    """Where each lies in the vector that joins them."""
    ends = np.cumsum([port.size for port in ports], dtype=int).tolist()
    return [slice(end - port.size, end) for port, end in zip(ports, ends, strict=True)]


def with_outputs(content: bytes, names: Sequence[str]) -> bytes:
    """The model with some inner tensors as further outputs. Protobuf merges messages that follow each other."""
    graph = onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in names])
    return content + onnx.ModelProto(graph=graph).SerializeToString()


@dataclass
class Session:
    """Threads may share one, and it can be sent to another process."""

    path: str
    content: bytes
    inputs: Sequence[Port]
    outputs: Sequence[str]
    optimised: bool = False  # as onnxruntime runs a graph by default; otherwise it runs as written
    size: int | None = None  # of the outputs, once that is known

    def __post_init__(self) -> None:
        self._slices = port_slices(self.inputs)
        self._loaded: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def load(self) -> None:
        if self._loaded is not None:
            return
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if self.optimised else levels.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
        folder = os.path.dirname(os.path.abspath(self.path))
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            self._loaded = onnxruntime.InferenceSession(self.content, options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no narrower base
            raise InputError(self.path, f"onnxruntime cannot load it ({error})") from None

    def tensors(self, point: Vector, names: Sequence[str] = ()) -> list[Any]:
        ports = zip(self.inputs, self._slices, strict=True)
        feed = {port.name: point[part].astype(port.dtype).reshape(port.shape) for port, part in ports}
        self.load()
        try:
            return list(self._loaded.run(names or self.outputs, feed))
        except Exception as error:
            raise InputError(self.path, f"onnxruntime cannot run it ({error})") from None

    def run(self, point: Vector) -> Vector:
        outputs = np.concatenate([as_array(output).ravel() for output in self.tensors(point)], dtype=np.float64)
        if self.size not in (None, len(outputs)):
            raise InputError(self.path, "the size of its outputs depends on its input, so they have no fixed Y_j")
        self.size = len(outputs)
        return outputs

    def evaluate(self, operands: list[Floats]) -> Floats:
        """As an `Opaque` node does."""
        return np.stack([self.run(point) for point in operands[0].T], axis=1)


def as_array(output: Any) -> Any:
    """A classifier may give a dictionary for each row. It is read in the order of its keys."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([[row[key] for key in sorted(row)] for row in output], np.float32)
    return output
