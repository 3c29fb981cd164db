"""The bytes of a file are decoded here to its header, its pixels or its mask ids."""

import errno
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from importlib import import_module
from io import BytesIO
from typing import BinaryIO, NamedTuple, NoReturn

import numpy as np

from shrinkpack.errors import WithRemedy
from shrinkpack.imaging.convert import convert_raster, has_hidden_ink
from shrinkpack.imaging.decoders import PREFIX_BYTES, find_decoder
from shrinkpack.imaging.errors import ImageError, ends_early
from shrinkpack.imaging.masks import colours_of_ids, fit_mask, read_ids
from shrinkpack.imaging.raster import ALPHA_MODES, FULL_SIZE, PILLOW_MODES, Array, Opened, Raster, as_array
from shrinkpack.imaging.spec import STORED_NUMBERS, Header, MaskSpec, Notes, PixelSpec
from shrinkpack.imaging.values import white

MAX_PIXELS = 500_000_000

Gate = Callable[[int], AbstractContextManager[object]]

# How the libraries behind the decoders say that a file is too short.
_WORDS_FOR_SHORT = ("truncated", "not enough image data", "unexpected end", "less than expected")

# glibc hands large blocks back to the system when they are freed, so each image would fault its pages in afresh. Once
# a block of this size has been freed, it keeps smaller ones for reuse. These pages are never touched.
np.empty(30 << 20, np.uint8)


class Decoded(NamedTuple):
    pixels: Array
    header: Header
    notes: Notes


def probe(file: BinaryIO) -> Header:
    """Read the header of a seekable file. Damage further on is found only by decoding."""
    return _open(file).header


def decode(
    data: bytes, spec: PixelSpec, *, max_pixels: int = MAX_PIXELS, gate: Gate | None = None, turn: int = 1
) -> Decoded:
    """Return the C x H x W pixels of a file. `gate(pixel count)` is entered round the part that needs memory.

    `turn` is an EXIF orientation to apply if the file has none of its own.
    """
    file = BytesIO(data)
    opened = _open(file)
    with _enter_gate(opened.header, max_pixels, gate):
        raster, header = _read(opened, file, spec, turn)
        has_false_alpha = header.mode in ALPHA_MODES and spec.channels != "keep" and _is_false_alpha(raster, header)
        pixels, notes = convert_raster(raster, header.height, header.width, spec)
        if header.mode in ALPHA_MODES or header.mode == "palette":
            notes = notes._replace(has_hidden_ink=has_hidden_ink(pixels, spec, partial(_render, data)))
    return Decoded(pixels, header, notes._replace(has_false_alpha=True) if has_false_alpha else notes)


def decode_mask(
    data: bytes,
    spec: PixelSpec,
    mask: MaskSpec,
    *,
    max_pixels: int = MAX_PIXELS,
    gate: Gate | None = None,
    turn: int = 1,
) -> Decoded:
    """Return the H x W ids of a mask file, aligned with what `decode` makes of its image."""
    file = BytesIO(data)
    opened = _open(file)
    with _enter_gate(opened.header, max_pixels, gate):
        raster, header = _read(opened, file, STORED_NUMBERS, turn)
        colours = {} if mask.colours else colours_of_ids(raster, header.bits)
        ids, summary = fit_mask(read_ids(raster, header.bits, mask), spec, mask, colours)
    return Decoded(ids, header, Notes(mask=summary))


def turned(header: Header, turn: int) -> Header:
    """Return the header as if the file had this EXIF orientation, unless it has one of its own."""
    if turn == 1 or header.orientation != 1:
        return header
    height, width = (header.width, header.height) if turn > 4 else (header.height, header.width)
    return header._replace(height=height, width=width, orientation=turn)


def _is_false_alpha(raster: Raster, header: Header) -> bool:
    """Say whether the alpha band looks like data, as a true one is mostly opaque or clear.

    Writers of scientific formats call any fourth band alpha.
    """
    if header.format not in ("TIFF", "JPEG2000"):
        return False
    values, mode = as_array(raster)
    alpha = values[::2, ::2, len(PILLOW_MODES[mode]) - 1]
    return int(np.count_nonzero((alpha == 0) | (alpha == (raster.maximum or white(values.dtype))))) < alpha.size / 2


def _render(data: bytes, spec: PixelSpec) -> Array:
    """Decode a file again for another background, since a decoder may have applied the first one already."""
    file = BytesIO(data)
    raster, header = _read(_open(file), file, spec, 1)
    return convert_raster(raster, header.height, header.width, spec)[0]


@cache
def _opener(module: str) -> Callable[[BinaryIO, str], Opened]:
    return import_module(f"shrinkpack.imaging.decoders.{module}").open_image


def _open(file: BinaryIO) -> Opened:
    decoder = find_decoder(file.read(PREFIX_BYTES))
    open_image = _opener(decoder.module)
    file.seek(0)
    try:
        opened = open_image(file, decoder.format)
    except Exception as error:
        _raise_as_damage(error, decoder.format, file)
    if opened.header.height < 1 or opened.header.width < 1:
        raise ImageError(f"the {decoder.format} header gives a size of {opened.header.height}x{opened.header.width}")
    return opened


def check_pixels(header: Header, max_pixels: int) -> int:
    """Return how many pixels an image counts as, and refuse one over the limit.

    Every four bytes of a pixel count as one pixel, so that deep files and many bands cannot slip under it.
    """
    weight = -(-header.bands * -(-header.bits // 8) // 4)
    if (count := header.height * header.width * weight) > max_pixels:
        size = f"{header.height}x{header.width}"
        size += f" with {header.bands} bands of {header.bits} bits, which counts as" if weight > 1 else ","
        raise ImageError(
            WithRemedy(
                f"the image is {size} {count:,} pixels, over the limit of {max_pixels:,}. Raise --max-pixels to read it"
            ),
            "too_large",
        )
    return count


def _enter_gate(header: Header, max_pixels: int, gate: Gate | None) -> AbstractContextManager[object]:
    count = check_pixels(header, max_pixels)
    return gate(count) if gate else nullcontext()


def _read(opened: Opened, file: BinaryIO, spec: PixelSpec, turn: int) -> tuple[Raster, Header]:
    """Return the raster and its true header.

    A PNG can state its orientation after the pixels, where `probe` never looks.
    """
    header = opened.header
    is_turned = turn != 1 and header.orientation == 1
    try:
        raster = opened.read(spec._replace(size=None) if is_turned else spec.for_image(header.height, header.width))
    except Exception as error:
        _raise_as_damage(error, header.format, file)
    if is_turned and raster.orientation == 1:
        raster = raster._replace(orientation=turn)
        header = turned(header, turn)
    if raster.scale == FULL_SIZE:
        height, width = raster.upright_size
        if (height, width) != (header.height, header.width):
            header = header._replace(height=height, width=width)
    return raster, header


def _raise_as_damage(error: Exception, format: str, file: BinaryIO) -> NoReturn:
    """Raise a library's error as the fault of the file, unless it is a failure of the machine."""
    # A damaged offset makes a seek fail with EINVAL.
    machine = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    if machine or isinstance(error, ImageError | MemoryError):
        raise error
    detail = " ".join(str(error).split()).rstrip(".")[:160] or type(error).__name__
    if isinstance(error, EOFError) or any(words in detail.lower() for words in _WORDS_FOR_SHORT):
        raise ends_early(file.seek(0, 2)) from error
    raise ImageError(f"the {format} data is damaged ({detail})") from error
