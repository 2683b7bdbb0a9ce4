"""The meaning of a VNN-LIB 2.0 query's asserts: elements of named tensors, and their products."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import count, product, repeat

from lark import Token

from nnverify.frontend.vnnlib_meaning import FormulaBuilder, MeaningError, ParseTree, as_atom
from nnverify.frontend.vnnlib_networks import bracketed
from nnverify.ir.declared import Declared, shape_text
from nnverify.ir.formula import Factors, Linear, Variable
from nnverify.ir.problem import Property


class TensorBuilder(FormulaBuilder):
    def __init__(self, tensors: Sequence[Declared]) -> None:
        inputs, self._outputs = (max(t.part.stop for t in tensors if t.kind == kind) for kind in "XY")
        super().__init__(inputs, self._outputs)
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self._products: dict[Factors, int] = {}
        for name, _, shape, kind, start in tensors:
            indices = map(",".join, product(*(map(str, range(length)) for length in shape)))
            elements = [f"{name}[{text}]" for text in indices] if shape else [name]
            self._declared.update(zip(elements, zip(repeat(kind), count(start)), strict=False))

    def build(self, path: str, tree: ParseTree) -> Property:
        prop = super().build(path, tree)
        return prop._replace(tensors=tuple(self._tensors.values()), products=tuple(self._products))

    def _unusual_variable(self, text: str, token: Token) -> Variable:
        name, indices = re.split(r"[\s\[]", text)[0], bracketed(text) if len(text) < 1000 else []
        if name not in self._tensors:
            raise MeaningError(f"{name} is not declared", token, text)
        if (variable := self._declared.get(name + shape_text(indices) * bool(indices))) is None:
            shape = shape_text(self._tensors[name].shape)
            raise MeaningError(f"{text[:60]} is not an element of {name}, whose shape is {shape}", token, text)
        return variable

    def _product(self, left: Linear, operator: Token, right: Linear) -> Linear:
        first, second = sorted(as_atom(factor, operator) for factor in (left, right))
        return {("Y", self._outputs + self._products.setdefault((first, second), len(self._products))): Fraction(1)}
