"""The walk over an ONNX graph. It knows no operator: each has its rule in `operators`.

A node that no rule can bound is left to onnxruntime. If its inputs are constant, it is evaluated there and then.
Otherwise its results are `Hidden`, and so is all that is computed from them.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnverify.frontend.graph import FLOAT_TYPES, Graph, RefusedError, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators import RULES, Call
from nnverify.frontend.operators.table import Body
from nnverify.frontend.session import Session, port_slices
from nnverify.frontend.sizes import counted, refuse_oversized
from nnverify.frontend.topology import STANDARD_DOMAINS, needed_nodes, part_of, reads, with_inner_nodes
from nnverify.ir.errors import InputError
from nnverify.ir.network import Port
from nnverify.ir.problem import Obstacle
from nnverify.native.arrays import Vector

# What NumPy and onnx raise on shapes, attributes and tensors that make no sense.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, OverflowError, ZeroDivisionError, RecursionError)
_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial")
_LARGE = 2**24  # elements computed, beside which it costs little to infer all shapes


class Hidden(NamedTuple):
    """A tensor that only onnxruntime can compute."""

    obstacles: tuple[Obstacle, ...]
    truncated: frozenset[int] | None  # if it depends on nothing free but the integer parts of these inputs

    @staticmethod
    def joining(parts: Sequence["Hidden"]) -> "Hidden":
        obstacles = tuple({obstacle: None for part in parts for obstacle in part.obstacles})
        sets = [part.truncated for part in parts if part.truncated is not None]
        return Hidden(obstacles, frozenset().union(*sets) if len(sets) == len(parts) else None)


@dataclass(frozen=True)
class _Scope:
    """Of the model's graph, a subgraph or a function."""

    values: ChainMap[str, Any]
    opset: int
    attributes: Mapping[str, onnx.AttributeProto]  # of the function's call

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            raise RefusedError(f"the tensor '{name}' is not defined")
        return self.values[name]


@contextmanager
def blaming(path: str, place: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, UnsupportedError) as error:
        raise InputError(path, str(error), place) from None
    except _MALFORMED as error:
        raise InputError(path, f"it is malformed ({error})", place) from None
    except MemoryError:
        raise InputError(path, "it does not fit in memory", place) from None


def standard_opset(proto: onnx.ModelProto | onnx.FunctionProto, default: int = 0) -> int:
    return next((entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS), default)


