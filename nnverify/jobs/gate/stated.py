"""Prepares the properties that a check states itself. Each is written as `nnverify spec` would, and so can be rerun."""

import os

from nnverify.ir.errors import InputError
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.certify import certify
from nnverify.jobs.gate.commands import command, gate_command, not_an_option
from nnverify.jobs.gate.config import Check
from nnverify.jobs.gate.described import Stated, files_read, setting_words
from nnverify.jobs.gate.pending import Pending
from nnverify.jobs.pool.snapshot import take_snapshot
from nnverify.jobs.pool.task import Request
from nnverify.jobs.spec import spec
from nnverify.properties.regions import Equivalent
from nnverify.properties.robustness import DataSet
from nnverify.report.accuracy import requirement_text
from nnverify.report.gate.finding import Finding
from nnverify.report.names import FileNames
from nnverify.report.spec import NETWORKS
from nnverify.report.tally import Tally
from nnverify.storage import write_atomically


class Preparation:
    def __init__(self, config: str, out: str, jobs: int | None, names: FileNames) -> None:
        self._config, self._folder, self._jobs, self._names = config, os.path.join(out, "generated"), jobs, names

    def of(self, check: Check, model: str, key: str, stated: Stated) -> Pending | Finding:
        """What is left to verify, or the outcome already."""
        try:
            snapshots = [take_snapshot(model, is_model=True)]
            snapshots += [take_snapshot(path, is_model=False) for path in files_read(stated)]
            hashes = {path: digest for snapshot in snapshots for path, digest in snapshot.hashes().items()}
            if isinstance(stated, DataSet):
                return self._accuracy(check, model, stated)._replace(hashes=hashes)
            content = spec(model, stated, arithmetic=check.options.arithmetic)
        except InputError as error:
            result = Result(Verdict.ERROR, f"{key}: {error}")
            return Finding(check.name, result, gate_command(self._config, f"--check={check.name}"), (model, key))
        os.makedirs(self._folder, exist_ok=True)
        write_atomically(path := os.path.join(self._folder, self._names.for_pair(model, key) + ".vnnlib"), content)
        networks = ((NETWORKS[1], str(stated.other)),) if isinstance(stated, Equivalent) else ()
        return Pending(check.name, Request(model, path, check.options, strict=True, networks=networks), hashes)

    def _accuracy(self, check: Check, model: str, data: DataSet) -> Finding:
        with Tally() as tally:
            accuracy = certify(model, data, check.options, tally, jobs=self._jobs)
        reason, seconds = requirement_text(accuracy), sum(sample.seconds for sample in accuracy.samples)
        result = Result(accuracy.verdict, reason, engine=check.options.engine, trusts=accuracy.trusts)
        rerun = command("certify", [not_an_option(model), *setting_words(data)], check.options)
        return Finding(check.name, result, rerun, (model, accuracy.data), check.options, {}, seconds, accuracy=accuracy)
