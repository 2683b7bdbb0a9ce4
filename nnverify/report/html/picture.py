"""A counterexample as three pictures: the original, the changed one, and their difference."""

import io
import math
from base64 import b64encode
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave

from nnverify.native.arrays import Indices, Vector

_LEAST_SIDE = 8


class Pictures(NamedTuple):
    original: str  # data URLs
    changed: str
    difference: str
    shape: tuple[int, ...]  # height, width, channels
    change: float  # the largest
    has_original: bool  # or else all pixels have one range, and its middle stands in


def pictures_of(
    shape: tuple[int, ...], values: Vector, lower: Vector, upper: Vector, sample: Vector | None = None
) -> Pictures | None:
    """None if the tensor is no image. `sample` is the original, where that is known."""
    layouts = _layouts(shape)
    if not layouts or not np.isfinite(upper - lower).all():
        return None
    # In the right layout, neighbouring pixels are most alike.
    layout = min(layouts, key=lambda layout: _roughness((lower + upper)[layout]))
    changed, lower, upper = values[layout], lower[layout], upper[layout]
    original = _original(lower, upper) if sample is None else sample[layout]
    change = float(np.abs(changed - original).max())
    black, white = _levels(lower, upper)
    before, after = ((image - black) / np.where(white > black, white - black, 1) for image in (original, changed))
    difference = 0.5 + (changed - original) / (2 * change or 1)
    if layout.shape[2] == 1:
        difference = colormaps["RdBu_r"](difference[:, :, 0])[:, :, :3]
    has_original = sample is not None or bool(np.ptp(original, axis=(0, 1)).any())
    return Pictures(_png(before), _png(after), _png(difference), layout.shape, change, has_original)


def _layouts(shape: tuple[int, ...]) -> list[Indices]:
    """Each way to read the tensor as an image: its elements' indices, by row, column and channel."""
    sides, size = [side for side in shape if side != 1], math.prod(shape)
    indices = np.arange(size)
    if len(sides) == 1:
        grey, colour = math.isqrt(size), math.isqrt(size // 3)
        shapes = [(grey, grey), (3, colour, colour), (colour, colour, 3)]
    else:
        shapes = [tuple(sides)]
    tensors = [indices.reshape(shape) for shape in shapes if math.prod(shape) == size]
    layouts = [tensor[:, :, None] for tensor in tensors if tensor.ndim == 2]
    layouts += [np.moveaxis(tensor, 0, 2) for tensor in tensors if tensor.ndim == 3] + tensors
    return [it for it in layouts if it.ndim == 3 and it.shape[2] in (1, 3) and min(it.shape[:2]) >= _LEAST_SIDE]


def _roughness(image: Vector) -> float:
    return float(sum(np.abs(np.diff(image, axis=axis)).mean() for axis in (0, 1)))


def _original(lower: Vector, upper: Vector) -> Vector:
    """The centre of the ball that the box was cut from.

    A range that ends at its channel's least or greatest value may have been clipped there, so its other end is the
    one that lies a radius from the centre. If all are clipped, as in a black and white image, the widest is taken
    to start at the centre.
    """
    is_low, is_high = lower == lower.min(axis=(0, 1)), upper == upper.max(axis=(0, 1))
    whole = np.where(is_low | is_high, 0, upper - lower).max(axis=(0, 1)) / 2
    radius = np.where(whole > 0, whole, (upper - lower).max(axis=(0, 1)))
    centre = np.select([is_low & ~is_high, is_high & ~is_low], [upper - radius, lower + radius], (lower + upper) / 2)
    return np.clip(centre, lower, upper)


def _levels(lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
    """The values shown as black and white. Values below -1 have been standardised, and that is done by channel."""
    axes = (0, 1) if lower.min() < -1 else None
    return lower.min(axis=axes), upper.max(axis=axes)


def _png(image: Vector) -> str:
    colours = np.broadcast_to(np.clip(np.nan_to_num(image), 0, 1), (*image.shape[:2], 3))
    content = io.BytesIO()
    imsave(content, np.rint(255 * colours).astype(np.uint8), format="png", origin="upper")
    return f"data:image/png;base64,{b64encode(content.getvalue()).decode()}"
