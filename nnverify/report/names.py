"""File names for what is written about an instance."""

import re
from collections import Counter

_LONGEST_PART = 70  # bytes: three parts and a suffix must fit the usual limit of 255


class FileNames:
    """Each name is new, also on a file system that ignores case."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def for_pair(self, model: str, prop: str) -> str:
        name = joined_stems(model, prop)
        self._uses[key := name.casefold()] += 1
        return name if self._uses[key] == 1 else f"{name}+{self._uses[key]}"


def joined_stems(*paths: str) -> str:
    return "__".join(map(_stem, paths))


def _stem(path: str) -> str:
    stem = re.sub(r"(\.onnx|\.vnnlib)?(\.gz)?$", "", re.split(r"[/\\]", path)[-1], flags=re.IGNORECASE)
    return re.sub(r"^[.-]|[^\w.-]", "_", stem).encode()[:_LONGEST_PART].decode(errors="ignore")
