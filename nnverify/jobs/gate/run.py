"""Runs the checks, and judges their answers."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import fields
from itertools import product

from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.gate.config import Check, find_config, read_checks
from nnverify.jobs.pool.dispatch import dispatch
from nnverify.jobs.pool.local import LocalVenue
from nnverify.jobs.pool.snapshot import take_snapshot
from nnverify.jobs.pool.task import Answer, Request, Task
from nnverify.report.gate.files import clear_reports, write_reports
from nnverify.report.gate.finding import Finding
from nnverify.report.tally import Tally


def run_gate(config: str | None, only: Sequence[str], out: str, jobs: int | None, tally: Tally) -> list[Finding]:
    """At least one finding. A gate file that cannot be used is a finding too, so that the reports show it."""
    try:
        clear_reports(out)
        hashes: dict[str, str] = {}
        try:
            config = config or find_config()
            hashes = take_snapshot(config, is_model=False).hashes()
            checks = _selected(read_checks(config), only, config)
        except InputError as error:
            findings = [Finding("gate file", Result(Verdict.ERROR, str(error)), _gate_command(config))]
        else:
            findings = [_mistake(check, config) for check in checks if check.mistakes]
            findings += _verify([check for check in checks if not check.mistakes], out, jobs, tally)
        write_reports(out, findings, hashes)
    except OSError as error:
        raise InputError(error.filename or out, f"the reports cannot be written ({error.strerror})") from None
    return findings


def _selected(checks: list[Check], only: Sequence[str], config: str) -> list[Check]:
    names = [check.name for check in checks]
    if missing := [name for name in only if name not in names]:
        raise InputError(config, f"it has no check {missing[0]!r}, only {', '.join(names)}")
    return [check for check in checks if not only or check.name in only]


def _mistake(check: Check, config: str) -> Finding:
    """Only the gate can reproduce a mistake in its file, but `run` can show that a pattern names no file."""
    missing = (pair for pair in product(check.models, check.properties) if not all(map(os.path.exists, pair)))
    pair = next(missing, None)
    command = _run_command(Request(*pair, check.options)) if pair else _gate_command(config, f"--check={check.name}")
    return Finding(check.name, Result(Verdict.ERROR, "; ".join(check.mistakes)), command)


def _verify(checks: list[Check], out: str, jobs: int | None, tally: Tally) -> list[Finding]:
    pairs = [(check, pair) for check in checks for pair in product(check.models, check.properties)]
    requests = {number: Request(*pair, check.options, strict=True) for number, (check, pair) in enumerate(pairs)}
    findings: dict[int, Finding] = {}

    def deliver(number: int, task: Task | None, answer: Answer) -> None:
        name, request, result = pairs[number][0].name, requests[number], _judged(answer.result)
        files, hashes = (request.model, str(request.property)), task.hashes() if task else {}
        finding = Finding(name, result, _run_command(request), files, request.options, hashes, answer.seconds)
        findings[number] = _with_counterexample(finding, out) if result.witness else finding
        tally.add(result.verdict)

    tally.begin(len(requests))
    threads = max((check.options.workers or 1 for check in checks), default=1)
    dispatch(requests, LocalVenue(len(requests), jobs, threads), deliver)
    return [findings[number] for number in requests]


def _judged(result: Result) -> Result:
    """Z3 computes exactly, so its word counts. That of a floating-point solver does not."""
    if result.verdict == Verdict.UNSAT and result.trusts and result.engine != "smt":
        reason = f"the proof by {result.engine} rests on {result.trusts}, which a gate does not accept"
        return result._replace(verdict=Verdict.UNKNOWN, reason=reason)
    return result


def _with_counterexample(finding: Finding, out: str) -> Finding:
    from nnverify.frontend.onnx_model import read_model  # a gate that passes is spared these imports
    from nnverify.report.gate.counterexample import save_counterexample

    return finding._replace(counterexample=save_counterexample(out, finding, read_model(finding.files[0])))


def _run_command(request: Request) -> str:
    words = ["nnverify", "run", *map(_not_an_option, (request.model, str(request.property)))]
    for field in fields(Options):
        flag, value = field.name.replace("_", "-"), getattr(request.options, field.name)
        if value != field.default:
            text = str(value).removesuffix(".0")
            words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", text]
    return shlex.join(words)


def _gate_command(config: str | None, *options: str) -> str:
    return shlex.join(["nnverify", "gate", *([_not_an_option(config)] if config else []), *options])


def _not_an_option(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
