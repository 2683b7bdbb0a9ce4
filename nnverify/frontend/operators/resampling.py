"""Padding and resizing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnverify.frontend.graph import Constant, Tensor, UnsupportedError, Value, within_limit
from nnverify.frontend.operators.layout import moved
from nnverify.frontend.operators.table import Call, rule

_NEAREST: dict[bytes, Callable[[Constant], Constant]] = {
    b"round_prefer_floor": lambda place: np.ceil(place - 0.5),
    b"round_prefer_ceil": lambda place: np.floor(place + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}


@rule("Pad")
def pad(call: Call) -> Value:
    x, mode = call.inputs[0], call.attributes.get("mode", b"constant").decode()
    pads = np.zeros((len(x.shape), 2), int)
    pads[list(call.integers("axes", 3, range(len(x.shape))))] = np.reshape(call.integers("pads", 1), (2, -1)).T
    kept = tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, pads, strict=True))
    x, pads = moved(x, lambda array: array[kept]), np.maximum(pads, 0)
    within_limit((pads.sum(axis=1) + x.shape).tolist())
    if not pads.any():
        return x
    if mode != "constant":
        return moved(x, lambda array: np.pad(array, pads, mode))
    given = call.slots[2] if len(call.slots) > 2 else None
    filler = np.array(call.attributes.get("value", 0), x.dtype) if given is None else given
    if not isinstance(x, Tensor) and not isinstance(filler, Tensor):
        return np.pad(x, pads, constant_values=filler.item())
    inside, outside = call.graph.joined([x, filler])
    return replace(inside, index=np.pad(inside.index, pads, constant_values=outside.index.item()))


@rule("Resize", "Upsample")
def resize(call: Call) -> Value:
    x = call.inputs[0]
    if call.attributes.get("mode", b"nearest") != b"nearest":
        raise UnsupportedError("only the nearest mode is supported")
    for axis, places in _places(call).items():
        rounding = _NEAREST[call.attributes.get("nearest_mode", b"round_prefer_floor" if call.opset > 10 else b"floor")]
        if call.opset <= 10 and len(places) < x.shape[axis]:
            rounding = np.ceil
        taken = np.clip(rounding(places), 0, x.shape[axis] - 1).astype(int)
        x = moved(x, lambda array, taken=taken, axis=axis: array.take(taken, axis))  # type: ignore[misc]
    return x


def _places(call: Call) -> dict[int, Constant]:
    """For each axis that changes, where its outputs lie in the input. Runtimes compute these in float32."""
    shape = call.inputs[0].shape
    axes = call.attributes.get("axes", range(len(shape)))
    old = np.array([shape[axis] for axis in axes], np.float32)
    if sizes := call.integers("sizes", 3):
        new = np.array(sizes, np.float32)
        scales = new / old
        if (policy := call.attributes.get("keep_aspect_ratio_policy", b"stretch")) != b"stretch":
            scales[:] = scales.min() if policy == b"not_larger" else scales.max()
            new = np.floor(scales * old + 0.5)
    else:
        scales = np.array(call.integers("scales", 2 if call.opset > 10 else 1), np.float32)
        new = np.floor(scales * old)
    within_limit([*new.astype(int).tolist(), int(np.prod(shape) // old.prod())])
    mode = call.attributes.get("coordinate_transformation_mode", b"half_pixel" if call.opset > 10 else b"asymmetric")
    lengths = zip(axes, old, new, scales, strict=True)
    return {axis: _transformed(mode, m, n, scale) for axis, m, n, scale in lengths if scale != 1}


def _transformed(mode: bytes, old: np.float32, new: np.float32, scale: np.float32) -> Constant:
    outputs = np.arange(new, dtype=np.float32)
    centred = (outputs + 0.5) / scale - 0.5
    places: dict[bytes, Constant] = {
        b"asymmetric": outputs / scale,
        b"half_pixel": centred,
        b"half_pixel_symmetric": old / 2 * (1 - new / (scale * old)) + centred,
        b"pytorch_half_pixel": centred * (new > 1),
        b"tf_half_pixel_for_nn": (outputs + 0.5) / scale,
        b"align_corners": outputs * (old - 1) / np.maximum(new - 1, 1),
    }
    if mode not in places:
        raise UnsupportedError(f"the coordinate transformation {mode.decode()} is not supported")
    return places[mode]
