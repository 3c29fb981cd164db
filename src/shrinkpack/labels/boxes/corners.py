"""This module turns the four numbers of a box into its corners, as --box-format says."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def to_corners(numbers: ArrayLike, format: str) -> NDArray[np.float64]:
    """Return the left, top, right and bottom of each box, in the units that it has."""
    boxes = np.asarray(numbers, np.float64).reshape(-1, 4)
    start, rest = boxes[:, :2], boxes[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):  # A number that is not finite is found later.
        if format.startswith("cxcywh"):
            return np.hstack([start - rest / 2, start + rest / 2])
        return np.hstack([start, start + rest]) if format.startswith("xywh") else boxes


def is_relative(format: str) -> bool:
    return format.endswith("-relative")
