"""Errors that are the input's fault."""


class InputError(Exception):
    """A file cannot be used. The message names the file, the place in it and the cause."""

    def __init__(self, path: str, cause: str = "", place: str = "") -> None:
        super().__init__(": ".join(part for part in (path, place, cause) if part))
        self.cause = cause


class UnsuitedError(InputError):
    """The chosen method cannot take this problem."""

    def __init__(self, cause: str, alternative: str) -> None:
        super().__init__("", f"{cause}; {alternative} can take this problem")
        self.cause = cause
