"""Where nnverify keeps what it has compiled, and how it writes a file."""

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
    finally:
        if os.path.exists(draft):
            os.unlink(draft)
