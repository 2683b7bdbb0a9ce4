"""NumPy's .npy and .npz files."""

import io
import zipfile
import zlib
from typing import Any

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_BYTES, over_size

Array = np.ndarray[Any, Any]

# In order of preference, so that of a whole data set the test part is taken.
_TEST_SAMPLES = ("x_test", "test_x", "test_images")
_SAMPLES = (*_TEST_SAMPLES, "x", "samples", "sample", "inputs", "images", "image", "data", "features")
_LABELS = ("y_test", "test_y", "test_labels", "y", "labels", "label", "targets", "target")


def is_numpy(content: bytes) -> bool:
    return content.startswith((b"\x93NUMPY", b"PK\x03\x04"))


def read_arrays(path: str, content: bytes) -> tuple[Array, Array | None]:
    """The samples, and their labels if the file has them."""
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return numeric(loaded, path), None
        if sum(member.file_size for member in loaded.zip.infolist()) > MAX_BYTES:
            raise InputError(path, f"{over_size(MAX_BYTES)} once decompressed")
        samples, labels = _names(path, loaded)
        return numeric(loaded[samples], path), None if labels is None else numeric(loaded[labels], path)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never loaded" if "pickle" in str(error) else error
        raise InputError(path, f"cannot be read as NumPy arrays ({cause})") from None
    except MemoryError:
        raise InputError(path, "its arrays do not fit in memory") from None


def numeric(values: Any, source: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(source, "its rows differ in length") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            source, f"it holds {f'values of type {array.dtype}' if array.size else 'nothing'}, not numbers"
        )
    return array


def _names(path: str, archive: Any) -> tuple[str, str | None]:
    names = {name.lower(): name for name in archive.files}
    samples, labels = (next((names[name] for name in known if name in names), None) for known in (_SAMPLES, _LABELS))
    if samples is None and len(names) == 1:
        return archive.files[0], None
    if samples is None and len(names) == 2:  # as np.savez(file, samples, labels) leaves them
        labels, samples = sorted(archive.files, key=lambda name: (name != labels, np.size(archive[name])))
    if samples is None:
        raise InputError(path, f"of its arrays ({', '.join(archive.files)}), name the samples x and the labels y")
    return samples, labels
