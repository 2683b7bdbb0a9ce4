"""What one seed has shown."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Fault:
    kind: str  # a shrunk fault is of the same kind
    detail: str
    files: dict[str, bytes] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    """How to try the files again."""


@dataclass
class Finding:
    counts: Counter[str] = field(default_factory=Counter)
    fault: Fault | None = None
