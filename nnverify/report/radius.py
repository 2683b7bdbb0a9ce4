"""The bracket on a sample's radius, as text and as JSON."""

import json
import math

from nnverify.ir.options import Options
from nnverify.ir.radius import Radius
from nnverify.ir.result import Result
from nnverify.report.brackets import narrowing_fields

JSON_FORMAT = 1


def radius_text(radius: Radius) -> str:
    """The distances are printed in full, since rounding one could make it false."""
    proved = "the whole valid range" if radius.proved == math.inf else repr(radius.proved)
    attained = repr(radius.attained) if radius.witness else "none found"
    return f"class           {radius.label}\nproved radius   {proved}\ncounterexample  {attained}\n"


def radius_json(radius: Radius, result: Result, options: Options) -> str:
    witness = radius.witness
    document = {
        "format": JSON_FORMAT,
        **narrowing_fields(result, options),
        "label": radius.label,
        "proved": radius.proved if math.isfinite(radius.proved) else None,
        "attained": radius.attained if witness else None,
        "inputs": witness.inputs if witness else None,
        "outputs": witness.outputs if witness else None,
    }
    return json.dumps(document, indent=2) + "\n"
