"""The named tensors of a VNN-LIB 2.0 query. Plain Python values only: the supervisor reads them without NumPy."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Models = str | Mapping[str, str]
"""A model file, or one for each network by its name. A file with no name, "", is for the first network left over."""


class Declared(NamedTuple):
    name: str
    type: str  # "real", or an ONNX type
    shape: tuple[int, ...]
    kind: str  # "X" for an input; "Y" for a hidden node or an output
    start: int  # its place among the variables of that kind

    @property
    def part(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    @property
    def stored_type(self) -> str:
        return "float64" if self.type == "real" else self.type

    def element(self, offset: int) -> str:
        indices: list[int] = []
        for length in reversed(self.shape):
            offset, index = divmod(offset, length)
            indices.insert(0, index)
        return self.name + shape_text(indices) * bool(indices)


def shape_text(shape: Sequence[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def variable_name(tensors: Sequence[Declared], variable: tuple[str, int]) -> str:
    """As the property writes it."""
    kind, index = variable
    owner = next((t for t in tensors if t.kind == kind and t.start <= index < t.part.stop), None)
    return owner.element(index - owner.start) if owner else f"{kind}_{index}"


def model_files(models: Models) -> list[str]:
    return [models] if isinstance(models, str) else list(models.values())


def listed_models(text: str) -> dict[str, str]:
    """VNN-COMP's field for several networks, [('f', 'a.onnx'), ('g', 'b.onnx')]. Empty for any other text."""
    pair = r"""\(\s*['"](\w+)['"]\s*,\s*['"]([^'"]+)['"]\s*\)"""
    return dict(re.findall(pair, text)) if re.fullmatch(rf"\s*\[(?:\s*{pair}\s*,?)+\s*\]\s*", text) else {}
