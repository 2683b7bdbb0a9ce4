"""A witness as a NumPy archive, in the shapes and types of the model's own tensors."""

import hashlib
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnverify.ir.declared import Declared
from nnverify.report.gate.finding import Finding
from nnverify.report.names import joined_stems
from nnverify.storage import write_atomically

ARCHIVE_FORMAT = 1


def save_counterexample(out: str, finding: Finding, tensors: Sequence[Declared]) -> str:
    """Its name follows from its values, so it never replaces another one that is still to be collected."""
    witness = finding.result.witness
    assert witness
    inputs, outputs = np.array(witness.inputs), np.array(witness.outputs)
    arrays: dict[str, Any] = {"format": ARCHIVE_FORMAT, "inputs": inputs, "outputs": outputs}
    for tensor in tensors:
        role = "input" if tensor.kind == "X" else "output"
        arrays[f"{role}.{tensor.name}"] = np.reshape(witness.values(tensor), tensor.shape).astype(tensor.stored_type)
    np.savez(content := io.BytesIO(), **arrays)
    digest = hashlib.sha256(inputs.tobytes() + outputs.tobytes()).hexdigest()[:12]
    path = os.path.join(out, "counterexamples", f"{joined_stems(finding.check, *finding.files)}__{digest}.npz")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_atomically(path, content.getvalue())
    return path
