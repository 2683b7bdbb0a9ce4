"""What a failure to write to stdout or stderr means, for every command."""

import io
import os
import sys
from typing import Any, TextIO

from nnverify.ir.errors import InputError


class _Stream(io.FileIO):
    def write(self, content: Any) -> int:
        """A reader that has seen enough, or a remark that is lost, does not change the answer. A lost answer does."""
        try:
            return super().write(content)
        except OSError as error:
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise InputError("stdout", f"the output cannot be written ({error.strerror})") from None
            return len(content)


def guard_streams() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def _guarded(stream: TextIO | None) -> TextIO:
    """Always with a buffer: without one, as under PYTHONUNBUFFERED, Python drops the rest of a short write."""
    if stream is None:  # closed by the caller
        return open(os.devnull, "w")
    buffer = io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
