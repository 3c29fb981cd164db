"""From any mode to gray or RGB. A gray result stays one channel here; it is repeated after resizing, if at all."""

from typing import Any

import numpy as np
from PIL import Image

from shrinkpack.imaging.raster import ALPHA_MODES, Array, plain_pillow
from shrinkpack.imaging.spec import PixelSpec
from shrinkpack.imaging.values import cast, white


def has_colour(background: tuple[int, int, int]) -> bool:
    return len(set(background)) > 1


def background_values(spec: PixelSpec, channels: int, dtype: np.dtype[Any]) -> Array:
    """The background as one value a channel: its colour for three channels, and its brightness for any other count."""
    colour = np.array(spec.background) * (white(dtype) / 255)
    return cast(colour if channels == 3 else _luma(colour).repeat(channels), dtype)


def flatten_image(image: Image.Image, spec: PixelSpec) -> Image.Image:
    """An 8-bit image as L or RGB, by Pillow's own conversions."""
    image = plain_pillow(image)
    if image.mode == "CMYK":
        image = image.convert("RGB")
    elif image.mode in ("LA", "RGBA"):
        if image.mode == "LA" and not has_colour(spec.background):
            canvas = Image.new("L", image.size, spec.background[0])
        else:
            canvas = Image.new("RGB", image.size, tuple(spec.background))
        canvas.paste(image.convert("RGBA") if image.mode == "LA" and canvas.mode == "RGB" else image, mask=image)
        image = canvas
    return image.convert("L") if spec.channels == "1" and image.mode != "L" else image


def flatten_array(values: Array, mode: str, spec: PixelSpec) -> Array:
    """The same conversions for H x W x C values that are wider than 8 bits."""
    dtype, top = values.dtype, white(values.dtype)
    if mode == "CMYK":
        paper = top - values.astype(np.float32)
        values = paper[..., :3] * (paper[..., 3:] / top)
    elif mode in ALPHA_MODES:
        cover = values[..., -1:].astype(np.float32) / top
        background = background_values(spec, 3 if has_colour(spec.background) else 1, dtype)
        values = values[..., :-1] * cover + background * (1 - cover)
    if spec.channels == "1" and values.shape[2] == 3:
        values = _luma(values)
    return values if values.dtype == dtype else cast(values, dtype)


def _luma(rgb: Array) -> Array:
    """ITU-R 601, as Pillow has it. Not a matrix product, whose last bit would depend on the processor."""
    wide = rgb.astype(np.float64)
    return (wide[..., 0:1] * 299 + wide[..., 1:2] * 587 + wide[..., 2:3] * 114) / 1000
