"""Operators that only move elements. Each runs on a constant itself, and on a tensor's indices."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators.table import Call, rule


def moved(value: Value, move: Callable[[Constant], Constant]) -> Value:
    if isinstance(value, Tensor):
        return replace(value, index=np.asarray(move(value.index)))
    return np.asarray(move(value))


@rule("Identity")
def identity(call: Call) -> Value:
    return call.inputs[0]


@rule("Dropout")
def dropout(call: Call) -> list[Value]:
    if call.constant(2):
        raise UnsupportedError("it is in training mode; export the model for inference")
    return [call.inputs[0], np.ones(call.inputs[0].shape, bool)]


@rule("Flatten")
def flatten(call: Call) -> Value:
    shape, axis = call.inputs[0].shape, call.attributes.get("axis", 1)
    return moved(call.inputs[0], lambda x: x.reshape(math.prod(shape[:axis]), math.prod(shape[axis:])))


@rule("Reshape")
def reshape(call: Call) -> Value:
    old, shape = call.inputs[0].shape, call.integers("shape", 1)
    if not call.attributes.get("allowzero"):
        shape = [size or old[axis] for axis, size in enumerate(shape)]
    return moved(call.inputs[0], lambda x: x.reshape(shape))


@rule("Squeeze")
def squeeze(call: Call) -> Value:
    axes = call.integers("axes", 1)
    return moved(call.inputs[0], lambda x: x.squeeze(tuple(axes) if axes else None))


@rule("Unsqueeze")
def unsqueeze(call: Call) -> Value:
    return moved(call.inputs[0], lambda x: np.expand_dims(x, tuple(call.integers("axes", 1))))


@rule("Transpose")
def transpose(call: Call) -> Value:
    return moved(call.inputs[0], lambda x: x.transpose(call.attributes.get("perm")))


@rule("Slice")
def slice_(call: Call) -> Value:
    shape, starts, ends = call.inputs[0].shape, call.integers("starts", 1), call.integers("ends", 2)
    axes, steps = call.integers("axes", 3, range(len(starts))), call.integers("steps", 4, [1] * len(starts))
    window = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        window[axis] = slice(max(start, -shape[axis]), end, step)  # ONNX clamps a start to 0, also going down
    return moved(call.inputs[0], lambda x: x[tuple(window)])


@rule("Gather")
def gather(call: Call) -> Value:
    indices = np.asarray(call.constant(1))
    return moved(call.inputs[0], lambda x: x.take(indices, call.attributes.get("axis", 0)))


@rule("Split")
def split(call: Call) -> list[Value]:
    axis, count = call.attributes.get("axis", 0), len(call.outputs)
    positions = np.arange(call.inputs[0].shape[axis])
    sizes = call.integers("split", 1) or [math.ceil(len(positions) / count)] * count

    def part(taken: Constant) -> Value:
        return moved(call.inputs[0], lambda x: x.take(taken, axis))

    return [part(taken) for taken in np.split(positions, np.cumsum(sizes[:-1], dtype=int))]


@rule("Concat")
def concat(call: Call) -> Value:
    axis = call.attributes["axis"]
    constants = [value for value in call.inputs if not isinstance(value, Tensor)]
    if len(constants) == len(call.inputs):
        return np.concatenate(constants, axis)
    views = call.graph.joined(call.inputs)
    return replace(views[0], index=np.concatenate([view.index for view in views], axis))


@rule("Expand")
def expand(call: Call) -> Value:
    shape = within_limit(np.broadcast_shapes(call.inputs[0].shape, tuple(call.integers("shape", 1))))
    return moved(call.inputs[0], lambda x: np.broadcast_to(x, shape))


@rule("Tile")
def tile(call: Call) -> Value:
    repeats = call.integers("repeats", 1)
    within_limit([size * count for size, count in zip(call.inputs[0].shape, repeats, strict=True)])
    return moved(call.inputs[0], lambda x: np.tile(x, repeats))
