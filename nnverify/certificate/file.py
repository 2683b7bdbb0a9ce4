"""The certificate file: a line that names the format, a line of JSON, and the steps' tables in one zlib stream."""

import json
import zlib
from typing import NamedTuple

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.result import CERTIFICATE_SIGNATURE
from nnverify.ir.steps import CHILDREN, MAX_BYTES, Steps

VERSION = 1

_TYPES = Steps._make(map(np.dtype, ["u1", "<u4", "<f8", "<u4", "<u4", "<u4", "<u4", "<u4", "<f8"]))


class Certificate(NamedTuple):
    arithmetic: str
    digests: dict[str, str]
    steps: Steps


def encode(certificate: Certificate) -> bytes:
    """A table is stored as the first byte of every entry, then the second, and so on, which compresses well."""
    arithmetic, digests, steps = certificate
    header = {"version": VERSION, "arithmetic": arithmetic, "sha256": digests, "lengths": list(map(len, steps))}
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    tables = (
        np.ascontiguousarray(table, kind).view("u1").reshape(-1, kind.itemsize)
        for table, kind in zip(steps, _TYPES, strict=True)
    )
    packed = [packer.compress(plane.tobytes()) for table in tables for plane in table.T]
    return b"".join([CERTIFICATE_SIGNATURE, json.dumps(header).encode(), b"\n", *packed, packer.flush()])


def decode(path: str, content: bytes) -> Certificate:
    line, _, packed = content[len(CERTIFICATE_SIGNATURE) :].partition(b"\n")
    try:
        header = json.loads(line[:4096])
        if header["version"] != VERSION:
            raise InputError(path, f"is a certificate of version {header['version']}, which needs a later nnverify")
        sizes = [int(length) * kind.itemsize for length, kind in zip(header["lengths"], _TYPES, strict=True)]
        if min(sizes) < 0 or sum(sizes) > MAX_BYTES:
            raise InputError(path, f"its tables are outside the limit of {MAX_BYTES >> 30} GiB")
        unpacker = zlib.decompressobj()
        data = np.frombuffer(unpacker.decompress(packed, sum(sizes) + 1), "u1")
        if len(data) != sum(sizes) or not unpacker.eof or header["arithmetic"] not in ("real", "float32"):
            raise ValueError("its tables are not as its header says")
        parts = zip(np.split(data, np.cumsum(sizes[:-1])), _TYPES, strict=True)
        tables = (part.reshape(kind.itemsize, -1).T.copy().view(kind).ravel() for part, kind in parts)
        steps = Steps._make(table if table.dtype.kind == "f" else table.astype(np.int64) for table in tables)
        _require_consistent(steps)
        return Certificate(header["arithmetic"], dict(header["sha256"]), steps)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, zlib.error) as error:
        raise InputError(path, f"is a damaged certificate ({error})") from None


def _require_consistent(steps: Steps) -> None:
    lengths = [len(steps.kinds)] * 4 + [steps.row_counts.sum()] * 3 + [len(steps.indices), steps.lengths.sum()]
    if lengths != list(map(len, steps)) or np.any(steps.supports + steps.lengths > len(steps.indices)):
        raise ValueError("its tables do not fit together")
    if (
        np.any(steps.kinds >= len(CHILDREN))
        or not np.isfinite(steps.points).all()
        or not np.isfinite(steps.values).all()
    ):
        raise ValueError("it holds an unknown step, or a number that is not finite")
