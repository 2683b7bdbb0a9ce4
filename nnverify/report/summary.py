"""A result in words, and as JSON."""

import json
from dataclasses import asdict
from typing import Any

from nnverify import __version__
from nnverify.ir.declared import variable_name
from nnverify.ir.options import Options
from nnverify.ir.result import Result, Statistics, Verdict, Witness

JSON_FORMAT = 1
_SHOWN = 8  # values or constraints in a list
ARITHMETIC = {"real": "exact real arithmetic", "float32": "real arithmetic and in float32 execution"}


def explanation(result: Result, options: Options, seconds: float) -> list[str]:
    lines = [f"warning: {warning}" for warning in result.warnings]
    if result.verdict == Verdict.ERROR:
        return [*lines, f"error: {' '.join(result.reason.splitlines())}"]
    if result.witness:
        return lines + _explain_witness(
            result.witness, f"Found a counterexample, and confirmed it in onnxruntime ({seconds:.2f} s):"
        )
    if result.verdict == Verdict.UNSAT:
        effort = f"{counted(result.statistics.subproblems, 'subproblem')}, {seconds:.2f} s"
        lines.append(
            f"No input violates the property, in {ARITHMETIC[result.arithmetic or options.arithmetic]} ({effort})."
        )
        return lines + _trust(result)
    return [*lines, f"Not decided: {result.reason}.", progress_text(result.statistics)]


def check_explanation(path: str, result: Result, seconds: float) -> list[str]:
    if result.witness:
        return _explain_witness(result.witness, f"The witness is a counterexample in onnxruntime ({seconds:.2f} s):")
    if result.verdict != Verdict.UNSAT:
        return [f"{path} shows nothing: {result.reason}."]
    effort = f"{counted(result.statistics.subproblems, 'step')}, {seconds:.2f} s"
    proved = f"The certificate proves that no input violates the property, in {ARITHMETIC[str(result.arithmetic)]}"
    return [*(f"warning: {warning}" for warning in result.warnings), f"{proved} ({effort}).", *_trust(result)]


def bounds_explanation(result: Result, options: Options) -> list[str]:
    if result.verdict == Verdict.ERROR:
        return explanation(result, options, 0.0)
    lines = [f"These bounds hold in {ARITHMETIC[options.arithmetic]}.", *_trust(result)]
    return lines + [f"They are not as tight as was asked: {result.reason}."] * (result.verdict != Verdict.UNSAT)


def _trust(result: Result) -> list[str]:
    return [f"This rests on {result.trusts}."] if result.trusts else []


def progress_text(statistics: Statistics) -> str:
    share = min(statistics.proved, 0.9999) if statistics.open else statistics.proved
    bound = "none yet" if statistics.bound is None else f"{statistics.bound:.4g}"
    counts = f"{counted(statistics.subproblems, 'subproblem')} ({statistics.open:,} open)"
    return f"{share:.2%} of the region proved, {counts}, best bound {bound}"


def json_text(result: Result, options: Options, files: dict[str, str], seconds: float) -> str:
    witness: dict[str, Any] | None = None
    if result.witness:
        witness = result.witness._asdict() | {"constraints": [met._asdict() for met in result.witness.constraints]}
        if tensors := witness.pop("tensors"):
            witness["tensors"] = [tensor._asdict() for tensor in tensors]
    document = {
        "format": JSON_FORMAT,
        "nnverify": __version__,
        **files,
        "verdict": result.verdict,
        "arithmetic": result.arithmetic or options.arithmetic,
        "engine": result.engine,
        "trusts": result.trusts or None,
        "reason": result.reason or None,
        "warnings": result.warnings,
        "witness": witness,
        "statistics": result.statistics._asdict() | {"seconds": seconds},
        "options": asdict(options),
    }
    return json.dumps(document, indent=2) + "\n"


def _explain_witness(witness: Witness, heading: str) -> list[str]:
    met = [
        f"  meets {text}, " + (f"by {margin:.6g}" if margin else "with equality")
        for text, margin in witness.constraints
    ]
    return [
        heading,
        f"  inputs   {_values(witness, 'X', witness.inputs)}",
        f"  outputs  {_values(witness, 'Y', witness.outputs)}",
        *met[:_SHOWN],
        *([f"  and {counted(len(met) - _SHOWN, 'more constraint')}"] if len(met) > _SHOWN else []),
    ]


def _values(witness: Witness, kind: str, values: tuple[float, ...]) -> str:
    shown = ", ".join(f"{variable_name(witness.tensors, (kind, i))} = {x:.6g}" for i, x in enumerate(values[:_SHOWN]))
    return shown + (f", ... ({len(values):,} in all)" if len(values) > _SHOWN else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
