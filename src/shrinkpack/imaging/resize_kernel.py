"""The kernel resizes with Pillow's bilinear, bicubic and Lanczos filters, to the same bytes and much faster."""

from functools import cache, lru_cache
from math import ceil

import numpy as np
from PIL import Image

from shrinkpack import kernels
from shrinkpack.imaging.raster import Array, image_to_array

_RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_SIDES = range(64, 4097)  # for a smaller result, the weights cost more than the kernel saves


def resize_by_kernel(image: Image.Image, height: int, width: int, filter: str) -> Array | None:
    """Return the whole image resized, as H x W x C, or None where Pillow should do it."""
    fits = all(side in _SIDES for side in (height, width, *image.size)) and image.mode in ("L", "RGB")
    is_across_first = image.height - height <= 2 * max(image.width - width, 0)  # or Pillow 13 goes down first
    if not (fits and is_across_first and kernels.enabled and filter in _RADII and _agrees_with_pillow()):
        return None
    return _resample(image, height, width, filter)


def _resample(image: Image.Image, height: int, width: int, filter: str) -> Array:
    pixels = image_to_array(image)
    out = np.empty((height, width, pixels.shape[2]), np.uint8)
    across, down = _taps(image.width, width, filter), _taps(image.height, height, filter)
    kernels.native.resample(pixels, pixels.shape, (across, across.shape[1]), (down, down.shape[1]), out)
    return out


@lru_cache(1024)
def _taps(source: int, count: int, filter: str) -> Array:
    """Return for each output pixel its first source pixel, how many it has, and their weights as shares of 2^22."""
    scale = source / count
    radius = _RADII[filter] * max(scale, 1)
    centres = (np.arange(count)[:, None] + 0.5) * scale
    first, stop = (np.clip(centres + reach + 0.5, 0, source).astype(np.int32) for reach in (-radius, radius))
    places = first + np.arange(2 * ceil(radius) + 1)
    x = np.abs((places - centres + 0.5) * (1 / max(scale, 1)))
    if filter == "bilinear":
        weights = np.maximum(1 - x, 0)
    elif filter == "bicubic":
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
    else:
        weights = np.sinc(x) * np.sinc(x / 3) * (x < 3)
    weights *= places < stop
    weights = weights / weights.cumsum(1)[:, -1:] * 2**22  # summed in order, as Pillow does
    return np.hstack([first, stop - first, (weights + np.copysign(0.5, weights)).astype(np.int32)])


@cache
def _agrees_with_pillow() -> bool:
    """Say whether this Pillow rounds as the kernel does, which Pillow-SIMD does not.

    A pack's bytes must not depend on whether the kernels are built.
    """
    noise = Image.frombytes("RGB", (61, 47), (np.arange(61 * 47 * 3) ** 2 % 251).astype(np.uint8).tobytes())
    return all(
        _resample(noise, 29, 37, name).tobytes() == noise.resize((37, 29), Image.Resampling[name.upper()]).tobytes()
        for name in _RADII
    )
