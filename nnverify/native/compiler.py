"""`python -m nnverify.native.compiler MODULE FUNCTION CACHE PARENT`: a kernel's code, to CACHE and stdout."""

import fcntl
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nnverify.native.kernel import ENTRY, host_machine, parameter_types, read_cached, sealed
from nnverify.native.marks import APART, MARKED
from nnverify.storage import write_atomically

# No reference counting, and IEEE results in place of exceptions: the code then needs no Python to run.
_FREESTANDING = {"_nrt": False, "error_model": "numpy"}
_TRAP = "declare void @llvm.trap() define void @NAME() { call void @llvm.trap() unreachable }"


def compile_kernel(function: Callable[..., None]) -> bytes:
    # The user's numba settings are for their own code. LLVM optimises once, below, not function by function.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.environ["NUMBA_OPT"] = "0"
    import numba
    from numba.core.codegen import JITCPUCodegen
    from numba.extending import overload, register_jitable

    from nnverify.native import either, lanes_llvm

    def numba_type(kind: Any) -> Any:
        if kind in (int, float):
            return numba.typeof(kind())
        if hasattr(kind, "_fields"):
            return numba.types.BaseTuple.from_types(list(map(numba_type, parameter_types(kind))), kind)
        (layout,) = kind.__metadata__
        return numba.types.Array(numba.from_dtype(np.dtype(layout.dtype)), layout.rank, "C")

    # Nothing runs in this process, so numba's own engine gets no code: that spares a third of the time.
    if hasattr(JITCPUCodegen, "set_env"):
        JITCPUCodegen._add_module = JITCPUCodegen.set_env = lambda *arguments: None
    lanes_llvm.register()
    for general, on_numbers in either.ON_NUMBERS.items():
        overload(general, jit_options=_FREESTANDING, strict=False)(lambda *kinds, chosen=on_numbers: chosen)
    for marked in MARKED:
        register_jitable(**_FREESTANDING)(marked)
    arguments = numba.types.Tuple(list(map(numba_type, parameter_types(function))))
    signature = numba.void(numba.types.CPointer(arguments))
    entry = numba.cfunc(signature, **_FREESTANDING)(lambda packed: function(*packed[0]))
    return _object_code(entry.inspect_llvm(), entry.native_name)


def _object_code(assembly: str, entry: str) -> bytes:
    from llvmlite import binding as llvm

    module, machine = llvm.parse_assembly(assembly), host_machine()
    # numba's helpers serve to report an exception. They will not be loaded, so raising one ends the process.
    for name in [f.name for f in module.functions if f.is_declaration and f.name.startswith("numba_")]:
        module.link_in(llvm.parse_assembly(_TRAP.replace("NAME", name)))
    for function in module.functions:
        if function.name == entry:
            function.name = ENTRY
        elif not function.is_declaration:
            function.linkage = "internal"
            if any(f"{len(marked.__name__)}{marked.__name__}B" in function.name for marked in APART):  # as mangled
                function.add_function_attribute("noinline")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _end_with(parent: int) -> None:
    """With no cache to fill, the code is of use to nobody else."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def main(module: str, name: str, cache: str, parent: str) -> None:
    if cache:  # of many first runs at once, one compiles and the rest read its result
        with suppress(OSError):
            fcntl.flock(os.open(f"{cache}.lock", os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    else:
        threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    code = read_cached(cache)
    if code is None:
        code = compile_kernel(getattr(importlib.import_module(module), name))
        if cache:
            with suppress(OSError):  # a full disk only costs the next run its time
                write_atomically(cache, sealed(code))
    sys.stdout.buffer.write(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
