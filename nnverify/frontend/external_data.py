"""The files that hold a model's weights. They must lie in its folder, so that a model can read nothing else."""

import os

import onnx
from onnx import external_data_helper

from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_BYTES, over_size


def external_files(path: str, model: onnx.ModelProto) -> list[str]:
    folder, files, size = os.path.dirname(path), set(), 0
    inside = os.path.join(os.path.realpath(folder), "")
    sparse = [part for tensor in model.graph.sparse_initializer for part in (tensor.values, tensor.indices)]
    for tensor in filter(
        external_data_helper.uses_external_data, [*external_data_helper._get_all_tensors(model), *sparse]
    ):
        entries, place = {entry.key: str(entry.value) for entry in tensor.external_data}, f"tensor '{tensor.name}'"
        name, length = entries.get("location", ""), entries.get("length", "")
        file = os.path.join(folder, os.path.normpath(name))
        if "\0" in name or not os.path.join(os.path.realpath(file), "").startswith(inside):
            raise InputError(path, f"its external data, {name!r}, lies outside the model's folder", place)
        if not os.path.isfile(file):
            raise InputError(path, f"its external data cannot be read ({name!r} is not a file beside the model)", place)
        size += int(length[:20]) if length.isdecimal() else os.path.getsize(file)
        files.add(file)
    if size > MAX_BYTES:
        raise InputError(path, f"its external data {over_size(MAX_BYTES)}")
    return sorted(files)


def load_external_data(path: str, model: onnx.ModelProto) -> None:
    try:
        if external_files(path, model):
            external_data_helper.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(path, f"its external data cannot be read ({error})") from None
