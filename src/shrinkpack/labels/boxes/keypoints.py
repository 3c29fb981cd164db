"""This module finds which keypoints change places in a mirror image."""

import re
from collections.abc import Sequence

from shrinkpack.errors import DataError

MOST_KEYPOINTS = 1000  # One object may have this many.
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def flip_indices(names: Sequence[str], stated: object, file: str) -> tuple[int, ...] | None:
    """Return the order that the file states, or else that names such as left_eye and r_knee give, or else None."""
    if stated is not None:
        indices = [str(index) for index in stated] if isinstance(stated, list) else []
        if sorted(indices) != sorted(map(str, range(len(names)))):
            raise DataError(f"{file}: flip_idx must have each number from 0 to {len(names) - 1} once. Correct it.")
        return tuple(map(int, indices))
    keys = [re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", "_", name).lower() for name in names]
    others = [_SIDE.sub(lambda side: _OTHER[side[0]], key) for key in keys]
    return tuple(map(keys.index, others)) if others != keys and sorted(others) == sorted(set(keys)) else None
