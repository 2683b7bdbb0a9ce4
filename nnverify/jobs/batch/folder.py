"""A batch's output folder. Whenever the batch is killed, what is in it is true and can be resumed from."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from nnverify import __version__
from nnverify.ir.errors import InputError
from nnverify.ir.result import Verdict
from nnverify.jobs.batch.instances import Instance
from nnverify.jobs.pool.task import Answer, Task
from nnverify.report.certificates import certificate_in, clear_certificate, write_certificate
from nnverify.report.result_file import result_text
from nnverify.report.results_csv import Outcome, csv_row
from nnverify.storage import append_whole, write_atomically

JOURNAL_FORMAT = 1
TABLE, JOURNAL, RESULTS, EARLIER = "results.csv", "journal.jsonl", "results", "earlier"

_Record = dict[str, Any]


class Folder:
    """A context manager, which holds the folder against other batches."""

    def __init__(self, path: str, instances: list[Instance], category: str, certificates: str | None = None) -> None:
        self._certificates = certificates
        self._path, self._instances, self._category = Path(path), instances, category
        self._open = ExitStack()
        self.outcomes: dict[int, Outcome] = {}
        """By the instance's position in the list."""

    def __enter__(self) -> "Folder":
        (self._path / RESULTS).mkdir(parents=True, exist_ok=True)
        handle = os.open(self._path, os.O_RDONLY)
        self._open.callback(os.close, handle)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._open.close()
            raise InputError(str(self._path), "another batch is writing to this folder") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def begin(self, resume: bool) -> Path | None:
        """Without `resume`, an earlier batch's files move aside. Returns where to, if there were any."""
        is_resumed = resume and (self._path / JOURNAL).exists()
        moved_to = None if is_resumed else self._move_aside()
        if is_resumed:
            self._keep_what_still_holds()
        for number, instance in enumerate(self._instances):
            if number not in self.outcomes and (certificate := self._certificate_path(instance)):
                clear_certificate(certificate)
        self.write_table()
        self._journal = self._open.enter_context((self._path / JOURNAL).open("ab", buffering=0))
        self._table = self._open.enter_context((self._path / TABLE).open("ab", buffering=0))
        append_whole(self._journal, b"\n" * is_resumed)  # ends a line that a kill has cut short
        return moved_to

    def save(self, number: int, task: Task | None, answer: Answer) -> None:
        """The journal comes second, so that it never vouches for a result file that is not there."""
        instance, result = self._instances[number], answer.result
        content = result_text(result).encode()
        if certificate := self._certificate_path(instance):
            write_certificate(certificate, result)
        write_atomically(str(self._result_path(instance.name)), content)
        record = {
            "format": JOURNAL_FORMAT,
            "nnverify": __version__,
            "file": instance.name,
            "file_sha256": hashlib.sha256(content).hexdigest(),
            "certificate_sha256": hashlib.sha256(result.certificate).hexdigest() if result.certificate else None,
            "model": instance.model,
            "property": instance.property,
            "inputs": _inputs(task) if task else None,
            "verdict": result.verdict,
            "reason": result.reason,
            "warnings": result.warnings,
            "arithmetic": result.arithmetic,
            "engine": result.engine,
            "trusts": result.trusts,
            "seconds": round(answer.seconds, 6),
            "prepare_seconds": round(answer.prepare_seconds, 6),
            "statistics": result.statistics._asdict(),
        }
        append_whole(self._journal, json.dumps(record).encode() + b"\n")
        self.outcomes[number] = _outcome(instance, record)
        append_whole(self._table, csv_row(self._category, self.outcomes[number]))

    def write_table(self) -> None:
        """In the order of the list, where `save` adds rows in the order that they finish."""
        rows = (csv_row(self._category, self.outcomes[number]) for number in sorted(self.outcomes))
        write_atomically(str(self._path / TABLE), b"".join(rows))

    def _result_path(self, name: str) -> Path:
        return self._path / RESULTS / os.path.basename(name)

    def _certificate_path(self, instance: Instance) -> str | None:
        name = self._result_path(instance.name).stem
        return None if self._certificates is None else certificate_in(self._certificates, name)

    def _records(self) -> Iterator[_Record]:
        """A damaged line is skipped, which only means that its instance is done again."""
        with suppress(FileNotFoundError), open(self._path / JOURNAL, "rb") as journal:
            for line in journal:
                with suppress(ValueError):
                    if isinstance(record := json.loads(line), dict) and isinstance(record.get("file"), str):
                        yield record

    def _keep_what_still_holds(self) -> None:
        numbers = {instance.name: number for number, instance in enumerate(self._instances)}
        for record in self._records():
            if record.get("format") != JOURNAL_FORMAT:
                raise InputError(str(self._path / JOURNAL), "is in a later format; upgrade nnverify to resume it")
            if (number := numbers.get(record["file"])) is not None:
                with suppress(InputError, OSError, KeyError, ValueError):
                    if self._still_holds(self._instances[number], record):
                        self.outcomes[number] = _outcome(self._instances[number], record)
        for number, instance in enumerate(self._instances):
            if number not in self.outcomes:
                self._result_path(instance.name).unlink(missing_ok=True)

    def _still_holds(self, instance: Instance, record: _Record) -> bool:
        certificate = self._certificate_path(instance) if record["verdict"] == Verdict.UNSAT else None
        return (
            not isinstance(instance.request, str)
            and record["verdict"] != Verdict.ERROR
            and record["nnverify"] == __version__
            and record["inputs"] == _inputs(instance.request.task())
            and record["file_sha256"] == _digest(self._result_path(instance.name))
            and (not certificate or record["certificate_sha256"] == _digest(Path(certificate)))
        )

    def _move_aside(self) -> Path | None:
        """Only files that a batch wrote or this one would overwrite: the folder may hold others."""
        names = {record["file"] for record in self._records()} | {instance.name for instance in self._instances}
        present = [f"{RESULTS}/{name}" for name in os.listdir(self._path / RESULTS) if name in names]
        present += [name for name in (TABLE, JOURNAL) if (self._path / name).exists()]
        if not present:
            return None
        target = next(path for n in count(1) if not (path := self._path / EARLIER / str(n)).exists())
        (target / RESULTS).mkdir(parents=True)
        for name in present:
            (self._path / name).rename(target / name)
        return target


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _inputs(task: Task) -> _Record:
    """All that an answer depends on. It holds no path, so that the files may move."""
    *models, prop = (list(each.hashes().values()) for each in task.inputs())
    return {
        "model_sha256": [digest for model in models for digest in model],
        "property_sha256": prop,
        "options": asdict(task.options),
    }


def _outcome(instance: Instance, record: _Record) -> Outcome:
    verdict = Verdict(record["verdict"])
    remarks = (record["reason"],) if verdict == Verdict.ERROR else tuple(record["warnings"])
    times = float(record["seconds"]), float(record["prepare_seconds"])
    return Outcome(
        instance.model, instance.property, verdict, *times, remarks, record["trusts"], record.get("arithmetic")
    )
