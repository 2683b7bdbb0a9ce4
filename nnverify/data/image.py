"""An image file as a model's input."""

import io
import math
import re
import warnings
from fractions import Fraction
from typing import Any

import numpy as np

from nnverify.ir.errors import InputError
from nnverify.native.arrays import Floats

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def is_image(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(SUFFIXES)


def read_image(path: str, content: bytes, shape: tuple[int, ...], black: float, white: float) -> Floats:
    """In the model's layout; `shape` has no axis of length 1. Each value is the double nearest to its level."""
    pixels, top = _decode(path, content, shape)
    height, width, _ = pixels.shape
    is_grey = bool((pixels == pixels[..., :1]).all())
    layouts = [pixels.transpose(2, 0, 1), pixels, *([pixels[..., 0], pixels[..., 0].ravel()] if is_grey else [])]
    fitting = [layout for layout in layouts if layout.squeeze().shape == shape]
    if not fitting:
        raise _misfit(path, f"a {'grey' if is_grey else 'colour'} image", width, height, shape)
    levels, places = np.unique(fitting[0], return_inverse=True)
    values = [float(Fraction(black) + (Fraction(white) - Fraction(black)) * level / top) for level in levels.tolist()]
    return np.array(values)[places].reshape(shape)


def _misfit(path: str, kind: str, width: int, height: int, shape: tuple[int, ...]) -> InputError:
    cause = f"it is {kind}, {width} wide and {height} high, but the model's input has shape {list(shape)}"
    return InputError(
        path, cause + "; save it as .npy, in the model's order of channels" * (shape == (3 * width * height,))
    )


def _would_lose_bits(stored: Any) -> bool:
    """Pillow keeps 16 bits only in grey. Its plan for decoding tells what the file holds."""
    if stored.mode.startswith("I"):
        return False
    is_scaled = any(
        codec.startswith("ppm") and how[-1:] != (255,) and stored.mode != "1" for codec, *_, how in stored.tile
    )
    return is_scaled or any(re.search(";16[BLN]", str(how)) for *_, how in stored.tile)


def _decode(path: str, content: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Red, green and blue for each pixel, upright as a viewer shows them, and the level of white."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # refused below
            stored = Image.open(io.BytesIO(content))
        if stored.width * stored.height > math.prod(shape):  # known before any pixel is decoded
            raise _misfit(path, "an image", stored.width, stored.height, shape)
        if _would_lose_bits(stored):
            raise InputError(path, "its channels are not of 8 bits, and would be rounded to that; save it as .npy")
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            return np.repeat(np.asarray(image)[..., None], 3, axis=2), 65535
        pixels = np.asarray(image.convert("RGBA"))
    except UnidentifiedImageError:
        raise InputError(path, "is not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(path, f"the image cannot be read ({error})") from None
    if image.mode in ("I", "F"):
        raise InputError(path, "its 32-bit pixels have no fixed white; save them as .npy")
    if (pixels[..., 3] < 255).any():
        raise InputError(path, "it has transparent pixels, which have no one colour; save it on a background")
    return pixels[..., :3], 255
