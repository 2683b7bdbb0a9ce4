"""Errors that are the input's fault."""

import re


class InputError(Exception):
    """A file cannot be used. The message names the file, the place in it and the cause."""

    def __init__(self, path: str, cause: str = "", place: str = "") -> None:
        cause = re.sub(r"(\S{40})\S{400,}", r"\1...", cause)  # a word quoted from a damaged file may have no end
        super().__init__(": ".join(part for part in (path, place, cause) if part))
        self.cause = cause


class UnsuitedError(InputError):
    """The chosen method cannot take this problem."""

    def __init__(self, cause: str, alternative: str) -> None:
        super().__init__("", f"{cause}; {alternative} can take this problem")
        self.cause = cause
