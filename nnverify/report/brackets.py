"""Brackets on outputs, on an objective or on a radius. They are printed in full: rounding could make one false."""

import json
import math
from typing import Any

from nnverify import __version__
from nnverify.ir.options import Options
from nnverify.ir.radius import Radius
from nnverify.ir.result import Bracket, Result, Verdict

JSON_FORMAT = 1


def brackets_text(brackets: tuple[Bracket, ...]) -> str:
    lines = []
    for name, end, proved, attained, inputs in brackets:
        lines.append(f"{name} {'>=' if end == 'minimum' else '<='} {proved!r}")
        if inputs is not None:
            point = " ".join(f"(X_{i} {x!r})" for i, x in enumerate(inputs))
            lines.append(f"  onnxruntime gives {attained!r} at ({point})")
    return "".join(f"{line}\n" for line in lines)


def brackets_json(brackets: tuple[Bracket, ...], result: Result, options: Options) -> str:
    return _document(result, options, bounds=[each._asdict() | {"proved": _finite(each.proved)} for each in brackets])


def radius_text(radius: Radius) -> str:
    proved = "the whole valid range" if radius.proved == math.inf else repr(radius.proved)
    attained = repr(radius.attained) if radius.witness else "none found"
    return f"class           {radius.label}\nproved radius   {proved}\ncounterexample  {attained}\n"


def radius_json(radius: Radius, result: Result, options: Options) -> str:
    witness = radius.witness
    return _document(
        result,
        options,
        label=radius.label,
        proved=_finite(radius.proved),
        attained=radius.attained if witness else None,
        inputs=witness.inputs if witness else None,
        outputs=witness.outputs if witness else None,
    )


def _document(result: Result, options: Options, **found: Any) -> str:
    document = {
        "format": JSON_FORMAT,
        "nnverify": __version__,
        "complete": result.verdict == Verdict.UNSAT,
        "arithmetic": options.arithmetic,
        "trusts": result.trusts or None,
        "reason": result.reason or None,
    }
    return json.dumps(document | found, indent=2) + "\n"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
