"""Calls a Python function as cached machine code.

Importing numba and loading from its cache takes 0.35 s, twice a whole easy run. So numba runs once, in a
process of its own (`compiler`), and leaves an object file. Loading that needs only llvmlite.
"""

import ctypes
import hashlib
import os
import struct
import subprocess
import sys
import threading
from array import array
from collections.abc import Callable
from functools import cache
from subprocess import PIPE
from types import ModuleType
from typing import Any

import numpy as np

from nnverify import __version__
from nnverify.native.marks import MARKED
from nnverify.storage import cache_path

ENTRY = "nnverify_kernel"
_FIRST_RUN = "this first run is slower: it compiles a kernel (`nnverify warmup` does so ahead of time)"
_NO_CACHE = "every run compiles its kernels, since there is no writable cache (set NNVERIFY_CACHE to one)"


class Kernel:
    """A `compiled` function whose annotated parameters are ints, floats, arrays and NamedTuples of those.

    Until its machine code is there, the interpreter runs the same function: slowly, with the same results.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._entry: Callable[[bytes], None] | None = None
        self._failure = ""
        self._lock = threading.Lock()
        self._compilation: threading.Thread | None = None
        self.cache: str | None = None

    @property
    def is_native(self) -> bool:
        return self._entry is not None

    def prepare(self, tell: Callable[[str], None] | None = None) -> None:
        """Load the machine code from the cache, or else start compiling it in the background, and say so."""
        with self._lock:
            if self._entry or self._compilation:
                return
            self.cache = cache_path(f"{self._function.__name__}-{_fingerprint(self._function)}.o")
            if code := read_cached(self.cache):
                self._link(code)
                return
            # The compiler outlives a worker that is killed at its time limit, so its work reaches the cache.
            target = [self._function.__module__, self._function.__name__, self.cache or "", str(os.getpid())]
            command = [sys.executable, "-P", "-m", "nnverify.native.compiler", *target]
            compiler = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=PIPE, stderr=PIPE)
            self._compilation = threading.Thread(target=self._collect, args=(compiler,), daemon=True)
            self._compilation.start()
        if tell:
            tell(_FIRST_RUN if self.cache else _NO_CACHE)

    def wait(self) -> None:
        """Return once the machine code is loaded."""
        self.prepare()
        if self._compilation:
            self._compilation.join()
        self._check()

    def __call__(self, *arguments: Any) -> None:
        """Compiled code releases the GIL."""
        self.bind(*arguments)()

    def bind(self, *arguments: Any) -> Callable[[], None]:
        """For many calls on the same arrays."""
        packed = array("q", _words(self._function, arguments)).tobytes()

        def call() -> None:
            self._check()
            if self._entry:
                self._entry(packed)
            else:
                with np.errstate(all="ignore"):
                    self._function(*arguments)

        return call

    def _check(self) -> None:
        if self._failure:
            raise RuntimeError(f"could not compile {self._function.__name__}: {self._failure}")

    def _collect(self, compiler: subprocess.Popen[bytes]) -> None:
        code, complaints = compiler.communicate()
        if compiler.returncode == 0:
            self._link(code)
        else:
            last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
            self._failure = last_line or f"the compiler ended with status {compiler.returncode}"

    def _link(self, code: bytes) -> None:
        from llvmlite import binding as llvm

        self._linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
        self._linker.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        self._entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._linker.get_function_address(ENTRY))


def host_machine() -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvm.Target.from_default_triple().create_target_machine(cpu, features, opt=3, jit=True)


@cache
def parameter_types(function: Callable[..., Any]) -> list[Any]:
    """Of a function, or the field types of a NamedTuple."""
    return [kind for name, kind in function.__annotations__.items() if name != "return"]


def sealed(code: bytes) -> bytes:
    """The content of a cache entry: a checksum comes first, since damaged code must never run."""
    return hashlib.sha256(code).digest() + code


def read_cached(path: str | None) -> bytes | None:
    try:
        with open(path or "", "rb") as file:
            content = file.read()
    except OSError:
        return None
    code = content[hashlib.sha256().digest_size :]
    return code if content == sealed(code) else None


def _words(owner: Callable[..., Any], values: tuple[Any, ...]) -> list[int]:
    """The values as numba lays out a tuple in memory. Every field takes eight bytes."""
    words: list[int] = []
    for kind, value in zip(parameter_types(owner), values, strict=True):
        if kind is int:
            words.append(value)
        elif kind is float:
            words += struct.unpack("q", struct.pack("d", value))
        elif isinstance(value, tuple):
            words += _words(kind, value)
        else:
            (layout,) = kind.__metadata__
            if value.dtype != layout.dtype or value.ndim != layout.rank or not value.flags.c_contiguous:
                raise TypeError(f"a kernel needs a contiguous {layout}, not {value.dtype} {value.shape}")
            # The first two are for reference counts, of which there are none: the caller keeps the array alive.
            words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
    return words


def _fingerprint(function: Callable[..., Any]) -> str:
    """Changes with the processor, and with any source or constant that the function may depend on."""
    from llvmlite import __version__ as llvmlite_version
    from llvmlite import binding as llvm

    host = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    digest = hashlib.sha256(repr((__version__, llvmlite_version, host)).encode())
    modules: list[ModuleType] = [sys.modules[function.__module__], sys.modules[__name__]]
    for module in modules:
        with open(module.__file__ or "", "rb") as source:
            digest.update(source.read())
        for name, value in vars(module).items():
            if isinstance(value, int | float):
                digest.update(f"{name}={value!r}".encode())
            elif isinstance(value, type | ModuleType) or (callable(value) and value in MARKED):
                home = value if isinstance(value, ModuleType) else sys.modules[value.__module__]
                if home not in modules and home.__name__.startswith("nnverify."):
                    modules.append(home)
    return digest.hexdigest()[:24]
