"""Bounds on outputs or on an objective, as text and as JSON."""

import json
import math
from typing import Any

from nnverify import __version__
from nnverify.ir.options import Options
from nnverify.ir.result import Bracket, Result, Verdict

JSON_FORMAT = 1


def brackets_text(brackets: tuple[Bracket, ...]) -> str:
    """Bounds are printed in full, since rounding one could make it false."""
    lines = []
    for name, end, proved, attained, inputs in brackets:
        lines.append(f"{name} {'>=' if end == 'minimum' else '<='} {proved!r}")
        if inputs is not None:
            lines.append(
                f"  onnxruntime gives {attained!r} at ({' '.join(f'(X_{i} {x!r})' for i, x in enumerate(inputs))})"
            )
    return "".join(f"{line}\n" for line in lines)


def narrowing_fields(result: Result, options: Options) -> dict[str, Any]:
    """What the JSON of any search that narrows a bracket says of the search."""
    return {
        "nnverify": __version__,
        "complete": result.verdict == Verdict.UNSAT,
        "arithmetic": options.arithmetic,
        "trusts": result.trusts or None,
        "reason": result.reason or None,
    }


def brackets_json(brackets: tuple[Bracket, ...], result: Result, options: Options) -> str:
    document = {
        "format": JSON_FORMAT,
        **narrowing_fields(result, options),
        "bounds": [b._asdict() | {"proved": b.proved if math.isfinite(b.proved) else None} for b in brackets],
    }
    return json.dumps(document, indent=2) + "\n"
