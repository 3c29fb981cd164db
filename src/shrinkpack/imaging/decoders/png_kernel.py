"""The rows of a PNG are inflated a piece at a time, and the compiled kernel unfilters them.

Where the image is to be much smaller, the kernel also converts and box-reduces each row as it arrives, so the whole
image is never in memory. The bytes are those of the plain path. Whatever is damaged is left to that path to name.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from shrinkpack import kernels
from shrinkpack.imaging.raster import Array, Raster, array_to_image
from shrinkpack.imaging.resize import box_factors, fit_geometry
from shrinkpack.imaging.spec import Notes, PixelSpec
from shrinkpack.imaging.values import level_table

try:
    from isal import isal_zlib
    from isal.igzip_lib import DECOMP_ZLIB, IgzipDecompressor

    fast_zlib: Any = isal_zlib
except ImportError:  # ISA-L is the quickest, but has no wheel for this platform
    fast_zlib = zlib

Layout = tuple[int, int, int, int]  # height, width, bands, and the bytes of one value

_PIECE = 1 << 17  # bytes, which stay in the cache between inflating and unfiltering
_MOST_ROW_BYTES = 1 << 20  # the kernel holds 33 rows, however few the image has


def can_read(layout: Layout) -> bool:
    _, width, bands, depth = layout
    return kernels.enabled and width * bands * depth <= _MOST_ROW_BYTES


def read_whole(chunks: Sequence[memoryview], layout: Layout) -> Array | None:
    """Return H x W x C values. `chunks` are the IDAT chunks, each from its name to its checksum."""
    values = np.empty(layout[:3], f"u{layout[3]}")
    return None if _read(chunks, layout, values) is None else values


def read_reduced(chunks: Sequence[memoryview], layout: Layout, spec: PixelSpec) -> Raster | None:
    """Return an upright gray, RGB or RGBA image in its final colours and box-reduced, if the kernel can make it."""
    height, width, bands, depth = layout
    across, down = box_factors(height, width, fit_geometry(height, width, spec), spec)
    channels = 1 if bands == 1 or spec.channels == "1" else 3
    wide = spec.dtype == "uint16" and depth == 2 and channels == bands and not spec.range
    narrow = spec.dtype == "uint8" and not (spec.range and bands == 4)  # a range would not apply to alpha
    if not (wide or narrow) or bands == 2 or spec.channels == "keep" or across * down == 1:
        return None
    means = np.empty((-(-height // down), -(-width // across), channels), np.float32 if wide else np.uint8)
    table = level_table(256**depth - 1, *spec.range, means.dtype) if spec.range else None
    peak = _read(chunks, layout, means, (down, across), channels, wide, spec.background, table)
    if peak is None:
        return None
    notes = Notes(peak=peak) if depth == 2 and narrow and not spec.range else Notes()
    pixels = means if wide else array_to_image(means, "L" if channels == 1 else "RGB")
    return Raster(pixels, scale=(across, down), notes=notes)


def _read(chunks: Sequence[memoryview], layout: Layout, out: Array, *reduction: Any) -> int | None:
    if any(fast_zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:]) for chunk in chunks):
        return None
    try:
        peak = kernels.native.read_png(pieces := _inflate(chunks), layout, out, *reduction)
        for _ in pieces:
            pass  # on to the Adler-32
        return peak
    except (ValueError, EOFError, fast_zlib.error):
        return None


class _ZlibInflater:
    """This inflater keeps the input that it has not used yet, as ISA-L's does."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()
        self.eof = False

    def decompress(self, data: bytes, most: int) -> bytes:
        piece = self._stream.decompress(self._stream.unconsumed_tail + data, most)
        self.eof = self._stream.eof
        return piece


def _inflate(chunks: Sequence[memoryview]) -> Iterator[bytes]:
    inflater: Any = _ZlibInflater() if fast_zlib is zlib else IgzipDecompressor(flag=DECOMP_ZLIB)
    for compressed in takewhile(lambda _: not inflater.eof, _regrouped(chunks)):
        yield (piece := inflater.decompress(compressed, _PIECE))
        while len(piece) == _PIECE and not inflater.eof:
            yield (piece := inflater.decompress(b"", _PIECE))


def _regrouped(chunks: Sequence[memoryview]) -> Iterator[bytes]:
    """Yield the compressed data in pieces of about one size. Writers use chunks from 8 kB to the whole."""
    parts, size = [], 0
    for chunk in chunks:
        body = chunk[4:-4]
        for start in range(0, len(body), _PIECE):
            parts.append(body[start : start + _PIECE])
            if (size := size + len(parts[-1])) >= _PIECE // 2:
                yield b"".join(parts)
                parts, size = [], 0
    yield b"".join(parts)
