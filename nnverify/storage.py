"""Where nnverify keeps what it has compiled, and how it writes a file."""

import io
import os


def cache_path(name: str) -> str | None:
    """The path of an entry in the user's cache, or None where there can be no cache."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("NNVERIFY_CACHE") or os.path.join(caches, "nnverify")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError:
        return None
    path = os.path.join(folder, name)
    return path if os.path.exists(path) or os.access(folder, os.W_OK) else None


def write_atomically(path: str, content: bytes) -> None:
    """Readers see the whole of the new content or none of it."""
    draft = os.path.join(os.path.dirname(path), f".nnverify-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(content)
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # the draft's name would tell a user nothing
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def append_whole(file: io.FileIO, content: bytes) -> None:
    """All of it or, if the disk fills up on the way, none."""
    end = file.seek(0, os.SEEK_END)
    try:
        while content:
            content = content[file.write(content) :]
    except OSError as error:
        file.truncate(end)
        raise OSError(error.errno, error.strerror, file.name) from None
