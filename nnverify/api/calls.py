"""The API's functions. Their options are those of `nnverify run`, and a time limit counts from the call."""

import math
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any, Literal, Self, TypeVar, get_args

import numpy as np
from onnx import ModelProto

from nnverify.api import workers
from nnverify.api.answers import Answer, Bounds, answer_of
from nnverify.data.samples import Source
from nnverify.ir.accuracy import Accuracy
from nnverify.ir.declared import model_files
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options, option_mistakes
from nnverify.ir.radius import GAP, SECONDS, Radius
from nnverify.ir.result import Brackets, Result, Verdict
from nnverify.jobs.inputs import run_inputs
from nnverify.properties.regions import Equivalent
from nnverify.properties.robustness import DataSet, Neighbourhood
from nnverify.properties.settings import Settings
from nnverify.properties.statement import Claim
from nnverify.properties.terms import Condition, Where
from nnverify.report.certificates import clear_certificate, write_certificate
from nnverify.report.progress import Latest
from nnverify.report.tally import Tally

Path = str | os.PathLike[str]
Model = Path | ModelProto
Method = Literal["interval", "linear", "lp", "milp", "exact"]

_Described = TypeVar("_Described", bound=Settings)
_Report = TypeVar("_Report")


def verify(
    model: Model | Mapping[str, Model],
    prop: Path | Claim,
    *,
    timeout: float | None = None,
    certificate: Path | None = None,
    **options: Any,
) -> Answer:
    """Prove a property or find a counterexample. A VNN-LIB file with several networks takes a model for each name.

    After `unsat`, the file `certificate` holds a proof that `nnverify check` confirms.
    """
    return _verify("decide", model, prop, _options(options, timeout), certificate)


def assert_verified(
    model: Model | Mapping[str, Model], prop: Path | Claim, *, timeout: float | None = 60, **options: Any
) -> None:
    """Raise AssertionError unless the property is proved. One that would hold of every network is an InputError."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    if not (answer := _verify("strictly", model, prop, _options(options, timeout))):
        outcome = "is violated" if answer.counterexample else f"is not proved ({answer.verdict})"
        name = os.fspath(prop) if isinstance(prop, str | os.PathLike) else f"the {type(prop).__name__} property"
        raise AssertionError(f"{name} {outcome}\n{answer.explanation}")


def bounds(
    model: Model,
    region: Path | Condition | Sequence[Condition],
    *,
    method: Method = "linear",
    gap: float = 1e-4,
    timeout: float | None = None,
    **options: Any,
) -> Bounds:
    """Bound every output over conditions on X, or over the input region of a VNN-LIB file."""
    if method not in get_args(Method):
        raise InputError("", f"method is {method!r}, but must be one of {', '.join(get_args(Method))}")
    source = os.fspath(region) if isinstance(region, str | os.PathLike) else Where(region)
    with _Call(_options(options, timeout)) as call:
        result, found = call.run("bounds", (call.path(model), source, None, method, _gap(gap)), Brackets())
    if not found.all:
        raise TimeoutError(f"{result.reason} before any bound was found")
    lower, upper = (np.array([each.proved for each in found.all if each.end == end]) for end in ("minimum", "maximum"))
    return Bounds(lower, upper, result.reason, found.trusts)


def radius(
    model: Model, sample: Source, *, gap: float = GAP, timeout: float | None = SECONDS, **settings: Any
) -> Radius:
    """Bracket the distance to the nearest counterexample. The settings are those of `Robustness`, and options."""
    neighbourhood, options = _split(Neighbourhood, sample, settings, timeout)
    with _Call(options) as call:
        result, found = call.run("radius", (call.path(model), neighbourhood, _gap(gap)), Radius())
    return found._replace(reason=result.reason)


def certify(
    model: Model,
    data: Source,
    *,
    epsilon: float,
    timeout: float | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> Accuracy:
    """Clean, attacked and certified accuracy. The settings are those of `nnverify certify`, such as `labels`."""
    from nnverify.jobs.certify import certify as job

    data_set, options = _split(DataSet, data, settings | {"epsilon": epsilon}, timeout)
    with _Call(options) as call, Tally() as tally:
        return job(call.path(model), data_set, options, tally, jobs=jobs)


def _verify(
    job: str, model: Model | Mapping[str, Model], prop: Path | Claim, options: Options, certificate: Path | None = None
) -> Answer:
    if not isinstance(prop, str | os.PathLike | Claim):
        raise TypeError(f"a property is a path, Implies(given, then) or a ready-made one, not {type(prop).__name__}")
    with _Call(replace(options, certificate=certificate is not None)) as call:
        models = (
            {name: call.path(each) for name, each in model.items()} if isinstance(model, Mapping) else call.path(model)
        )
        source = replace(prop, other=call.path(prop.other)) if isinstance(prop, Equivalent) else prop
        given = source if isinstance(source, Claim) else os.fspath(source)
        if certificate is not None:
            clear_certificate(
                os.fspath(certificate), run_inputs(model_files(models), [given] if isinstance(given, str) else [])
            )
        result, _ = call.run(job, (models, given), None)
        write_certificate(os.fspath(certificate or ""), result)
        return answer_of(result, options, time.monotonic() - call.started)


def _options(given: dict[str, Any], timeout: float | None, other_keys: Sequence[str] = ()) -> Options:
    given = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
    for cause in option_mistakes(given := given | {"timeout": timeout}, other_keys):
        raise InputError("", cause)
    return Options(**given)


def _split(
    kind: type[_Described], source: Source, given: dict[str, Any], timeout: float | None
) -> tuple[_Described, Options]:
    names = [field.name for field in fields(kind)]
    options = _options({key: value for key, value in given.items() if key not in names}, timeout, names)
    return kind(*[source], **{key: value for key, value in given.items() if key in names}), options


def _gap(gap: float) -> float:
    if not 0 < gap < math.inf:
        raise InputError("", f"gap is {gap!r}, but must be a number above 0")
    return float(gap)


class _Call(ExitStack):
    """One call's clock, and the files that hold its models for the worker."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options, self.started, self._folders = options, time.monotonic(), list[str]()

    def __enter__(self) -> Self:
        return self

    def path(self, model: Model) -> str:
        if not isinstance(model, ModelProto):
            return os.fspath(model)
        self._folders.append(folder := self.enter_context(tempfile.TemporaryDirectory(prefix="nnverify-")))
        with open(path := os.path.join(folder, "the other model" if self._folders[1:] else "the model"), "wb") as file:
            file.write(model.SerializeToString())
        return path

    def run(self, job: str, arguments: tuple[Any, ...], first: _Report) -> tuple[Result, _Report]:
        """Gives the last thing that the job told of the type of `first`, too."""
        result = workers.call(job, (*arguments, self._options), self._options, self.started, latest := Latest(first))
        reason = result.reason
        for folder in self._folders:
            reason = reason.replace(folder + os.sep, "")
        if result.verdict == Verdict.ERROR:
            raise RuntimeError(reason) if result.is_fault else InputError("", reason)
        return result._replace(reason=reason), latest.value
