"""A TIFF's tags alone decide between Pillow and tifffile, so installing the extra never changes a pixel."""

from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from shrinkpack.imaging.decoders.pillow import load, open_with_pillow
from shrinkpack.imaging.decoders.quiet import strict_and_quiet
from shrinkpack.imaging.decoders.tiff_tags import Tags, read_tags
from shrinkpack.imaging.errors import ImageError, ends_early, import_codec, unsupported
from shrinkpack.imaging.raster import (
    ALPHA_MODES,
    PILLOW_MODES,
    Array,
    Opened,
    Raster,
    array_to_image,
    make_header,
)
from shrinkpack.imaging.spec import STORED_NUMBERS, PixelSpec
from shrinkpack.imaging.values import cast, white

_WHITE_IS_ZERO, _YCBCR = 0, 6
_MODES = {_WHITE_IS_ZERO: "gray", 1: "gray", 2: "RGB", 3: "palette", 5: "CMYK", _YCBCR: "RGB"}
_OTHER_COLOURS = {8: "Lab", 9: "Lab", 10: "Lab", 32803: "raw sensor", 32844: "LogL", 32845: "LogLuv", 34892: "raw"}
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_NUMBERS = {_UNSIGNED: "unsigned", _SIGNED: "signed", _FLOAT: "float"}
_UNSPECIFIED, _PREMULTIPLIED = 0, 1
# These are no compression, the three fax codes, LZW, old and new JPEG, deflate under both numbers, and PackBits.
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32946, 32773)
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)


def open_image(file: BinaryIO, format: str) -> Opened:
    tags = read_tags(file)
    mode = _mode(tags)
    by_pillow = _suits_pillow(tags, mode)
    numbers = _NUMBERS.get(tags.sample_format, "complex")
    what = f"this TIFF ({tags.bands} x {tags.bits}-bit {numbers}, compression {tags.compression})"
    if not by_pillow:
        import_codec("tifffile", "tiff", what)
        import_codec("imagecodecs", "tiff", what)

    def read(spec: PixelSpec) -> Raster:
        if (size := file.seek(0, 2)) < tags.data_end:
            raise ends_early(size)
        if tags.strips_missing:
            raise ImageError("the TIFF has too few rows")
        page = _with_page_first(file, tags.pointer) if tags.pointer else file
        inverts = tags.photometric == _WHITE_IS_ZERO and spec != STORED_NUMBERS
        if not by_pillow:
            return _interpret(*_read_with_tifffile(page, tags, what), tags, mode, inverts=inverts)
        raster = load(open_with_pillow(page, format))  # which also applies the orientation, and inverts
        if tags.photometric == _WHITE_IS_ZERO and not inverts:
            assert isinstance(raster.pixels, Image.Image)
            return Raster(ImageOps.invert(raster.pixels.convert("L")))
        if (tags.bits, tags.sample_format) == (16, _SIGNED):
            return raster._replace(pixels=np.asarray(raster.pixels, np.int16))  # Pillow has widened them
        return raster

    header = make_header(
        format,
        tags.height,
        tags.width,
        mode,
        tags.bits,
        frames=tags.pages,
        orientation=tags.orientation,
        bands=tags.bands,
    )
    return Opened(header, read)


def _with_page_first(file: BinaryIO, pointer: bytes) -> BinaryIO:
    file.seek(0)
    copy = BytesIO(file.read())
    copy.seek(len(pointer))
    copy.write(pointer)
    return copy