class Walk:
    def __init__(self, path: str, model: onnx.ModelProto, inputs: Sequence[Port], fixed: Vector) -> None:
        """`fixed` holds the inputs that have one value only, and NaN for the free ones."""
        self._path, self._model, self._inputs, self._fixed = path, model, inputs, fixed
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._top = _Scope(ChainMap(), standard_opset(model), {})
        self.graph = Graph(np.isnan(fixed))
        self.evaluated: list[Obstacle] = []
        self._computed = 0

    def outputs(self) -> list[Value | Hidden]:
        proto, values = self._model.graph, self._top.values
        for weights in proto.initializer:
            with blaming(self._path, f"tensor '{weights.name}'"):
                within_limit(weights.dims)
                values[weights.name] = numpy_helper.to_array(weights)
        for port, part in zip(self._inputs, port_slices(self._inputs), strict=True):
            values[port.name] = self._input(port, np.arange(part.start, part.stop).reshape(port.shape))
        for node in (needed := needed_nodes(proto.node, [port.name for port in proto.output])):
            with blaming(self._path, _place(node)):
                self.graph.scope = node.output[0] or node.name
                values.update(zip(node.output, self._results(node), strict=False))
        is_all_seen = len(needed) == len(proto.node) and not any(isinstance(x, Hidden) for x in values.values())
        if not is_all_seen or proto.sparse_initializer:  # onnxruntime computes the rest too
            refuse_oversized(self._path, self._model, self._inputs)
        with blaming(self._path, "the outputs"):
            return [self._top[port.name] for port in proto.output]

    def _input(self, port: Port, index: Any) -> Value | Hidden:
        if np.dtype(port.dtype) in FLOAT_TYPES:
            return Tensor(0, index, np.dtype(port.dtype))
        if not len(free := index[np.isnan(self._fixed[index])]):
            return np.asarray(self._fixed[index]).astype(port.dtype)
        return Hidden((Obstacle(f"input '{port.name}'", f"its type is {port.dtype}"),), frozenset(free.tolist()))

    def _results(self, node: onnx.NodeProto) -> list[Value | Hidden]:
        """Of a node of the model's own graph."""
        operands = [self._top[name] for name in reads(node)]
        results: list[Value | None] = []
        cause = "" if self._knows(node) else f"the operator {_operator(node)} is not supported"
        if not any(isinstance(operand, Hidden) for operand in operands):
            try:
                results, cause = self._apply(node, self._top), "one of its outputs is not supported"
            except UnsupportedError as error:
                cause = str(error)
                if not any(isinstance(x, Tensor) and self.graph.varies(x) for x in operands):
                    results = self._evaluate(node, self._top, cause)
        results += [None] * (len(node.output) - len(results))
        if any(map(_is_masked, results)) and any(port.name in node.output for port in self._model.graph.output):
            results, cause = [None] * len(results), "it gives an infinity"
        if len(known := [result for result in results if result is not None]) == len(results):
            return [*known]
        own = Hidden((Obstacle(_place(node), cause),) if cause else (), frozenset())
        hidden = Hidden.joining([*(self._dependence(node, operand) for operand in operands), own])
        return [hidden if result is None else result for result in results]

    def _dependence(self, node: onnx.NodeProto, operand: Value | Hidden) -> Hidden:
        if isinstance(operand, Hidden):
            return operand
        if not isinstance(operand, Tensor) or not self.graph.varies(operand):
            return Hidden((), frozenset())
        if operand.node == 0 and _operator(node) == "Cast":
            target = next(attribute.i for attribute in node.attribute if attribute.name == "to")
            if helper.tensor_dtype_to_np_dtype(target).kind in "iu":
                return Hidden((), frozenset(operand.index[np.isnan(self._fixed[operand.index])].tolist()))
        return Hidden((), None)

    def _knows(self, node: onnx.NodeProto) -> bool:
        return _operator(node) in RULES or (node.domain, node.op_type, node.overload) in self._functions

    def _apply(self, node: onnx.NodeProto, scope: _Scope) -> list[Value | None]:
        if not self._knows(node):
            raise UnsupportedError(f"the operator {_operator(node)} is not supported")
        slots = [scope[name] if name else None for name in node.input]
        inline = partial(self._inline, node, scope)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return inline(function, slots)
        attributes = {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
        results = RULES[_operator(node)](Call(self.graph, node, scope.opset, slots, attributes, inline))
        return self._within_limits([*results] if isinstance(results, Sequence) else [results])

    def _within_limits(self, results: list[Value | None]) -> list[Value | None]:
        before = self._computed
        self._computed = reduce(counted, (result.shape for result in results if result is not None), before)
        if before < _LARGE <= self._computed:
            refuse_oversized(self._path, self._model, self._inputs)
        return results

    def _inline(self, call: onnx.NodeProto, outer: _Scope, body: Body, inputs: Sequence[Value | None]) -> list[Any]:
        """What cannot be bounded inside it is the fault of the node that it stands for."""
        if isinstance(body, onnx.GraphProto):
            own: dict[str, Any] = {weights.name: numpy_helper.to_array(weights) for weights in body.initializer}
            own.update(zip([port.name for port in body.input], inputs, strict=False))
            scope, outputs = replace(outer, values=outer.values.new_child(own)), [port.name for port in body.output]
        else:
            own = dict.fromkeys(body.input) | dict(zip(body.input, inputs, strict=False))
            attributes = {attribute.name: attribute for attribute in (*body.attribute_proto, *call.attribute)}
            scope = _Scope(ChainMap(own), standard_opset(body, outer.opset), attributes)
            outputs = [name if wanted else "" for name, wanted in zip(body.output, call.output, strict=False)]
        for node in needed_nodes(body.node, outputs):
            bound = _bound(node, scope.attributes)
            try:
                results = self._apply(bound, scope)
            except UnsupportedError as error:
                if not all(isinstance(scope[name], np.ndarray) for name in reads(node)):
                    raise
                results = self._evaluate(bound, scope, str(error))
            if any(name and (k >= len(results) or results[k] is None) for k, name in enumerate(node.output)):
                raise UnsupportedError(f"its inner {node.op_type} is not supported")
            own.update(zip(node.output, results, strict=False))
        return [scope[name] if name else None for name in outputs]

    def _evaluate(self, node: onnx.NodeProto, scope: _Scope, cause: str) -> list[Value | None]:
        """In onnxruntime, from the constants and the fixed inputs. Gives nothing if that fails."""
        self.refuse_randomness()
        constants = {name: value for name, value in scope.values.items() if isinstance(value, np.ndarray)}
        computed = [name for name in reads(node) if name not in constants]
        nodes = [*(needed_nodes(self._model.graph.node, computed, constants) if computed else []), node]
        ports, outputs = self._inputs if computed else (), [name for name in node.output if name]
        part = part_of(self._model, nodes, scope.opset, ports, constants)
        refuse_oversized(self._path, onnx.load_model_from_string(part), ports)
        try:
            arrays = Session(self._path, part, ports, outputs).tensors(np.nan_to_num(self._fixed))
        except InputError:
            return []
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return []
        if computed or any(array.dtype.kind == "f" for array in arrays):  # the rest is exact
            self.evaluated.append(Obstacle(_place(node), cause))
        return self._within_limits([arrays[outputs.index(name)] if name else None for name in node.output])

    def refuse_randomness(self) -> None:
        """What onnxruntime gives once, it must give every time."""
        functions = self._model.functions
        for node in with_inner_nodes([*self._model.graph.node, *(node for f in functions for node in f.node)]):
            if node.op_type.startswith(_RANDOM):
                raise InputError(self._path, "it draws random numbers; make them an input", _place(node))


def _is_masked(value: Value | None) -> bool:
    return isinstance(value, Tensor) and value.is_masked


def _operator(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _place(node: onnx.NodeProto) -> str:
    return f"node '{node.name or node.output[0]}' ({node.op_type})"


def _bound(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """With the values of the attributes that refer to those of a function's call."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto.FromString(node.SerializeToString())
    del bound.attribute[:]
    for attribute in node.attribute:
        if value := attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
