"""What a gate has to verify. A property that a check states is written as `nnverify spec` would, so it can be rerun.

What only those properties need is imported late: a gate of files alone is spared NumPy.
"""

import os
from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from nnverify.ir.errors import InputError
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.gate.commands import certify_command, gate_command
from nnverify.jobs.gate.config import Check
from nnverify.jobs.inputs import stated_inputs
from nnverify.jobs.pool.snapshot import take_snapshot
from nnverify.jobs.pool.task import Request
from nnverify.report.accuracy import requirement_text
from nnverify.report.gate.finding import Finding
from nnverify.report.names import FileNames
from nnverify.report.tally import Tally
from nnverify.storage import write_atomically

if TYPE_CHECKING:
    from nnverify.properties.kinds import Stated
    from nnverify.properties.robustness import DataSet


class Pending(NamedTuple):
    check: str
    request: Request
    sources: Mapping[str, str] = {}  # the hashes of the files that its property was made from, if the check states it


def plan(checks: list[Check], config: str, out: str, jobs: int | None) -> Iterator[Pending | Finding]:
    """For each model and property, what is left to verify, or the outcome already."""
    names = FileNames()
    for check in checks:
        for pair in product(check.models, check.properties):
            yield Pending(check.name, Request(*pair, check.options, strict=True))
        for model, (key, stated) in product(check.models, check.stated):
            path = os.path.join(out, "generated", names.for_pair(model, key) + ".vnnlib")
            try:
                yield _prepared(check, model, stated, path, jobs)
            except InputError as error:
                result = Result(Verdict.ERROR, f"{key}: {error}")
                yield Finding(check.name, result, gate_command(config, f"--check={check.name}"), (model, key))


def _prepared(check: Check, model: str, stated: "Stated", path: str, jobs: int | None) -> Pending | Finding:
    from nnverify.jobs.spec import spec
    from nnverify.properties.regions import Equivalent
    from nnverify.properties.robustness import DataSet
    from nnverify.report.spec import NETWORKS

    hashes = take_snapshot(model, is_model=True).hashes()
    for source in stated_inputs(stated):
        hashes |= take_snapshot(source, is_model=False).hashes()
    if isinstance(stated, DataSet):
        return _accuracy(check, model, stated, jobs)._replace(hashes=hashes)
    content = spec(model, stated, arithmetic=check.options.arithmetic)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_atomically(path, content)
    networks = ((NETWORKS[1], str(stated.other)),) if isinstance(stated, Equivalent) else ()
    return Pending(check.name, Request(model, path, check.options, strict=True, networks=networks), hashes)


def _accuracy(check: Check, model: str, data: "DataSet", jobs: int | None) -> Finding:
    from nnverify.jobs.certify import certify

    with Tally() as tally:
        accuracy = certify(model, data, check.options, tally, jobs=jobs)
    reason, seconds = requirement_text(accuracy), sum(sample.seconds for sample in accuracy.samples)
    result = Result(accuracy.verdict, reason, engine=check.options.engine, trusts=accuracy.trusts)
    command = certify_command(model, data, check.options)
    return Finding(check.name, result, command, (model, accuracy.data), check.options, {}, seconds, accuracy=accuracy)
