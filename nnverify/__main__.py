"""The entry point."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache

from nnverify.jobs.supervisor import Worker

_ERROR = 2  # never Python's or Click's 1, which means sat


class _Interrupted(BaseException):
    pass


def _interrupt(number: int, _: object) -> None:
    raise _Interrupted(number)


def _run() -> int:
    started = time.monotonic() - time.process_time()  # so far the process has only computed
    with ExitStack() as cleanup:
        start_worker = cache(lambda: cleanup.enter_context(Worker()))
        if sys.argv[1:2] in (["run"], ["verify"]):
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
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # closed by the caller
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        status, complaint = _run(), ""
    except _Interrupted as interruption:
        status, complaint = 128 + interruption.args[0], "interrupted\n"
    except Exception as error:
        status, complaint = _ERROR, f"error: {error}\n"
    with suppress(OSError):
        sys.stderr.write(complaint)
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(status)  # tearing the interpreter down would take longer than many proofs


if __name__ == "__main__":
    main()
