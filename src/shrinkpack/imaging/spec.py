"""What to make of an image, and what was found in it. Needs neither numpy nor Pillow, so planning stays quick."""

from typing import Literal, NamedTuple

# Raise this whenever the same file and PixelSpec would give other pixels. Packs then decode again.
DECODER_VERSION = 1

FILTERS = ("bilinear", "bicubic", "lanczos", "box", "hamming", "nearest")


class PixelSpec(NamedTuple):
    """The pixel options.

    With channels "auto", an image stored as gray gets one channel and any other gets three. With "keep", every
    band stays a channel. `size` is (height, width), and None keeps the size.
    """

    size: tuple[int, int] | None = None
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    channels: Literal["auto", "1", "3", "keep"] = "auto"
    dtype: str = "uint8"
    range: tuple[float, float] | None = None
    filter: str = "bilinear"
    exact: bool = False
    background: tuple[int, int, int] = (0, 0, 0)


class MaskSpec(NamedTuple):
    """The mask options. `colours` pairs each (red, green, blue) of a colour mask with its id."""

    ignore_index: int = 255
    colours: tuple[tuple[tuple[int, int, int], int], ...] = ()


class Header(NamedTuple):
    """What a file says of itself. The size is upright: after EXIF orientation."""

    format: str
    height: int
    width: int
    mode: str  # for people: "gray", "gray+alpha", "palette", "RGB", "RGBA", "CMYK", ...
    bits: int  # of one sample
    gray: bool  # stored as gray
    bands: int
    frames: int = 1


class Notes(NamedTuple):
    """What decoding noticed that may deserve a warning."""

    peak: int | None = None  # the largest value of a 16-bit image that was scaled without a range
    nans: int = 0
    dropped_bands: int = 0  # bands beyond gray or colour and alpha, which only channels "keep" holds on to
