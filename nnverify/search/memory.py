"""How much memory the open subproblems may take."""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

ROOM = 2**26
"""Bytes, if the limit allows. Worst-first order gains nothing from more."""

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SHARE = 0.25  # of what is free: the rest is for the depth-first stack and the batches in work


def frontier_room(gigabytes: float | None) -> float:
    return min(ROOM, _SHARE * free_bytes(gigabytes))


def free_bytes(gigabytes: float | None) -> float:
    """Under the limit, which is by default what the machine or its container allows."""
    used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (allowed_bytes() if gigabytes is None else gigabytes * 2**30) - used


def allowed_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
