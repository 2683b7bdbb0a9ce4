"""Where certificates go. A file of that name is either this run's whole certificate, or absent."""

import os
from collections.abc import Iterable

from nnverify.ir.errors import InputError
from nnverify.ir.result import CERTIFICATE_SIGNATURE, Result
from nnverify.report.result_file import clear_result, write_output

_WHAT = "certificate"


def clear_certificate(path: str, inputs: Iterable[str] = ()) -> None:
    """Remove a stale one, and fail now rather than after the search if a new one cannot be written."""
    clear_result(path, inputs, _WHAT)


def discard_certificate(path: str) -> None:
    """Remove the file if it is a certificate. For a command line too broken to trust."""
    if os.path.isfile(path) and os.access(path, os.R_OK | os.W_OK):
        with open(path, "rb") as file:
            is_certificate = file.read(len(CERTIFICATE_SIGNATURE)) == CERTIFICATE_SIGNATURE
        if is_certificate:
            clear_certificate(path)


def write_certificate(path: str, result: Result) -> None:
    if result.certificate:
        write_output(path, result.certificate, _WHAT)


def certificate_in(folder: str, name: str) -> str:
    """The path of one among many. The folder is made."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"the folder for the certificates cannot be made ({error.strerror})") from None
    return os.path.join(folder, f"{name}.cert")
