"""Operators that only move elements. Each runs on a constant itself, and on a tensor's indices."""

import math

import numpy as np

from nnverify.frontend.graph import Constant, RefusedError, UnsupportedError, Value, moved, within_limit
from nnverify.frontend.operators.table import Call, rule


@rule("Identity")
def identity(call: Call) -> Value:
    return call.inputs[0]


@rule("Dropout")
def dropout(call: Call) -> list[Value]:
    if call.constant(2):
        raise RefusedError("it is in training mode; export the model for inference")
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


@rule("Gather", limits="constant indices")
def gather(call: Call) -> Value:
    indices, axis, others = np.asarray(call.constant(1)), call.attributes.get("axis", 0), list(call.inputs[0].shape)
    del others[axis]
    within_limit([*indices.shape, *others])
    return moved(call.inputs[0], lambda x: x.take(indices, axis))


@rule("Split")
def split(call: Call) -> list[Value]:
    axis, count = call.attributes.get("axis", 0), len(call.node.output)
    positions = np.arange(call.inputs[0].shape[axis])
    sizes = call.integers("split", 1) or [math.ceil(len(positions) / count)] * count

    def part(taken: Constant) -> Value:
        return moved(call.inputs[0], lambda x: x.take(taken, axis))

    return [part(taken) for taken in np.split(positions, np.cumsum(sizes[:-1], dtype=int))]


@rule("Concat")
def concat(call: Call) -> Value:
    return call.graph.combined(call.inputs, lambda arrays: np.concatenate(arrays, call.attributes["axis"]))


@rule("Expand")
def expand(call: Call) -> Value:
    shape = within_limit(np.broadcast_shapes(call.inputs[0].shape, tuple(call.integers("shape", 1))))
    return moved(call.inputs[0], lambda x: np.broadcast_to(x, shape))


@rule("Tile")
def tile(call: Call) -> Value:
    repeats = call.integers("repeats", 1)
    within_limit([size * count for size, count in zip(call.inputs[0].shape, repeats, strict=True)])
    return moved(call.inputs[0], lambda x: np.tile(x, repeats))


@rule("GatherElements", limits="constant indices")
def gather_elements(call: Call) -> Value:
    places = _element_places(call)
    return moved(call.inputs[0], lambda x: x[places])


@rule("GatherND", limits="constant indices")
def gather_slices(call: Call) -> Value:
    indices = np.asarray(call.constant(1))
    batch = np.indices(indices.shape[:-1], sparse=True)[: call.attributes.get("batch_dims", 0)]
    within_limit([*indices.shape[:-1], *call.inputs[0].shape[len(batch) + indices.shape[-1] :]])
    return moved(call.inputs[0], lambda x: x[(*batch, *np.moveaxis(indices, -1, 0))])


@rule("ScatterND", "ScatterElements", limits="constant indices, and no reduction")
def scatter(call: Call) -> Value:
    if call.attributes.get("reduction", b"none") != b"none":
        raise UnsupportedError("it reduces its updates")
    is_by_slice = call.operator == "ScatterND"
    places = tuple(np.moveaxis(np.asarray(call.constant(1)), -1, 0)) if is_by_slice else _element_places(call)

    def updated(arrays: list[Constant]) -> Constant:
        result = arrays[0].copy()
        result[places] = arrays[1]
        return result

    return call.graph.combined([call.inputs[0], call.inputs[2]], updated)


def _element_places(call: Call) -> tuple[Constant, ...]:
    indices = np.asarray(call.constant(1))
    places: list[Constant] = list(np.indices(indices.shape, sparse=True))
    places[call.attributes.get("axis", 0)] = indices
    return tuple(places)


@rule("Trilu")
def triangle(call: Call) -> Value:
    x, (k,) = call.inputs[0], call.integers("k", 1, [0])
    rows, columns = np.indices(x.shape[-2:])
    kept = columns - rows >= k if call.attributes.get("upper", 1) else columns - rows <= k
    return call.graph.combined([x, np.zeros((), x.dtype)], lambda arrays: np.where(kept, arrays[0], arrays[1]))


@rule("DepthToSpace", "SpaceToDepth")
def shuffle_pixels(call: Call) -> Value:
    (n, c, h, w), k = call.inputs[0].shape, call.attributes["blocksize"]
    blocks_first = call.attributes.get("mode", b"DCR") == b"DCR"
    if call.operator == "SpaceToDepth":
        split, order = (n, c, h // k, k, w // k, k), (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
        return moved(call.inputs[0], lambda x: x.reshape(split).transpose(order).reshape(n, -1, h // k, w // k))
    split = (n, k, k, -1, h, w) if blocks_first else (n, -1, k, k, h, w)
    order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
    return moved(call.inputs[0], lambda x: x.reshape(split).transpose(order).reshape(n, -1, h * k, w * k))
