"""Padding and resizing."""

from collections.abc import Callable

import numpy as np

from nnverify.frontend.graph import Constant, Factor, Graph, Tensor, UnsupportedError, Value, moved, within_limit
from nnverify.frontend.linear import difference, scaled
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
    if mode != "constant" or not (pads > 0).any():
        x, pads = _cropped(x, pads), np.maximum(pads, 0)
    within_limit((np.maximum(pads, 0).sum(axis=1) + x.shape).tolist())
    if not pads.any():
        return x
    if mode != "constant":
        return moved(x, lambda array: np.pad(array, pads, mode))

    def filled(arrays: list[Constant]) -> Constant:
        return np.pad(arrays[0], np.maximum(pads, 0), constant_values=arrays[1].item())

    given = call.optional(2)
    filler = np.array(call.attributes.get("value", 0), x.dtype) if given is None else given
    return _cropped(call.graph.combined([x, filler], filled), pads)


def _cropped(x: Value, pads: Constant) -> Value:
    kept = tuple(slice(max(-a, 0), max(size + min(b, 0), 0)) for size, (a, b) in zip(x.shape, pads, strict=True))
    return moved(x, lambda array: array[kept])


@rule("Resize", "Upsample", limits="the nearest or the linear mode, without antialiasing")
def resize(call: Call) -> Value:
    x, mode = call.inputs[0], call.attributes.get("mode", b"nearest")
    if mode not in (b"nearest", b"linear", b"bilinear") or call.attributes.get("antialias"):
        raise UnsupportedError("its mode is cubic, or it antialiases")
    for axis, places in _places(call).items():
        if mode != b"nearest":
            call.real()
            x = _interpolated(call.graph, x, axis, places)
        elif call.opset > 10:
            x = _taken(x, axis, _NEAREST[call.attributes.get("nearest_mode", b"round_prefer_floor")](places))
        else:
            x = _taken(x, axis, np.ceil(places) if len(places) < x.shape[axis] else np.floor(places))
    return x


def _taken(x: Value, axis: int, places: Constant) -> Value:
    return moved(x, lambda array: array.take(places.astype(int), axis, mode="clip"))


def _interpolated(graph: Graph, x: Value, axis: int, places: Constant) -> Tensor:
    """A runtime may round a place otherwise, by some units for each element of the axis, and so each weight."""
    places = np.clip(places.astype(float), 0, x.shape[axis] - 1)
    start, trailing = np.floor(places), [1] * (len(x.shape) - 1 - axis % len(x.shape))
    a, b = (_taken(x, axis, start + step) for step in (0, 1))
    rise = scaled(graph, difference(graph, b, a, exact=True), Factor((places - start).reshape(-1, *trailing)), 0)
    terms = [graph.term(graph.tensor(part), rise.shape) for part in (a, rise, b)]
    terms.append(graph.term(graph.tensor(b), rise.shape, Factor(-np.ones(()))))  # b − b rounds in proportion to b
    return graph.affine(terms, np.zeros(rise.shape), 4 * x.shape[axis] + 8, x.dtype)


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
    if np.all(new == old) and np.any(scales != 1):
        raise UnsupportedError("runtimes disagree on a scale that leaves the size as it is")
    if mode == b"half_pixel_symmetric" and call.attributes.get("mode", b"nearest") == b"nearest":
        raise UnsupportedError("runtimes disagree on which element is nearest in this mode")
    lengths = zip(axes, old, new, scales, strict=True)
    return {axis: _transformed(mode, m, n, scale) for axis, m, n, scale in lengths if scale != 1 or m != n}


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
