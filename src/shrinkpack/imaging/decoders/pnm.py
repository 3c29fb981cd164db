"""PBM, PGM, PPM and PFM are read here, since Pillow would drop 16-bit colour to 8 bits and rescale the ids of masks."""

import re
from typing import BinaryIO

import numpy as np

from shrinkpack.imaging.errors import ImageError, ends_early
from shrinkpack.imaging.raster import Array, Opened, Raster, make_header
from shrinkpack.imaging.spec import PixelSpec

_FIELD = rb"(?:\s|#[^\r\n]*+)++([-+.\deE]++)"
_SIZE = re.compile(rb"P." + 2 * _FIELD + rb"\s")
_SIZE_AND_SCALE = re.compile(rb"P." + 3 * _FIELD + rb"\s")
_HEADER_BYTES = 65536


def open_image(file: BinaryIO, format: str) -> Opened:
    start = file.read(_HEADER_BYTES)
    kind = chr(start[1])
    found = (_SIZE if kind in "14" else _SIZE_AND_SCALE).match(start)
    if found is None:
        raise ImageError("the PNM header is damaged")
    width, height = int(found[1]), int(found[2])
    mode, bands = ("RGB", 3) if kind in "36F" else ("gray", 1)
    maximum = None if kind in "Ff" else 1 if kind in "14" else int(found[3])
    if maximum is None:
        dtype = "<f4" if float(found[3]) < 0 else ">f4"
    elif 0 < maximum < 65536:
        dtype = "u1" if maximum < 256 else ">u2"
    else:
        raise ImageError(f"the PNM header gives {maximum} as the value of white")

    def read(_: PixelSpec) -> Raster:
        file.seek(found.end())
        body = file.read()
        row_length = -(-width // 8) if kind == "4" else width * bands
        if kind in "123":
            numbers = _from_text(body, kind, height * row_length)
        else:
            numbers = np.frombuffer(body, dtype, min(height * row_length, len(body) // np.dtype(dtype).itemsize))
        if numbers.size < height * row_length:
            raise ends_early(file.tell())
        rows = numbers.reshape(height, row_length)
        values = (np.unpackbits(rows, axis=1, count=width) if kind == "4" else rows).reshape(height, width, bands)
        if maximum is None:
            return Raster(values[::-1], mode)  # PFM runs from the bottom up
        if values.max() > maximum:
            raise ImageError(f"the PNM has values above its stated maximum of {maximum}")
        return Raster((1 - values if kind in "14" else values).astype(dtype, copy=False), mode, maximum)

    return Opened(make_header(format, height, width, mode, maximum.bit_length() if maximum else 32), read)


def _from_text(body: bytes, kind: str, count: int) -> Array:
    text = re.sub(rb"#[^\r\n]*", b" ", body)
    if kind == "1":  # its digits need no spaces between them
        return np.frombuffer(b"".join(text.split())[:count], np.uint8) - ord("0")
    return np.array([int(word) for word in text.split(maxsplit=count)[:count]], np.uint32)