def _mode(tags: Tags) -> str:
    mode = _MODES.get(tags.photometric)
    if mode is None:
        raise unsupported(f"a TIFF with {_OTHER_COLOURS.get(tags.photometric, 'an unknown kind of')} colour")
    if tags.sample_format != _UNSIGNED and (mode in ("CMYK", "palette") or tags.photometric == _WHITE_IS_ZERO):
        raise unsupported(f"a TIFF with signed or float {mode} values")
    if tags.photometric == _YCBCR and tags.bands == 1:
        return "gray"
    colours = len(PILLOW_MODES.get(mode, "P"))
    if tags.bands < colours:
        raise ImageError(f"the TIFF header gives {mode} only {tags.bands} bands")
    # Old writers leave out the tag that calls the fourth band of RGB alpha.
    alpha = tags.extra != _UNSPECIFIED if tags.extra is not None else mode == "RGB" and tags.bands == 4
    return {"gray": "gray+alpha", "RGB": "RGBA"}.get(mode, mode) if alpha and tags.bands > colours else mode


def _suits_pillow(tags: Tags, mode: str) -> bool:
    """Say whether Pillow reads this TIFF rightly. In others it drops bands or low bytes, or mistakes sign or order."""
    if tags.compression not in _PILLOW_COMPRESSIONS or tags.bands != len(PILLOW_MODES.get(mode, "P")):
        return False
    if tags.big and not tags.little_endian:
        return False
    stored = tags.compression == 1
    if tags.extra == _PREMULTIPLIED or (tags.photometric == _YCBCR and stored):
        return False
    if tags.planar and (stored or tags.bands > 1):
        return (tags.bits, tags.sample_format) == (8, _UNSIGNED) and mode in ("gray", "RGB") and tags.photometric > 0
    if tags.bits <= 8:
        if tags.bands == 1:
            return tags.sample_format == _UNSIGNED and tags.bits in (1, 2, 4, 8)
        return (tags.bits, tags.sample_format) == (8, _UNSIGNED) and tags.photometric != _WHITE_IS_ZERO
    if tags.bands > 1 or tags.photometric != 1:
        return False
    number = (tags.bits, tags.sample_format)
    return number == (16, _UNSIGNED) or (tags.little_endian and number in ((16, _SIGNED), (32, _SIGNED), (32, _FLOAT)))


def _read_with_tifffile(file: BinaryIO, tags: Tags, what: str) -> tuple[Array, Array | None]:
    """Return the first page as H x W x C, and its palette."""
    tifffile = import_codec("tifffile", "tiff", what)
    if tags.photometric == _YCBCR and tags.compression not in _JPEG_COMPRESSIONS:
        raise unsupported("a YCbCr TIFF without JPEG compression")
    file.seek(0)
    with strict_and_quiet(), tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.dtype is None or page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise unsupported(what)
        try:
            values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, H, W, samples
        except NotImplementedError as error:
            raise unsupported(what) from error
        return values.transpose(1, 2, 0, 3).reshape(tags.height, tags.width, tags.bands), page.colormap


def _interpret(values: Array, palette: Array | None, tags: Tags, mode: str, *, inverts: bool) -> Raster:
    values = values.astype(np.uint8) if values.dtype == bool else values
    if mode == "palette":
        if palette is None:
            raise ImageError("the TIFF has no palette")
        if tags.bits > 8:
            return Raster(palette.T[values[..., 0]], "RGB", orientation=tags.orientation)
        image = array_to_image(values[..., :1], "P")  # which keeps the indices, for a mask
        image.putpalette((palette.T >> 8).astype(np.uint8).tobytes())
        return Raster(image, orientation=tags.orientation)
    narrow = tags.sample_format == _UNSIGNED and tags.bits < 8 * values.itemsize
    top = 2**tags.bits - 1 if narrow else white(values.dtype)
    if inverts:
        values[..., 0] = top - values[..., 0]
    if mode in ALPHA_MODES and tags.extra == _PREMULTIPLIED:
        colours = len(PILLOW_MODES[mode]) - 1
        cover = values[..., colours : colours + 1] / top
        straight = values[..., :colours] / np.where(cover > 0, cover, 1)
        values[..., :colours] = cast(straight, values.dtype)
    return Raster(values, mode, top if narrow else None, tags.orientation)
