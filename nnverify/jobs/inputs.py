"""The files that a job will read, so that no output replaces one. What is wrong with them, the job itself will say."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options

if TYPE_CHECKING:
    from nnverify.properties.settings import Settings


def run_inputs(models: Iterable[str], others: Iterable[str]) -> Iterator[str]:
    from nnverify.jobs.pool.snapshot import take_snapshot

    yield from others
    for model in set(models):
        yield model
        with suppress(InputError):
            yield from take_snapshot(model, is_model=True).hashes()  # with its external data


def files_under(path: str) -> list[str]:
    """The images of a folder, or else the path itself."""
    from nnverify.data.samples import image_files

    return [os.path.join(path, name) for name in image_files(path)] if os.path.isdir(path) else [path]


def stated_inputs(stated: "Settings") -> Iterator[str]:
    for key, path in stated.paths().items():
        yield from run_inputs([path], []) if key == "other" else files_under(path)


def batch_inputs(instances: str, expect: str | None) -> Iterator[str]:
    from nnverify.jobs.batch.instances import read_instances

    yield from filter(None, (instances, expect))
    with suppress(InputError):
        rows = read_instances(instances, Options()) if os.path.isfile(instances) else []  # a pipe is read only once
        requests = [row.request for row in rows if not isinstance(row.request, str)]
        models = [model for it in requests for model in (it.model, *dict(it.networks).values())]
        yield from run_inputs(models, (str(it.property) for it in requests))


def gate_inputs(config: str | None) -> Iterator[str]:
    from nnverify.jobs.gate.config import find_config, read_checks

    with suppress(InputError):
        yield (config := config or find_config())
        for check in read_checks(config) if os.path.isfile(config) else []:
            yield from run_inputs(check.models, check.properties)
            yield from (path for _, stated in check.stated for path in stated_inputs(stated))
