"""What an input's files held at one moment, so that an answer can be tied to their content."""

import hashlib
import os
import stat
from functools import lru_cache
from typing import NamedTuple

from nnverify.frontend.files import read_file
from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_BYTES, over_size

Stamp = tuple[int, ...]


class File(NamedTuple):
    path: str
    sha256: str
    stamp: Stamp  # changes whenever the content does, and costs no reading


class Snapshot(NamedTuple):
    files: tuple[File, ...]  # the input itself, then a model's external data

    @property
    def path(self) -> str:
        return self.files[0].path

    def hashes(self) -> dict[str, str]:
        return {file.path: file.sha256 for file in self.files}

    def is_current(self) -> bool:
        try:
            return all(_stamp(file.path) == file.stamp for file in self.files)
        except OSError:
            return False


def take_snapshot(path: str, is_model: bool) -> Snapshot:
    try:
        if not _remembered(path, is_model).is_current():
            _remembered.cache_clear()
        return _remembered(path, is_model)
    except OSError as error:
        raise InputError(error.filename or path, f"cannot be read ({error.strerror})") from None


@lru_cache(maxsize=512)
def _remembered(path: str, is_model: bool) -> Snapshot:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # a pipe would block here, outside any time limit
        raise InputError(path, "is not a regular file")
    if status.st_size > MAX_BYTES:
        raise InputError(path, over_size(MAX_BYTES))
    return Snapshot((_hashed(path), *map(_hashed, _external_data(path) if is_model else [])))


def _stamp(path: str) -> Stamp:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hashed(path: str) -> File:
    stamp = _stamp(path)
    with open(path, "rb") as file:
        return File(path, hashlib.file_digest(file, "sha256").hexdigest(), stamp)


def _external_data(path: str) -> list[str]:
    content = read_file(path)
    if b"location" not in content:  # the key that names such a file; most models are spared the import
        return []
    import onnx
    from google.protobuf.message import DecodeError

    from nnverify.frontend.external_data import external_files

    try:
        return external_files(path, onnx.load_model_from_string(content))
    except DecodeError:  # its reader will say so
        return []
