"""Which axis of an array's sample is which."""

import numpy as np

from shrinkpack.errors import DataError, UsageError
from shrinkpack.fields import ITEM_BYTES

_MOST_CHANNELS = 4  # an axis this short is taken for channels without being told


def detect_layout(shape: tuple[int, ...], asked: str, label: str) -> str:
    """One of "chw", "hwc", "hw" and "any" for a sample's shape."""
    text = "x".join(map(str, shape))
    if asked in ("classes", "flat"):
        raise UsageError(f"--layout {asked} is for trees. An array takes chw, hwc, hw or any.")
    if asked == "any" or len(shape) == len(asked) != len("auto"):
        return asked
    if len(shape) != 3:
        return "hw" if len(shape) == 2 else "any"
    first, middle, last = shape
    if (first <= _MOST_CHANNELS) != (last <= _MOST_CHANNELS):
        return "chw" if first <= _MOST_CHANNELS else "hwc"
    if first > _MOST_CHANNELS and (first < middle == last or first == middle > last):  # many bands of a square
        return "chw" if middle == last else "hwc"
    raise UsageError(
        f"{label}: a sample of {text} could have its channels first or last. "
        "Pass --layout chw or --layout hwc, or --layout any if it is not an image."
    )


def to_stored(rows: np.ndarray, layout: str, *, leading: int = 0) -> np.ndarray:
    """Put the channels first, behind `leading` axes that count samples."""
    if layout == "hw":
        return np.expand_dims(rows, leading)
    return np.moveaxis(rows, -1, leading) if layout == "hwc" else rows


def mask_layout(shape: tuple[int, ...], dtype: np.dtype, label: str) -> tuple[int, ...]:  # type: ignore[type-arg]
    """A mask's height and width, without the channel axis that it may have."""
    sides = shape if len(shape) == 2 else shape[1:] if shape[:1] == (1,) else shape[:2] if shape[2:] == (1,) else ()
    if len(sides) != 2 or dtype.kind not in "biu":
        raise DataError(
            f"{label}: a mask holds one whole number a pixel, but these are {dtype} of {'x'.join(map(str, shape))}. "
            "Convert them to class ids, or give them with --pair NAME=PATH."
        )
    return sides


def check_dtype(dtype: np.dtype, label: str) -> None:  # type: ignore[type-arg]
    if dtype.name not in ITEM_BYTES:
        raise DataError(f"{label}: a tensor cannot hold its dtype, {dtype}. Save it as numbers.")
