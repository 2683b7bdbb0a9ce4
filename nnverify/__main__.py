"""The entry point."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache

from nnverify.cli.streams import guard_streams
from nnverify.jobs.supervisor import Worker

_ERROR = 2  # never Python's or Click's 1, which means sat
_WITH_ONE_WORKER = {"run", "verify", "radius", "inspect", "bounds", "export"}
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class _Interrupted(BaseException):
    pass


def _interrupt(number: int, _: object) -> None:
    for each in _SIGNALS:  # a second one must not cut the cleaning up short
        signal.signal(each, signal.SIG_IGN)
    raise _Interrupted(number)


def _run() -> int:
    started = time.monotonic() - time.process_time()  # so far the process has only computed
    with ExitStack() as cleanup:
        start_worker = cache(lambda: cleanup.enter_context(Worker()))
        if _WITH_ONE_WORKER.intersection(sys.argv[1:2]):
            start_worker()  # it loads its libraries on one core while this process loads Click on another
        import click

        from nnverify.cli.commands import cli
        from nnverify.cli.launch import Launch

        try:
            return cli(prog_name="nnverify", obj=Launch(started, start_worker), standalone_mode=False)
        except click.ClickException as error:
            error.show()
            return _ERROR


def main() -> None:
    guard_streams()
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        status, complaint = _run(), ""
        sys.stdout.flush()
    except _Interrupted as interruption:
        status, complaint = 128 + interruption.args[0], "interrupted\n"
    except MemoryError:
        status, complaint = _ERROR, "error: out of memory\n"
    except Exception as error:
        status, complaint = _ERROR, f"error: {error}\n"
    with suppress(OSError):  # past the buffer, which would repeat a line that a signal has interrupted
        os.write(sys.stderr.fileno(), complaint.encode(errors="backslashreplace"))
    os._exit(status)  # tearing the interpreter down would take longer than many proofs


if __name__ == "__main__":
    main()
