"""The augmentation kernels run these instructions. The numbers are those of c/codes.h.

An instruction's arguments differ from sample to sample. Its shape, mode, flags, gain and offset are the same for all.
"""

from enum import IntEnum, IntFlag

PADDINGS = ("constant", "edge", "reflect", "symmetric")
FILTERS = ("nearest", "nearest-exact", "bilinear", "bicubic")
RGBX = 10  # This is the type of a decoded JPEG, which has four bytes for each pixel.


class Code(IntEnum):
    """The comment beside each code lists a sample's arguments and, after a semicolon, what else the code uses."""

    CROP = 0  # top, left, which may be outside; shape, a mode of PADDINGS, offset as the fill
    FLIP_ACROSS = 1
    FLIP_DOWN = 2
    TRANSPOSE = 3
    RESIZE = 4  # top, left, height, width; shape, a mode of FILTERS, ANTIALIAS, LEVELS, CLAMP, gain
    WARP = 5  # a 2 x 3 matrix; a mode of FILTERS, gain, offset as the fill, a border, UNFADED, AS_PILLOW, CLAMP, LEVELS
    LINEAR = 6  # none; gain, offset
    TONE = 7  # brightness, contrast; CLAMP after the brightness, CONTRAST, gain
    SATURATE = 8  # factor
    HUE = 9  # shift
    GRAY = 10  # none; shape, for its channels
    ERASE = 11  # top, left, height, width, the bits of the key; offset as the fill; with NOISE, gain as its spread
    SOLARIZE = 12  # threshold
    POSTERIZE = 13  # the gain and offset that number the steps, the last number, the height of a step
    AUTOCONTRAST = 14
    EQUALIZE = 15
    SHARPEN = 16  # factor
    KEEP = 17  # weight
    MIX = 18  # weight; LAST
    PERSPECTIVE = 19  # a 3 x 3 matrix; as for WARP
    BLUR = 20  # sigma; shape, for the height and the width of its kernel; gain
    ADD_NOISE = 21  # the bits of the key, the standard deviation, the mean; CLAMP, COLOURLESS
    ONE_HOT = 22  # none; shape, whose width is the number of classes
    MEET = 23  # how many samples further on its partner is; its shape. The next two mix with the partner as it is here
    BLEND = 24  # the sample's own share; gain
    PASTE = 25  # top, left, height, width
    SCALE = 26  # as for RESIZE, and then its own new height and width, which the shape bounds
    WINDOW = 27  # as for CROP, and then its own new height and width, which the shape bounds
    LIFT = 28  # threshold, amount
    PERMUTE = 29  # where each of three channels comes from
    CURVE = 30  # a gain and an offset, whose result is held to 0..1, and a power; gain
    SHIFT_HSV = 31  # what is added to the hue, the saturation and the value
    TO_LAB = 32
    FROM_LAB = 33
    CLAHE = 34  # clip limit; shape, for the rows and the columns of its grid. It changes the first channel alone
    # The y and the x at which four samples meet, and for each of those, in reading order: how many samples further on
    # it is, and how far it moves down and across; offset as the fill. Only a program's first instruction can be this.
    TILES = 35


class Flag(IntFlag):
    ANTIALIAS = 1
    LEVELS = 2  # The values are uint8 levels. A resize rounds to them as torch does, and a warp reads them faster.
    CLAMP = 4  # Values are held between 0 and 1.
    CONTRAST = 8
    NOISE = 16
    UNFADED = 32  # A smooth warp blends with its fill as with any other pixel, where torchvision fades to it.
    LAST = 64
    AS_PILLOW = 128  # A smooth warp repeats the edge, and shows the fill wherever the source lies outside.
    FLAT = 256  # Noise has one value for each channel.
    COLOURLESS = 512  # Noise has one value for each pixel.


def border_flags(padding: str) -> int:
    """Return the flags with which a warp shows one of the PADDINGS outside the sample."""
    return PADDINGS.index(padding) << 10
