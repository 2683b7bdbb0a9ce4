"""`python -m nnverify.jobs.worker`: answers requests on the socket that is its stdout. See `supervisor`."""

import gc
import importlib
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any

from nnverify.ir.errors import InputError
from nnverify.ir.result import Event, Result, Verdict

_RECURSION_LIMIT = 30_000  # formulas are walked recursively, and their depth has its own limit


def serve() -> None:
    channel = os.dup(1)
    os.dup2(2, 1)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
    lock = threading.Lock()
    with open(channel, "wb", closefd=False) as replies:

        def send(message: Event | Result) -> None:
            with lock:
                pickle.dump(message, replies)
                replies.flush()

        while True:
            send(_answer(requests.get, send))


def _listen(channel: int, requests: SimpleQueue[Any]) -> None:
    """A worker whose supervisor is gone ends at once, whatever it is doing."""
    try:
        with open(channel, "rb", closefd=False) as source:
            while True:
                requests.put(pickle.load(source))
    finally:
        os._exit(0)


@cache
def _import_libraries() -> None:
    """Only once: what is frozen is never collected, and that would include each earlier request's garbage."""
    gc.disable()
    importlib.import_module("nnverify.jobs.decide")
    gc.freeze()
    gc.enable()


def _answer(next_request: Callable[[], Any], tell: Callable[[Event], None]) -> Result:
    try:
        _import_libraries()  # before the request is read, while the supervisor is still parsing its arguments
        import numpy as np

        with np.errstate(all="ignore"):  # NaN and infinity are handled where they matter
            job, *arguments = next_request()
            return getattr(importlib.import_module(f"nnverify.jobs.{job}"), job)(*arguments, tell)
    except InputError as error:
        return Result(Verdict.ERROR, str(error))
    except MemoryError:
        return Result(Verdict.ERROR, "out of memory", is_fault=True)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
        reason = f"internal error, please report it: {type(error).__name__} in {place}: {error}"
        return Result(Verdict.ERROR, reason, is_fault=True)


if __name__ == "__main__":
    serve()
