"""These records tell a kernel what to make of a batch. The numbers are those of c/codes.h."""

from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_SIDE, MAX_VALUES = 1 << 21, 1 << 30  # These bound a sample, as in c/kernels.h.

Shape = tuple[int, int, int]  # These are the channels, the height and the width.
Floats = NDArray[np.float32]

NO_ARGUMENTS, ONE, ZERO = (np.array(values, np.float32) for values in ([], [1], [0]))

# The kernels read and write these types. A mask's ids keep all their 32 bits, which a float would not.
NUMBERS_IN = {"uint8": 0, "uint16": 1, "float32": 2}
NUMBERS_OUT = NUMBERS_IN | {"float16": 7, "bfloat16": 8}
IDS_IN = {"uint8": 3, "uint16": 4, "int32": 5, "int64": 6}
IDS_OUT = IDS_IN["int64"]


class Scaling(IntEnum):
    COPY = 0
    AFFINE = 1  # This multiplies by the gain, and adds the offset.
    DIVIDE = 2  # This divides by the gain.


class Instruction(NamedTuple):
    """This is one step of a program. codes.py says what each code takes.

    `arguments` has a row for each sample, or one for all, and may be the first columns of a wider array. `gain` and
    `offset` have one value, or one for each channel. `when` says which samples get the step.
    """

    code: int
    arguments: Floats = NO_ARGUMENTS
    shape: Shape = (1, 1, 1)
    mode: int = 0
    flags: int = 0
    gain: Floats = ONE
    offset: Floats = ZERO
    when: NDArray[np.bool_] | None = None


class Conversion(NamedTuple):
    """This says how a sample is stored, and how it is written out after the instructions."""

    type: int
    shape: Shape
    out_type: int
    out_shape: Shape
    scaling: int = Scaling.COPY
    gain: Floats = ONE
    offset: Floats = ZERO
    channels_last: bool = False


def as_planes(shape: tuple[int, ...]) -> Shape:
    """Return any shape as channels, height and width."""
    *channels, height, width = (1, 1, *shape)
    return prod(channels), height, width


def fits_kernel(shape: tuple[int, ...]) -> bool:
    """Say whether a sample is within the kernels' limits, with room for the frame that a warp adds."""
    channels, height, width = as_planes(shape)
    framed_values = channels * (height + 3) * (width + 3)
    return prod(shape) > 0 and max(channels, height, width) <= _MAX_SIDE and framed_values <= MAX_VALUES


def floats(values: ArrayLike) -> Floats:
    return np.array(values, np.float32).reshape(-1)
