"""The values of a file are brought to the pack's range here, and then to gray or RGB.

Nothing is clipped unless a range was given. A gray result stays one channel here, and is repeated after resizing.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from shrinkpack.errors import WithRemedy
from shrinkpack.imaging.errors import ImageError
from shrinkpack.imaging.raster import ALPHA_MODES, Array, plain_pillow
from shrinkpack.imaging.spec import Notes, PixelSpec

# Floats that were computed overshoot 0..1 by a rounding error. Half an 8-bit level forgives that and no more.
_SLACK = 0.5 / 255


def white(dtype: np.dtype[Any]) -> int:
    """Return the value of full brightness."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return floats as `dtype`, rounded and held within its limits unless it is a float itself."""
    if dtype.kind != "f":
        lowest = np.iinfo(dtype).min if dtype.kind == "i" else 0
        if dtype.itemsize > 2:
            values = values.astype(np.float64)
        # The float nearest to the top of a 64-bit type lies above it, so step down to the one below.
        highest = np.nextafter(float(white(dtype)), 0) if dtype.itemsize == 8 else white(dtype)
        values = np.rint(np.nan_to_num(values.clip(lowest, highest), copy=False))
    return values.astype(dtype, copy=False)


def stretch(values: Array, low: float, high: float, dtype: np.dtype[Any]) -> Array:
    """Map low..high on to black..white in `dtype`, clipping what lies outside."""
    if values.dtype == dtype and dtype.kind == "u" and (low, high) == (0, white(dtype)):
        return values
    if values.dtype == np.uint16 and dtype == np.uint8 and (low, high) == (0, 65535):
        # value / 257, rounded, without leaving 16 bits: several times quicker than a table.
        rounded = np.minimum(values, 65535 - 128)
        rounded += 128
        rounded //= 257
        return rounded.astype(dtype)
    if _has_white(values.dtype):
        return level_table(white(values.dtype), low, high, dtype)[values.astype(f"u{values.itemsize}", copy=False)]
    return _stretch_floats(values, low, high, dtype)


def map_values(values: Array, maximum: int | None, spec: PixelSpec) -> tuple[Array, Notes]:
    """Bring gray or colour values to `spec.dtype`. `maximum` is the value of white, if the file states one."""
    source = values.dtype
    target = source if spec.dtype == "keep" else np.dtype(spec.dtype)
    notes = Notes(nans=int(np.count_nonzero(np.isnan(values)))) if source.kind == "f" else Notes()
    if source.kind not in "biuf" and (source != target or spec.range):
        raise ImageError(f"{source} values cannot become {target} pixels. Make them real first", "unsupported")
    if spec.range:
        return stretch(values, *spec.range, target), notes
    if source == target and not (maximum and source == np.uint8):
        return values, notes
    if _has_white(source):
        if source == np.uint16 and maximum in (None, 65535):
            notes = Notes(peak=int(values.max()))
        return stretch(values, 0, maximum or white(source), target), notes
    if target.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(target), notes
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if low < -_SLACK or high > 1 + _SLACK:
        raise ImageError(
            WithRemedy(
                f"its {source} values run from {low:g} to {high:g}, not within 0..1. "
                "Pass --range LO,HI to say which are black and white, or --dtype float32 to keep them"
            ),
            "range",
        )
    return stretch(values, 0, 1, target), notes


def _has_white(dtype: np.dtype[Any]) -> bool:
    """Say whether pictures in this type use its whole span, as those in signed, 32-bit and float types do not."""
    return dtype.kind in "bu" and dtype.itemsize <= 2


@lru_cache(maxsize=16)
def level_table(top: int, low: float, high: float, dtype: np.dtype[Any]) -> Array:
    """Return what `stretch` makes of each whole number up to `top`."""
    return _stretch_floats(np.arange(top + 1), low, high, dtype)


def _stretch_floats(values: Array, low: float, high: float, dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN is counted like any other
        shares = values.astype(np.float64)
    shares.clip(min(low, high), max(low, high), out=shares)
    shares -= low
    shares *= white(dtype)
    shares /= high - low
    return cast(shares, dtype)


def has_colour(background: tuple[int, int, int]) -> bool:
    return len(set(background)) > 1


def background_values(spec: PixelSpec, channels: int, dtype: np.dtype[Any]) -> Array:
    """Return a value for each channel: the colour of the background for three, and its brightness otherwise."""
    colour = np.array(spec.background) * (white(dtype) / 255)
    return cast(colour if channels == 3 else _luma(colour).repeat(channels), dtype)


def flatten_image(image: Image.Image, spec: PixelSpec) -> Image.Image:
    """Return an 8-bit image as L or RGB, by Pillow's own conversions."""
    image = plain_pillow(image)
    if image.mode == "CMYK":
        image = image.convert("RGB")
    elif image.mode in ("LA", "RGBA"):
        if image.mode == "LA" and not has_colour(spec.background):
            flat = Image.new("L", image.size, spec.background[0])
        else:
            flat = Image.new("RGB", image.size, tuple(spec.background))
        flat.paste(image.convert("RGBA") if image.mode == "LA" and flat.mode == "RGB" else image, mask=image)
        image = flat
    return image.convert("L") if spec.channels == "1" and image.mode != "L" else image


def flatten_array(values: Array, mode: str, spec: PixelSpec) -> Array:
    """Convert H x W x C values of more than 8 bits as `flatten_image` converts an image."""
    dtype = values.dtype
    top = white(values.dtype)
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
    """Return the brightness by ITU-R 601, as Pillow does. The last bit of a matrix product would vary by processor."""
    wide = rgb.astype(np.float64)
    return (wide[..., 0:1] * 299 + wide[..., 1:2] * 587 + wide[..., 2:3] * 114) / 1000
