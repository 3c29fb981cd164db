"""The language of the augmentation kernel. The numbers are those of c/kernels.h."""

from enum import IntEnum, IntFlag
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_SIDE, MAX_VALUES = 1 << 21, 1 << 30  # of a sample, as in c/kernels.h

Shape = tuple[int, int, int]  # channels, height, width
Floats = NDArray[np.float32]

NO_ARGUMENTS, ONE, ZERO = (np.array(values, np.float32) for values in ([], [1], [0]))
PADDINGS = ("constant", "edge", "reflect", "symmetric")
FILTERS = ("nearest", "nearest-exact", "bilinear", "bicubic")

# The types that the kernel reads and writes. Ids are a mask's: they keep all their 32 bits, which a float would not.
NUMBERS_IN = {"uint8": 0, "uint16": 1, "float32": 2}
NUMBERS_OUT = NUMBERS_IN | {"float16": 7, "bfloat16": 8}
IDS_IN = {"uint8": 3, "uint16": 4, "int32": 5, "int64": 6}
IDS_OUT = IDS_IN["int64"]


class Code(IntEnum):
    """Beside each: a sample's arguments, and then what else it uses of the instruction."""

    CROP = 0  # top, left, which may be outside; shape, a mode of PADDINGS, offset as the fill
    FLIP_ACROSS = 1
    FLIP_DOWN = 2
    TRANSPOSE = 3
    RESIZE = 4  # top, left, height, width; shape, a mode of FILTERS, ANTIALIAS, LEVELS, CLAMP, gain
    WARP = 5  # a 2 x 3 matrix; a mode of FILTERS, gain, offset as the fill
    LINEAR = 6  # none; gain, offset
    TONE = 7  # brightness, contrast; CLAMP after the brightness, CONTRAST, gain
    SATURATE = 8  # factor
    HUE = 9  # shift
    GRAY = 10  # none; shape, for its channels
    ERASE = 11  # top, left, height, width, the bits of the key; offset as the fill; with NOISE, gain as its spread


class Flag(IntFlag):
    ANTIALIAS = 1
    LEVELS = 2  # round to uint8 levels as torch does
    CLAMP = 4  # to 0..1
    CONTRAST = 8
    NOISE = 16


class Scaling(IntEnum):
    COPY = 0
    AFFINE = 1  # times gain, plus offset
    DIVIDE = 2  # by gain


class Instruction(NamedTuple):
    code: int
    arguments: Floats = NO_ARGUMENTS  # a row for each sample, or one for all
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
