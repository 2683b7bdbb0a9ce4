"""Reads a file that may be gzipped."""

import gzip
import io
import json
import zlib

from nnverify.ir.errors import InputError

MAX_BYTES = 2**31  # protobuf's own limit


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(path, f"the gzip data is truncated or damaged ({error})") from None
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})") from None
    if len(content) > MAX_BYTES:
        raise InputError(path, "is larger than the limit of 2 GiB")
    if not content:
        raise InputError(path, "is empty")
    return content


def read_text(path: str) -> str:
    content = read_file(path)
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace").read()
