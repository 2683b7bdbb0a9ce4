"""A verification that a gate has yet to run."""

from collections.abc import Mapping
from typing import NamedTuple

from nnverify.jobs.pool.task import Request


class Pending(NamedTuple):
    check: str
    request: Request
    sources: Mapping[str, str] = {}  # the hashes of the files that its property was made from, if the check states it
