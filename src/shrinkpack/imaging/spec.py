"""These records say what to make of an image and what was found in it. They need neither numpy nor Pillow."""

from typing import Any, Literal, NamedTuple

# Raising this makes every pack decode everything again. For one format, raise its `revision` in DECODERS.
DECODER_VERSION = 1

FILTERS = ("bilinear", "bicubic", "lanczos", "box", "hamming", "nearest")


class PixelSpec(NamedTuple):
    """This record holds the pixel options.

    With channels "auto", an image stored as gray gets one channel and any other gets three. With "keep", every
    band stays a channel. `size` is (height, width), and None keeps the size.
    """

    size: tuple[int, int] | None = None
    fit: Literal["stretch", "crop", "pad", "short", "long"] = "stretch"
    channels: Literal["auto", "1", "3", "keep"] = "auto"
    dtype: str = "uint8"
    range: tuple[float, float] | None = None
    filter: str = "bilinear"
    exact: bool = False
    background: tuple[int, int, int] = (0, 0, 0)

    @property
    def keeps_shape(self) -> bool:
        """Say whether `size` is for one side only, so that images keep their aspect ratios."""
        return self.fit in ("short", "long")

    def for_image(self, height: int, width: int) -> "PixelSpec":
        """Return the spec with this image's own size. The other side is rounded down, as by torchvision's Resize."""
        if not self.keeps_shape or not self.size:
            return self
        side = (min if self.fit == "short" else max)(height, width)
        new = min(self.size[0], side)
        return self._replace(size=(max(height * new // side, 1), max(width * new // side, 1)), fit="stretch")


class Encoding(NamedTuple):
    """This record says how a pack stores its images as files."""

    format: Literal["jpeg", "png"]
    quality: int = 90

    @classmethod
    def of(cls, format: Any, quality: int | None) -> "Encoding | None":
        """Return the encoding that --encode and --quality ask for, if any."""
        if not format:
            return None
        return cls(format, quality) if format == "jpeg" and quality else cls(format)


# Asks a decoder for the numbers as they are stored, and not for the picture that they stand for.
STORED_NUMBERS = PixelSpec(channels="keep", dtype="stored")


class MaskSpec(NamedTuple):
    """This record holds the mask options. `colours` pairs each (red, green, blue) of a colour mask with its id."""

    ignore_index: int = 255
    colours: tuple[tuple[tuple[int, int, int], int], ...] = ()
    is_binary: bool = False  # 255 is the foreground, and becomes 1


class Header(NamedTuple):
    """A header is what a file says of itself. Its size is the one after the EXIF orientation is applied."""

    format: str
    height: int
    width: int
    mode: str  # for people: "gray", "gray+alpha", "palette", "RGB", "RGBA", "CMYK", ...
    bits: int  # of one sample
    gray: bool  # stored as gray
    bands: int
    frames: int = 1
    orientation: int = 1  # as EXIF numbers it

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class MaskIds(NamedTuple):
    """This record holds the ids of one mask, before any padding."""

    ids: tuple[int, ...]  # in order; of very many, the first and the last
    colours: tuple[tuple[int, int], ...] = ()  # (0xrrggbb, id), where the file gives an id a colour
    is_blended: bool = False


class Notes(NamedTuple):
    """This record holds what decoding noticed that may become a finding."""

    peak: int | None = None  # the largest value of a 16-bit image that was scaled without a range
    nans: int = 0
    dropped_bands: int = 0  # bands beyond gray or colour and alpha, which only channels "keep" holds on to
    has_false_alpha: bool = False  # the band that was taken for alpha looks like a picture
    has_hidden_ink: bool = False  # what is drawn on its transparency has the colour of the background
    mask: MaskIds | None = None


NO_NOTES = Notes()
