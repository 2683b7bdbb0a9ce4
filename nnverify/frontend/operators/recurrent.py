"""Recurrent layers, unrolled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnverify.frontend.graph import Graph, Tensor, UnsupportedError, Value, moved
from nnverify.frontend.linear import difference, total
from nnverify.frontend.nonlinear import applied, matrix_product, product
from nnverify.frontend.operators.control import stacked
from nnverify.frontend.operators.table import Call, rule
from nnverify.frontend.piecewise import relu
from nnverify.ir.functions import Function

_ACTIVATIONS: dict[bytes, Callable[[Graph, Value], Tensor]] = {
    b"sigmoid": lambda graph, x: applied(graph, Function.SIGMOID, x),
    b"tanh": lambda graph, x: applied(graph, Function.TANH, x),
    b"relu": relu,
}

State = Sequence[Value | None]
"""The hidden values, and for an LSTM those of its cells. None is 0, and saves the neurons that would multiply it."""


class _Layer(NamedTuple):
    """One direction. Weights are [gates, hidden, inputs], and biases [2, gates, hidden]."""

    call: Call
    weights: Value
    recurrence: Value
    biases: Value | None
    peepholes: Value | None
    activations: list[Callable[[Graph, Value], Tensor]]

    def inflow(self, gate: int, x: Value | None, is_recurrent: bool) -> list[Value | None]:
        """The summands that a gate takes from the input, or from the state."""
        weights = moved(_at(self.recurrence if is_recurrent else self.weights, gate), np.transpose)
        bias = None if self.biases is None else _at(self.biases, (int(is_recurrent), gate))
        return [None if x is None else matrix_product(self.call.graph, x, weights), bias]

    def gate(self, gate: int, x: Value, hidden: Value | None, *more: Value | None) -> Value:
        return self.add(*self.inflow(gate, x, False), *self.inflow(gate, hidden, True), *more)

    def add(self, *summands: Value | None) -> Value:
        present = [summand for summand in summands if summand is not None]
        return total(self.call.graph, present) if len(present) > 1 else present[0]

    def times(self, a: Value | None, b: Value | None) -> Value | None:
        return None if a is None or b is None else product(self.call.graph, a, b)


def _plain_step(layer: _Layer, x: Value, state: State) -> list[Value]:
    return [layer.activations[0](layer.call.graph, layer.gate(0, x, state[0]))]


def _gru_step(layer: _Layer, x: Value, state: State) -> list[Value]:
    graph, (f, g), (hidden,) = layer.call.graph, layer.activations, state
    update, reset = (f(graph, layer.gate(k, x, hidden)) for k in (0, 1))
    if not layer.call.attributes.get("linear_before_reset"):
        proposal = layer.gate(2, x, layer.times(reset, hidden))
    elif hidden is None and layer.biases is None:
        proposal = layer.gate(2, x, None)
    else:
        recalled = product(graph, reset, layer.add(*layer.inflow(2, hidden, True)))
        proposal = layer.add(*layer.inflow(2, x, False), recalled)
    return [layer.add(product(graph, difference(graph, 1.0, update), g(graph, proposal)), layer.times(update, hidden))]


def _lstm_step(layer: _Layer, x: Value, state: State) -> list[Value]:
    graph, (f, g, h), (hidden, cell) = layer.call.graph, layer.activations, state

    def gate(k: int, seen: Value | None) -> Value:
        peephole = None if layer.peepholes is None else _at(layer.peepholes, k)
        return f(graph, layer.gate(k, x, hidden, layer.times(peephole, seen)))

    admit = gate(0, cell)
    keep = difference(graph, 1.0, admit) if layer.call.attributes.get("input_forget") else gate(2, cell)
    cell = layer.add(layer.times(keep, cell), product(graph, admit, g(graph, layer.gate(3, x, hidden))))
    return [product(graph, gate(1, cell), h(graph, cell)), cell]


_KINDS = {  # the step, the gates, the parts of the state, and the default activations
    "RNN": (_plain_step, 1, 1, [b"tanh"]),
    "GRU": (_gru_step, 3, 1, [b"sigmoid", b"tanh"]),
    "LSTM": (_lstm_step, 4, 2, [b"sigmoid", b"tanh", b"tanh"]),
}


@rule(*_KINDS, limits="Sigmoid, Tanh or Relu activations, no `clip`, and sequences of full length")
def unroll(call: Call) -> Sequence[Value | None]:
    graph, (step, _, parts, _) = call.graph, _KINDS[call.operator]
    batch_first, direction = call.attributes.get("layout", 0), call.attributes.get("direction", b"forward")

    def laid_out(value: Value) -> Value:
        return moved(value, lambda array: array.swapaxes(0, 1)) if batch_first else value

    x, lengths = laid_out(call.real()), call.constant(4)
    if "clip" in call.attributes or (lengths is not None and np.any(lengths != x.shape[0])):
        raise UnsupportedError("it clips its gates, or its sequences differ in length")
    starts = [call.optional(5 + k) for k in range(parts)]
    starts = [laid_out(s) if isinstance(s, Tensor) or (s is not None and s.any()) else None for s in starts]
    outputs, finals = [], []
    for way in range(2 if direction == b"bidirectional" else 1):
        layer, order = _layer(call, way), slice(None, None, -1 if way or direction == b"reverse" else 1)
        state: State = [None if start is None else _at(start, way) for start in starts]
        states = []
        for time in range(x.shape[0])[order]:
            states.append(step(layer, _at(x, time), state))
            state = states[-1]
        outputs.append(stacked(graph, [state[0] for state in states[order]]))
        finals.append(states[-1])
    y = moved(stacked(graph, outputs, 1), lambda array: np.moveaxis(array, 2, 0) if batch_first else array)
    return [y, *(laid_out(stacked(graph, part)) for part in zip(*finals, strict=True))]


def _layer(call: Call, way: int) -> _Layer:
    (_, gates, _, usual), size = _KINDS[call.operator], call.inputs[2].shape[-1]
    names = [name.lower() for name in call.attributes.get("activations", usual * 2)][way * len(usual) :][: len(usual)]
    if unknown := [name.decode() for name in names if name not in _ACTIVATIONS]:
        raise UnsupportedError(f"its activation is {unknown[0]}")

    def own(value: Value, *shape: int) -> Value:
        return moved(value, lambda array: array[way].reshape(shape))

    biases, peepholes = call.optional(3), call.optional(7)
    return _Layer(
        call,
        own(call.inputs[1], gates, size, -1),
        own(call.inputs[2], gates, size, size),
        None if biases is None else own(biases, 2, gates, size),
        None if peepholes is None else own(peepholes, 3, size),
        [_ACTIVATIONS[name] for name in names],
    )


def _at(value: Value, index: Any) -> Value:
    return moved(value, lambda array: array[index])
