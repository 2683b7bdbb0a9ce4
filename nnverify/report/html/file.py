"""The file that a page goes to. Nothing slow is imported here, since it is claimed before the work starts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from nnverify.ir.errors import InputError
from nnverify.storage import write_atomically

SIGNATURE = "<!DOCTYPE html>\n<!-- nnverify report -->\n"
_ENDINGS = (".html", ".htm")


def claim_report(path: str, inputs: Iterable[str], out: str | None = None) -> None:
    """Remove a stale report, and fail now rather than after the work if a new one cannot be written.

    `inputs` may be slow, and is read only if a file other than a report is in the way. The folder `out`, which the
    command is about to make, may take the report.
    """
    from pathlib import Path
    from tempfile import TemporaryFile

    discard_report(path)
    if not (find_spec("jinja2") and find_spec("matplotlib")):
        raise InputError("--report", "it needs matplotlib and Jinja2: pip install 'nnverify[report]'")
    target = os.path.realpath(path)
    if os.path.exists(path) and any(os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
        raise InputError(path, "is an input of this run, so it cannot be the report")
    if not target.lower().endswith(_ENDINGS) or (os.path.exists(target) and not os.path.isfile(target)):
        raise InputError(path or "--report", "the report must be a file whose name ends in .html")
    if out is not None and os.path.dirname(target) == os.path.realpath(out):
        with _writing(path):
            os.makedirs(out, exist_ok=True)
    with _writing(path):
        Path(target).unlink(missing_ok=True)
        TemporaryFile(dir=os.path.dirname(target)).close()


def discard_report(path: str) -> None:
    """Remove the file if it is a report, and so cannot be anything else."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, errors="replace") as file:
            is_report = file.read(len(SIGNATURE)) == SIGNATURE
        if is_report:
            with _writing(path):
                os.unlink(os.path.realpath(path))


def write_report(path: str, page: str) -> None:
    with _writing(path):
        write_atomically(os.path.realpath(path), page.encode())


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(path, f"the report cannot be written ({error.strerror})") from None
