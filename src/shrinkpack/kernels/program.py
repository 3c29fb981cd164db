"""What a kernel is told about a batch. The numbers are those of c/codes.h."""

from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_SIDE, MAX_VALUES = 1 << 21, 1 << 30  # of a sample, as in c/kernels.h

Shape = tuple[int, int, int]  # channels, height, width
Floats = NDArray[np.float32]

NO_ARGUMENTS, ONE, ZERO = (np.array(values, np.float32) for values in ([], [1], [0]))

# The types that the kernel reads and writes. Ids are a mask's: they keep all their 32 bits, which a float would not.
NUMBERS_IN = {"uint8": 0, "uint16": 1, "float32": 2}
NUMBERS_OUT = NUMBERS_IN | {"float16": 7, "bfloat16": 8}
IDS_IN = {"uint8": 3, "uint16": 4, "int32": 5, "int64": 6}
IDS_OUT = IDS_IN["int64"]


class Scaling(IntEnum):
    COPY = 0
    AFFINE = 1  # times gain, plus offset
    DIVIDE = 2  # by gain


class Instruction(NamedTuple):
    code: int
    arguments: Floats = NO_ARGUMENTS  # a row for each sample, or one for all. They may be a wider array's first columns
    shape: Shape = (1, 1, 1)
    mode: int = 0
    flags: int = 0
    gain: Floats = ONE  # this and the offset have one value, or one for each channel
    offset: Floats = ZERO
    when: NDArray[np.bool_] | None = None  # which samples get it


class Conversion(NamedTuple):
    """How a sample is stored, and how it is written out after the instructions."""

    type: int
    shape: Shape
    out_type: int
    out_shape: Shape
    scaling: int = Scaling.COPY
    gain: Floats = ONE
    offset: Floats = ZERO
    channels_last: bool = False


def as_planes(shape: tuple[int, ...]) -> Shape:
    *channels, height, width = (1, 1, *shape)
    return prod(channels), height, width


def fits_kernel(shape: tuple[int, ...]) -> bool:
    """With room for the frame that a warp adds."""
    channels, height, width = as_planes(shape)
    return max(channels, height, width) <= _MAX_SIDE and (
        0 < prod(shape) <= channels * (height + 3) * (width + 3) <= MAX_VALUES
    )


def floats(values: ArrayLike) -> Floats:
    return np.array(values, np.float32).reshape(-1)
