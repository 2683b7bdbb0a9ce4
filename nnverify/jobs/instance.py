"""One of many verifications in a warm worker, which keeps its latest model loaded."""

from functools import lru_cache

from nnverify.ir.result import Result
from nnverify.jobs.decide import Tell, decide, load_model
from nnverify.jobs.pool.snapshot import Snapshot
from nnverify.jobs.pool.task import Described, Task
from nnverify.jobs.runtime import Runtime


def instance(task: Task, deadline: float, tell: Tell) -> Result:
    model, prop, options, strict, networks = task
    models = {"": model.path} | {name: other.path for name, other in networks} if networks else model.path

    def load(path: str) -> Runtime:
        return _loaded(model) if path == model.path else load_model(path)

    source = prop.claim if isinstance(prop, Described) else prop.path
    return decide(models, source, options, deadline, tell, load=load, strict=strict)


@lru_cache(maxsize=1)
def _loaded(model: Snapshot) -> Runtime:
    return load_model(model.path)
