"""Clean, attacked and certified accuracy: a batch with an instance for each correctly classified sample."""

import hashlib
import os
import tempfile
from contextlib import ExitStack

import numpy as np

from nnverify.data.samples import input_shape
from nnverify.engines import choose_engine
from nnverify.ir.accuracy import Accuracy, Fate, SampleResult
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.batch.instances import Instance
from nnverify.jobs.batch.run import Batch, work_through
from nnverify.jobs.decide import precision_of
from nnverify.jobs.load import load_model
from nnverify.jobs.pool.snapshot import take_snapshot
from nnverify.jobs.pool.task import Described, Request
from nnverify.properties.perturbation import valid_sample
from nnverify.properties.robustness import DataSet
from nnverify.report.tally import Tally

SAMPLE_SECONDS = 10.0
_KEPT_VALUES = 2**22  # of all the witnesses that stay in memory
_FATES = {Verdict.UNSAT: Fate.CERTIFIED, Verdict.SAT: Fate.BROKEN, Verdict.ERROR: Fate.ERROR}


@np.errstate(all="ignore")
def certify(
    model_path: str,
    data: DataSet,
    options: Options,
    tally: Tally,
    *,
    out: str | None = None,
    resume: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Accuracy:
    """The time limit is for each sample. Every sample is checked before the first is verified."""
    if resume and out is None:
        raise InputError("--resume", "needs the folder of the earlier results, in --out")
    options = options.limited(SAMPLE_SECONDS)
    choose_engine(options)
    snapshot, runtime = take_snapshot(model_path, is_model=True), load_model(model_path)
    precision_of(options, runtime.model)
    classes, (samples, scale) = data.classes(runtime.model), data.labelled(runtime.model)
    assert samples.labels is not None
    results, instances, numbers = [], [], []
    for number, label in enumerate(samples.labels.tolist()):
        sample = valid_sample(samples, number, scale)
        predicted = classes.chosen(runtime.run(scale.applied(sample)))
        results.append(SampleResult(number, label, predicted, Fate.MISCLASSIFIED))
        if predicted == label:
            content = repr((label, data.epsilon, data.norm, data.lowest, classes.threshold, scale.valid)).encode()
            digest = hashlib.sha256(content + np.concatenate([sample, scale.mean, scale.std]).tobytes()).hexdigest()
            described = Described(f"sample {number}", digest, data.around(sample, label, scale, classes))
            request = Request(model_path, described, options)
            instances.append(Instance(f"sample_{number}.txt", model_path, described.path, request))
            numbers.append(number)

    room = _KEPT_VALUES // samples.values.shape[1]

    def observe(position: int, result: Result) -> None:
        nonlocal room
        number = numbers[position]
        results[number] = results[number]._replace(reason=result.reason)
        if result.witness and (room := room - 1) >= 0:
            inputs = scale.applied(samples.row(number)).tolist()
            results[number] = results[number]._replace(result=result, inputs=tuple(inputs))

    with ExitStack() as cleanup:
        folder = out if out is not None else cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nnverify-"))
        batch = Batch(samples.source, folder, options, resume, jobs=jobs, scheduler=scheduler)
        outcomes, _ = work_through(instances, batch, os.path.basename(samples.source), tally, observe)
    if not snapshot.is_current():
        raise InputError(model_path, "changed while it was being verified")
    for number, outcome in zip(numbers, outcomes, strict=True):
        fate = _FATES.get(outcome.verdict, Fate.UNDECIDED)
        reason = results[number].reason or ("as in the earlier run" if fate == Fate.UNDECIDED else "")
        results[number] = results[number]._replace(fate=fate, seconds=outcome.seconds, reason=reason)
    trusts = next((outcome.trusts for outcome in outcomes if outcome.verdict == Verdict.UNSAT and outcome.trusts), "")
    shape, norm = input_shape(runtime.model), str(data.norm)
    return Accuracy(
        model_path, samples.source, shape, data.epsilon, norm, options, tuple(results), data.at_least, trusts
    )
