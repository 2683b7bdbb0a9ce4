"""Calls functions on a Dask cluster's threads, which it numbers as seats."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker

from nnverify import __version__
from nnverify.ir.errors import InputError

_CLOSE_SECONDS = 2
_RECOUNT_SECONDS = 1.0
# Dask's own configuration overrides these. Large graphs are what `Cluster.share` sends on purpose.
_DEFAULTS = {
    "distributed": {"comm": {"timeouts": {"connect": "10s"}}, "admin": {"large-graph-warning-threshold": "4GB"}}
}

T = TypeVar("T")


class ClusterError(Exception):
    """No task's fault: the cluster as a whole cannot be used."""


class WorkersDiedError(Exception):
    """Dask has given a task up, after several workers died while they held it."""


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        dask.config.update_defaults(_DEFAULTS)
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what matters arrives as an exception
        try:
            if not address.strip():  # Dask would start a cluster of its own
                raise ValueError("the address is empty")
            self._client = Client(address, set_as_default=False, name="nnverify")
        except Exception as error:  # its transports share no narrower base
            raise InputError(address, f"no Dask scheduler can be reached there ({error})") from None
        self._hosts: list[str] = []
        self._next_count = 0.0
        self._lock = threading.Lock()

    def seats(self) -> int:
        return len(self._seat_hosts())

    def share(self, value: object) -> Any:
        """Stands for the value among a call's arguments. A worker fetches it once, and keeps it while this is kept.

        It is a task's result and not scattered data, so that the scheduler can restore it when its workers are lost.
        """
        return self._client.submit(_Parcel(value).open, pure=False)

    def call(self, seat: int, function: Callable[..., T], *arguments: Any) -> T:
        """If the seat's worker is lost, Dask runs the whole call again on another."""
        hosts = self._seat_hosts()
        place = {"workers": [hosts[seat % len(hosts)]], "allow_other_workers": True} if hosts else {}
        try:
            return self._client.submit(_run, __version__, function, *arguments, pure=False, **place).result()
        except KilledWorker as error:
            raise WorkersDiedError(f"{error.allowed_failures + 1} Dask workers died while running it") from None
        except (Exception, CancelledError) as error:
            raise self._failure(error) from None

    def close(self) -> None:
        self._client.close(timeout=_CLOSE_SECONDS)

    def _seat_hosts(self) -> list[str]:
        """Each worker's first thread, then each one's second, and so on."""
        with self._lock:
            if time.monotonic() >= self._next_count:
                try:
                    threads = self._client.nthreads()
                except Exception as error:
                    raise self._failure(error) from None
                seats = sorted((rank, host) for host, count in threads.items() for rank in range(count))
                self._hosts, self._next_count = [host for _, host in seats], time.monotonic() + _RECOUNT_SECONDS
            return self._hosts

    def _failure(self, error: BaseException) -> ClusterError:
        if self._client.status != "running" or isinstance(error, CancelledError | ConnectionError):
            return ClusterError(f"{self.address}: the connection to the scheduler was lost")
        cause = " ".join(str(error).split())[:300]
        hint = f"its scheduler and all its workers need nnverify {__version__}"
        return ClusterError(f"{self.address}: the cluster failed ({type(error).__name__}: {cause}); {hint}")


class _Parcel:
    """Dask would search a bare tuple for tasks, element by element."""

    def __init__(self, value: object) -> None:
        self._value = value

    def open(self) -> object:
        return self._value


def _run(version: str, function: Callable[..., T], *arguments: Any) -> T:
    if version != __version__:
        raise RuntimeError(f"a worker has nnverify {__version__}")
    return function(*arguments)
