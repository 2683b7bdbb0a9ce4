"""An inspection, in words and as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from nnverify.ir.inspection import Inspection, Layer, PropertyFacts, Tensor
from nnverify.report.summary import counted

JSON_FORMAT = 1


def inspection_text(found: Inspection) -> str:
    sections = {
        "Inputs": _aligned([_port("X", tensor) for tensor in found.inputs]),
        "Outputs": _aligned([_port("Y", tensor) for tensor in found.outputs]),
        "Operators": [", ".join(f"{name} ({count})" for name, count in found.operators.items()) or "none"],
        "Layers": _layers(found.layers),
        "Unsupported nodes": found.unsupported or ["none"],
        "Evaluated in onnxruntime": found.evaluated,
        "Property": _property(found.property) if found.property else [],
        "Engines": [", ".join(found.engines), *_outlook(found)],
    }
    return "".join(
        f"{title}\n" + "".join(f"  {line}\n" for line in lines) for title, lines in sections.items() if lines
    )


def inspection_json(found: Inspection) -> str:
    return json.dumps({"format": JSON_FORMAT, **_plain(found)}, indent=2) + "\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _port(letter: str, tensor: Tensor) -> list[str]:
    numbers = f"{letter}_{tensor.first}" + f" to {letter}_{tensor.first + tensor.size - 1}" * (tensor.size > 1)
    return [numbers if tensor.size else "none", tensor.name, f"{tensor.type}{list(tensor.shape)}"]


def _layers(layers: list[Layer]) -> list[str]:
    counts = [layer.unstable for layer in layers if layer.unstable is not None]
    total = Layer("in all", "", sum(layer.neurons for layer in layers), sum(counts) if counts else None)
    return _aligned(
        [
            [tensor, function, counted(neurons, "neuron"), "" if unstable is None else f"{unstable:,} unstable"]
            for tensor, function, neurons, unstable in [*layers, *[total] * (len(layers) > 1)]
        ]
    )


def _property(facts: PropertyFacts) -> list[str]:
    if not facts.boxes:
        return ["The input region is empty."]
    boxes = "1 input box" if facts.boxes == 1 else f"{facts.boxes:,} input boxes"
    summary = f"{boxes}, {counted(facts.free_inputs, 'free input')}, {counted(facts.constraints, 'constraint')}"
    return [summary, *["It is verified on the logits, before the final softmax or sigmoid."] * facts.is_on_logits]


def _outlook(found: Inspection) -> list[str]:
    if found.is_decidable:
        return []
    unless = "" if found.property else ", unless the property fixes their inputs or leaves them few integer values"
    return [f"With unsupported nodes, the answer can only be sat or unknown{unless}."]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
