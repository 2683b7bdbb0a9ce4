"""A witness as a NumPy archive, in the shapes and types of the model's own tensors."""

import hashlib
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnverify.ir.network import Port
from nnverify.ir.problem import Model
from nnverify.native.arrays import Vector
from nnverify.report.gate.finding import Finding
from nnverify.report.names import joined_stems
from nnverify.storage import write_atomically

ARCHIVE_FORMAT = 1


def save_counterexample(out: str, finding: Finding, model: Model) -> str:
    """Its name follows from its values, so it never replaces another one that is still to be collected."""
    assert finding.result.witness
    inputs, outputs = np.array(finding.result.witness.inputs), np.array(finding.result.witness.outputs)
    arrays: dict[str, Any] = {"format": ARCHIVE_FORMAT, "inputs": inputs, "outputs": outputs}
    for kind, role, ports, values in (("X", "input", model.inputs, inputs), ("Y", "output", model.outputs, outputs)):
        declared = [tensor for tensor in finding.result.witness.tensors if tensor.kind == kind]
        named = [Port(t.name, t.shape, t.stored_type) for t in declared]
        arrays |= _tensors(role, named or ports, values)
    np.savez(content := io.BytesIO(), **arrays)
    digest = hashlib.sha256(inputs.tobytes() + outputs.tobytes()).hexdigest()[:12]
    path = os.path.join(out, "counterexamples", f"{joined_stems(finding.check, *finding.files)}__{digest}.npz")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_atomically(path, content.getvalue())
    return path


def _tensors(kind: str, ports: Sequence[Port], values: Vector) -> dict[str, Any]:
    parts = zip(ports, np.split(values, np.cumsum([port.size for port in ports])[:-1]), strict=True)
    return {f"{kind}.{port.name}": part.astype(port.dtype).reshape(port.shape) for port, part in parts}
