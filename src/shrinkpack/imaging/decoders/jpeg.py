"""The bytes of a JPEG go straight to Pillow's libjpeg, at a reduced scale where that is allowed.

Opening a small file through Pillow's own parser would take longer than decoding it. For a tiny one even Pillow's
image object does, so that goes to simplejpeg, which holds the same libjpeg-turbo.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import BinaryIO

from PIL import Image, features

from shrinkpack.imaging.decoders.jpeg_markers import INCOMPLETE, Frame, check_scans, read_frame, scan_end
from shrinkpack.imaging.errors import ImageError, ends_early, import_codec, unsupported
from shrinkpack.imaging.raster import PILLOW_MODES, Array, Opened, Raster, make_header
from shrinkpack.imaging.resize import fit_geometry, most_reduction
from shrinkpack.imaging.spec import PixelSpec

_MODES = {1: "gray", 3: "RGB", 4: "CMYK"}
_SCALES = (1, 1, 2, 2, 4, 4, 4, 4, 8)  # the largest that libjpeg has, for each reduction allowed
_TINY = 128 * 128  # pixels
_NOISE = bytes(number * 73 % 251 for number in range(1, 512))  # holds no 0xff, and so no marker


def open_image(file: BinaryIO, format: str) -> Opened:
    frame = read_frame(file)
    mode = _MODES.get(len(frame.components))
    if mode is None:
        raise unsupported(f"a JPEG with {len(frame.components)} components")
    header = make_header(
        format, frame.height, frame.width, mode, frame.bits, frames=frame.pictures, orientation=frame.orientation
    )

    def read(spec: PixelSpec) -> Raster:
        file.seek(0)
        data = file.read()
        check_scans(data, frame)
        if frame.bits != 8 or frame.lossless:
            return _read_deep(data, frame, mode)
        scale = 1
        # A range clips, which must come before averaging. Inks multiply, so their averages give another colour.
        if spec.size not in (None, header.size) and not spec.range and mode != "CMYK":
            step = min(fit_geometry(header.height, header.width, spec).steps)
            scale = _SCALES[min(most_reduction(step, spec), 8)]
        is_tiny = scale == 1 and frame.height * frame.width <= _TINY and mode != "CMYK" and not spec.exact
        if is_tiny and (decode_strictly := _simplejpeg()):
            try:
                return Raster(decode_strictly(data, mode.upper()), mode, None, frame.orientation)
            except ValueError:
                pass  # libjpeg complained, and the code below judges whether that matters
        image = _decode(data, frame, PILLOW_MODES[mode], scale)
        may_be_padded = _ends_gray(image) and not frame.arithmetic
        if may_be_padded and _decode(_with_noise(data, frame), frame, image.mode, scale).tobytes() != image.tobytes():
            raise ImageError(INCOMPLETE)
        return Raster(image, orientation=frame.orientation, scale=(scale, scale))

    return Opened(header, read)


@cache
def _simplejpeg() -> Callable[[bytes, str], Array] | None:
    """Return simplejpeg's decoder, unless it is missing or Pillow's libjpeg gives other pixels."""
    with suppress(ImportError):
        if features.check_feature("libjpeg_turbo"):
            from simplejpeg import decode_jpeg

            return decode_jpeg
    return None


def _decode(data: bytes, frame: Frame, mode: str, scale: int) -> Image.Image:
    image = Image.new(mode, (-(-frame.width // scale), -(-frame.height // scale)), None)
    try:
        # Like Pillow, take four components to be inverted, as Adobe's programs write them.
        image.frombytes(data, "jpeg", "CMYK;I" if mode == "CMYK" else mode, "", scale, 0)
    except ValueError as error:
        if "not enough" in str(error):
            raise ends_early(len(data)) from error
        raise ImageError("the JPEG data is damaged") from error
    return image


def _ends_gray(image: Image.Image) -> bool:
    """Say whether the last pixel has the brightness with which libjpeg fills in for missing data."""
    last = image.getpixel((image.width - 1, image.height - 1))
    if isinstance(last, tuple):
        last = last[3] if len(last) == 4 else 0.299 * last[0] + 0.587 * last[1] + 0.114 * last[2]
    return last is not None and 126.5 < last < 129


def _with_noise(data: bytes, frame: Frame) -> bytes:
    """Return the file with noise after its scan, to tell a gray corner from padding.

    libjpeg skips noise after a whole scan, but decodes it after a short one.
    """
    end = scan_end(data, frame.scan_start)
    return data[:end] + _NOISE + data[end:]


def _read_deep(data: bytes, frame: Frame, mode: str) -> Raster:
    what = "a lossless JPEG" if frame.lossless else f"a {frame.bits}-bit JPEG"
    if mode == "CMYK":
        raise unsupported(f"{what} in CMYK")
    codecs = import_codec("imagecodecs", "tiff", what)
    values = codecs.jpeg8_decode(data)
    if not frame.arithmetic and (codecs.jpeg8_decode(_with_noise(data, frame)) != values).any():
        raise ImageError(INCOMPLETE)
    return Raster(values.reshape(frame.height, frame.width, -1), mode, 2**frame.bits - 1, frame.orientation)
