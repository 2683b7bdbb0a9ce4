"""Tries seed after seed in a process that may die, and shrinks and keeps what fails."""

import faulthandler
import gc
import json
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from fuzzing.dice import Dice, Tape, shrink
from fuzzing.finding import Fault, Finding

Examine = Callable[[Dice, Path], Finding]
_HANG = 20  # seconds of CPU time, for one seed


def findings(examine: Examine, sources: Sequence[int | Tape]) -> Iterator[tuple[Finding, Tape]]:
    """One for each seed or tape. A crash or a hang in native code is a finding too, though without a tape."""
    while sources:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder, receiver:
            child = multiprocessing.get_context("fork").Process(target=_serve, args=(examine, sources, folder, sender))
            child.start()
            sender.close()
            try:
                while sources:
                    sources = sources[1:]
                    yield receiver.recv()
            except EOFError:
                child.join()
                kind = "overrun" if child.exitcode == -signal.SIGPROF else f"crash: status {child.exitcode}"
                files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
                yield Finding(fault=Fault(kind, "the process ended; see stacks.txt", files)), ()
            finally:
                child.kill()
                child.join()


def _serve(examine: Examine, sources: Sequence[int | Tape], folder: str, sender: Connection) -> None:
    gc.freeze()
    np.seterr(all="ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # HiGHS talks
    faulthandler.enable(stacks := open(Path(folder, "stacks.txt"), "w"))  # noqa: SIM115
    faulthandler.register(signal.SIGPROF, stacks, chain=True)
    for source in sources:
        signal.setitimer(signal.ITIMER_PROF, _HANG)
        dice = Dice(source)
        sender.send((examine(dice, Path(folder)), dice.tape))


def shrunk(examine: Examine, fault: Fault, tape: Tape, tries: int) -> Fault:
    def still_fails(simpler: Tape) -> bool:
        nonlocal fault
        ((finding, _),) = findings(examine, [simpler])
        if is_same := bool(finding.fault and finding.fault.kind == fault.kind):
            fault = finding.fault
        return is_same

    shrink(tape, still_fails, tries)
    return fault


def keep(fault: Fault, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    record = json.dumps({"kind": fault.kind, "recipe": fault.recipe}, indent=2) + "\n"
    for name, content in (fault.files | {"fault.json": record.encode()}).items():
        (folder / name).write_bytes(content)
