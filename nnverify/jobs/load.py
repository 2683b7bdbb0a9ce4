"""From the user's files to a `Problem`, and the runtime that replays its witnesses."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from nnverify.frontend.cases import split_cases
from nnverify.frontend.joint import joined
from nnverify.frontend.onnx_model import read_as_declared, read_model
from nnverify.frontend.vnnlib import PropertyFile
from nnverify.frontend.vnnlib_networks import DeclaredNetwork
from nnverify.ir.declared import Models, model_files
from nnverify.ir.errors import InputError
from nnverify.ir.problem import Problem, Property
from nnverify.jobs.runtime import JointRuntime, Runtime

if TYPE_CHECKING:
    from nnverify.properties.statement import Claim, Statement

Load = Callable[[str], Runtime]


def load_model(path: str) -> Runtime:
    return Runtime(read_model(path))


@contextmanager
def _without_collection() -> Iterator[None]:
    """A large property is millions of tuples with no cycle among them, and looking for one would double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collection()
def load_problem(models: Models, source: "str | Claim", load: Load = load_model) -> tuple[Problem, Runtime]:
    """The property is a file, or is described."""
    if not isinstance(source, str):
        runtime = load(model_files(models)[0])
        return stated_problem(source.state(runtime), runtime)
    file, load = PropertyFile(source), cache(load)
    paths = file.model_paths(models)
    parts = [_fitted(*pair, load) for pair in zip(paths, file.networks, strict=False)] or [load(paths[0])]
    return _assembled(parts, file.meaning([part.model for part in parts]))


def stated_problem(statement: "Statement", runtime: Runtime) -> tuple[Problem, Runtime]:
    parts = [runtime if model is runtime.model else Runtime(model) for model in statement.models]
    return _assembled(parts, statement.as_property())


def _assembled(parts: list[Runtime], prop: Property) -> tuple[Problem, Runtime]:
    model = joined([part.model for part in parts], prop.products)
    runtime = JointRuntime(model, parts, prop.products) if model.parts else parts[0]
    return Problem(model, prop, split_cases(prop)), runtime


def _fitted(path: str, network: DeclaredNetwork, load: Load) -> Runtime:
    """The usual reading of a model may be loaded already, so it is tried first."""
    shapes, outputs = [tensor.shape for tensor in network.inputs], len(network.outputs) - len(network.hidden)
    if not network.hidden:
        with suppress(InputError):
            model = (runtime := load(path)).model
            if [port.shape for port in model.inputs] == shapes and len(model.outputs) == outputs:
                return runtime
    return Runtime(read_as_declared(path, shapes, network.hidden, outputs))
