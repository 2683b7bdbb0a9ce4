"""Runs the checks, and judges their answers."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from nnverify.ir.errors import InputError
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.gate.commands import gate_command, run_command
from nnverify.jobs.gate.config import Check, find_config, read_checks
from nnverify.jobs.gate.plan import Pending, plan
from nnverify.jobs.pool.dispatch import dispatch
from nnverify.jobs.pool.local import LocalVenue
from nnverify.jobs.pool.runner import StartError
from nnverify.jobs.pool.snapshot import take_snapshot
from nnverify.jobs.pool.task import Answer, Request, Task
from nnverify.report.certificates import certificate_in, clear_certificate, write_certificate
from nnverify.report.gate.files import clear_reports, write_reports
from nnverify.report.gate.finding import Finding
from nnverify.report.names import FileNames
from nnverify.report.tally import Tally


def run_gate(
    config: str | None, only: Sequence[str], out: str, jobs: int | None, tally: Tally, certificates: str | None
) -> list[Finding]:
    """At least one finding. A gate file that cannot be used is a finding too, so that the reports show it."""
    try:
        clear_reports(out)
        hashes: dict[str, str] = {}
        try:
            config = config or find_config()
            hashes = take_snapshot(config, is_model=False).hashes()
            checks = _selected(read_checks(config), only, config)
            checks = checks if certificates is None else list(map(_certifying, checks))
        except InputError as error:
            findings = [Finding("gate file", Result(Verdict.ERROR, str(error)), gate_command(config))]
        else:
            findings = [_mistake(check, config) for check in checks if check.mistakes]
            try:
                findings += _verify(
                    [check for check in checks if not check.mistakes], config, out, jobs, tally, certificates
                )
            except StartError as error:
                findings.append(Finding("workers", Result(Verdict.ERROR, str(error)), gate_command(config)))
        write_reports(out, findings, hashes)
    except OSError as error:
        raise InputError(error.filename or out, f"the reports cannot be written ({error.strerror})") from None
    return findings


def _selected(checks: list[Check], only: Sequence[str], config: str) -> list[Check]:
    names = [check.name for check in checks]
    if missing := [name for name in only if name not in names]:
        raise InputError(config, f"it has no check {missing[0]!r}, only {', '.join(names)}")
    return [check for check in checks if not only or check.name in only]


def _certifying(check: Check) -> Check:
    from nnverify.properties.robustness import DataSet

    mistakes = [
        f"{key}: an accuracy cannot give a certificate" for key, own in check.stated if isinstance(own, DataSet)
    ]
    return check._replace(options=replace(check.options, certificate=True), mistakes=check.mistakes + mistakes)


def _mistake(check: Check, config: str) -> Finding:
    """Only the gate can reproduce a mistake in its file, but `run` can show that a pattern names no file."""
    missing = (pair for pair in product(check.models, check.properties) if not all(map(os.path.exists, pair)))
    pair = next(missing, None)
    command = run_command(Request(*pair, check.options)) if pair else gate_command(config, f"--check={check.name}")
    return Finding(check.name, Result(Verdict.ERROR, "; ".join(check.mistakes)), command)


def _verify(
    checks: list[Check], config: str, out: str, jobs: int | None, tally: Tally, certificates: str | None
) -> list[Finding]:
    entries = list(plan(checks, config, out, jobs))
    findings = {number: _judged(entry) for number, entry in enumerate(entries) if isinstance(entry, Finding)}
    pending = {number: entry for number, entry in enumerate(entries) if isinstance(entry, Pending)}

    names, paths = FileNames(), {}
    for number, (_, request, _) in pending.items() if certificates is not None else ():
        paths[number] = certificate_in(str(certificates), names.for_pair(request.model, str(request.property)))
        clear_certificate(paths[number])

    def deliver(number: int, task: Task | None, answer: Answer) -> None:
        name, request, sources = pending[number]
        files, hashes = (request.model, str(request.property)), {**sources, **(task.hashes() if task else {})}
        finding = _judged(
            Finding(name, answer.result, run_command(request), files, request.options, hashes, answer.seconds)
        )
        if answer.result.certificate:
            write_certificate(paths[number], answer.result)
            finding = finding._replace(result=finding.result._replace(certificate=b""), certificate=paths[number])
        findings[number] = _with_counterexample(finding, out, bool(sources)) if answer.result.witness else finding
        tally.add(finding.result.verdict)

    tally.begin(len(pending))
    threads = max((check.options.workers or 1 for check in checks), default=1)
    dispatch(
        {number: entry.request for number, entry in pending.items()}, LocalVenue(len(pending), jobs, threads), deliver
    )
    return [findings[number] for number in range(len(entries))]


def _judged(finding: Finding) -> Finding:
    """Z3 computes exactly, so its word counts. That of a floating-point solver or of onnxruntime does not."""
    result = finding.result
    if result.verdict == Verdict.UNSAT and result.trusts not in ("", "Z3"):
        reason = f"the proof by {result.engine} rests on {result.trusts}, which a gate does not accept"
        return finding._replace(result=result._replace(verdict=Verdict.UNKNOWN, reason=reason), accuracy=None)
    return finding


def _with_counterexample(finding: Finding, out: str, is_stated: bool) -> Finding:
    """The tensors of a stated property on one network go by the model's names, since the user chose no others."""
    from nnverify.frontend.onnx_model import read_model  # a gate that passes is spared these imports
    from nnverify.report.gate.counterexample import save_counterexample

    assert finding.result.scene
    tensors = finding.result.scene.tensors
    if is_stated and len(own := read_model(finding.files[0]).tensors) == len(tensors):
        tensors = own
    return finding._replace(counterexample=save_counterexample(out, finding, tensors))
