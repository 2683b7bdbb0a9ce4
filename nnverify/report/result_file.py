"""VNN-COMP's result file: the answer, and after `sat` the witness, in the form of the property's version."""

import os
from collections.abc import Iterable
from decimal import Decimal

from nnverify.ir.declared import Declared, shape_text
from nnverify.ir.errors import InputError
from nnverify.ir.result import Result, Verdict, Witness
from nnverify.storage import write_atomically


def result_text(result: Result) -> str:
    if not result.witness:
        return f"{result.verdict}\n"
    if result.witness.tensors:
        return "sat\n" + "".join(_assignment(result.witness, tensor) for tensor in result.witness.tensors)
    ports = (("X", result.witness.inputs), ("Y", result.witness.outputs))
    pairs = (f"({kind}_{index} {value!r})" for kind, values in ports for index, value in enumerate(values))
    return "sat\n(" + "\n ".join(pairs) + ")\n"


def _assignment(witness: Witness, tensor: Declared) -> str:
    """VNN-LIB 2.0 has no exponents."""
    is_whole = not tensor.type.startswith(("real", "float"))
    lines = [str(int(value)) if is_whole else _positional(value) for value in witness.values(tensor)]
    return "\n".join([f"{tensor.name} {tensor.type} {shape_text(tensor.shape)}", *lines, ""])


def _positional(value: float) -> str:
    text = format(Decimal(repr(value)), "f")
    return text if "." in text else f"{text}.0"


def serialise_assignments(folder: str, witness: Witness) -> None:
    """A tensor that is declared as real is written in float64."""
    import numpy as np
    from onnx import numpy_helper

    flat = (("X", witness.inputs), ("Y", witness.outputs))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"the folder cannot be made ({error.strerror})") from None
    for tensor in witness.tensors or [Declared(kind, "real", (len(values),), kind, 0) for kind, values in flat]:
        array = np.array(witness.values(tensor)).astype(tensor.stored_type).reshape(tensor.shape)
        content = numpy_helper.from_array(array, tensor.name).SerializeToString()
        write_output(os.path.join(folder, f"{tensor.name}.pb"), content)


def clear_result(path: str, inputs: Iterable[str], what: str = "result") -> None:
    """Remove a stale result, and fail now rather than after the search if a new one cannot be written."""
    if os.path.exists(path) and any(os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
        raise InputError(path, f"is an input of this run, so it cannot be the {what} file")
    if not _is_stream(path):
        write_output(path, b"", what)
        os.unlink(os.path.realpath(path))


def discard_result(path: str) -> None:
    """Remove the file if it is a result. For a command line too broken to trust."""
    if os.path.isfile(path) and os.access(path, os.R_OK | os.W_OK):
        with open(path, errors="replace") as file:
            is_result = file.readline(20).strip() in list(Verdict)
        if is_result:
            clear_result(path, [])


def write_result(path: str, result: Result) -> None:
    write_output(path, result_text(result).encode())


def _is_stream(path: str) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))


def write_output(path: str, content: bytes, what: str = "result") -> None:
    try:
        if _is_stream(path):
            with open(path, "ab") as stream:
                stream.write(content)
        else:
            write_atomically(os.path.realpath(path), content)
    except OSError as error:
        raise InputError(path, f"the {what} cannot be written ({error.strerror})") from None
