"""The workers reduce each decoded thumbnail to the few hundred bytes that the checks need."""

import hashlib
from collections.abc import Sequence

import numpy as np

# Images are measured at this size, stretched, so that a resized copy gives the same thumbnail.
THUMBNAIL = (32, 32)

MEASURE = np.dtype(
    [
        ("digest", "S16"),  # of the file's bytes
        ("shades", np.uint8, (16, 16)),
        ("tints", np.uint8, (3, 4, 4)),
        ("mean", np.float32),  # brightness, 0..255
        ("darkest", np.uint8),
        ("brightest", np.uint8),
        ("blank", np.bool_),
        ("colourless", np.bool_),
        ("absolute", np.bool_),  # False for floats with no known white, whose brightness means nothing
    ]
)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_NOISE = 2  # levels that rounding and compression add to a flat or a gray image


def content_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def to_levels(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return C x H x W pixels as one or three channels of bytes, and whether 255 is true white and not their peak."""
    absolute = True
    if len(pixels) not in (1, 3):
        pixels = pixels.mean(0, keepdims=True).astype(pixels.dtype)
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        low, high = values.min(), values.max()
        absolute = bool(pixels.dtype.kind == "f" and low >= 0 and high <= 1)
        if not absolute:
            values = (values - low) / (high - low or 1)
        pixels = np.rint(values * 255).astype(np.uint8)
    return pixels, absolute


def measure(thumbnails: Sequence[np.ndarray], digests: Sequence[bytes]) -> np.ndarray:
    """Return a MEASURE record for each C x 32 x 32 thumbnail. It takes many, as the calls cost more than the sums."""
    count = len(thumbnails)
    records = np.zeros(count, MEASURE)
    levels = np.empty((count, 3, *THUMBNAIL), np.uint8)
    for at, thumbnail in enumerate(thumbnails):
        levels[at], records["absolute"][at] = to_levels(thumbnail)
    values = levels.astype(np.float32)
    luma = np.einsum("nchw,c->nhw", values, _LUMA)
    records["digest"] = digests
    records["shades"] = np.rint(halved(luma))
    records["tints"] = np.rint(halved(halved(halved(values))))
    records["mean"] = luma.mean((1, 2))
    records["darkest"] = np.rint(luma.min((1, 2)))
    records["brightest"] = levels.max((1, 2, 3))
    records["blank"] = np.ptp(levels, axis=(2, 3)).max(1) <= _NOISE
    records["colourless"] = np.ptp(levels, axis=1).max((1, 2)) <= _NOISE
    records["colourless"] &= [len(thumbnail) == 3 for thumbnail in thumbnails]  # Other bands were averaged.
    return records


def halved(values: np.ndarray) -> np.ndarray:
    """Return the means of 2 x 2 blocks of the last two axes."""
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4
