"""One of many verifications in a warm worker, which keeps its latest model loaded."""

from functools import lru_cache

from nnverify.ir.result import Result
from nnverify.jobs.decide import Tell, decide, load_model
from nnverify.jobs.pool.snapshot import Snapshot
from nnverify.jobs.pool.task import Task
from nnverify.jobs.runtime import Runtime


def instance(task: Task, deadline: float, tell: Tell) -> Result:
    model, prop, options, strict = task
    return decide(model.path, prop.path, options, deadline, tell, load=lambda _: _loaded(model), strict=strict)


@lru_cache(maxsize=1)
def _loaded(model: Snapshot) -> Runtime:
    return load_model(model.path)
