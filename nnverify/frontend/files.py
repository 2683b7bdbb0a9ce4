"""Reads a file that may be gzipped, and refuses one that is over its limit without holding it in memory."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterator

from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_BYTES, MAX_TEXT_BYTES, over_size

_CHUNK = 2**20
_USUAL_RATIO = 50  # a file that unpacks to more times its size is measured first, and kept only then


def read_file(path: str, limit: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > limit:
                raise InputError(path, over_size(limit))
            content = file.read() if size else b"".join(_chunks(path, file, limit))  # a pipe tells no size
        if content.startswith(b"\x1f\x8b"):
            content = _unpacked(path, content, limit)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(path, f"the gzip data is truncated or damaged ({error})") from None
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})") from None
    except MemoryError:
        raise InputError(path, "cannot be read (out of memory)") from None
    if not content:
        raise InputError(path, "is empty")
    return content


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    return as_text(read_file(path, limit))


def as_text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace").read()


def _unpacked(path: str, packed: bytes, limit: int) -> bytes:
    kept, size, usual = [], 0, max(_USUAL_RATIO * len(packed), _CHUNK)
    for chunk in _chunks(path, gzip.GzipFile(fileobj=io.BytesIO(packed)), limit, " once decompressed"):
        if (size := size + len(chunk)) <= usual:
            kept.append(chunk)
    return b"".join(kept) if size <= usual else gzip.GzipFile(fileobj=io.BytesIO(packed)).read(size)


def _chunks(path: str, stream: io.BufferedIOBase, limit: int, when: str = "") -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK):
        if (size := size + len(chunk)) > limit:
            raise InputError(path, over_size(limit) + when)
        yield chunk
