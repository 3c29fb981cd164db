"""The chunks of a PNG are read here, so that metadata costs nothing and damage is judged alike on every path.

The pixels come from our kernel where it is built. Otherwise the rows are inflated here, and unfiltered by kornia_rs
where that is installed and exact, or else by Pillow. All three give the same pixels. kornia_rs serves those who have no
compiler, for whom docs/benchmarks.md shows its worth.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from shrinkpack.imaging.decoders import png_kernel
from shrinkpack.imaging.decoders.png_kernel import fast_zlib
from shrinkpack.imaging.errors import ImageError, ends_early
from shrinkpack.imaging.raster import (
    MODE_OF_BANDS,
    PILLOW_MODES,
    Array,
    Opened,
    Raster,
    array_to_image,
    image_to_array,
    key_to_alpha,
    make_header,
    read_orientation,
)
from shrinkpack.imaging.spec import PixelSpec

_COLOUR_TYPES = {
    0: ("gray", (1, 2, 4, 8, 16)),
    2: ("RGB", (8, 16)),
    3: ("palette", (1, 2, 4, 8)),
    4: ("gray+alpha", (8, 16)),
    6: ("RGBA", (8, 16)),
}
_KORNIA_MODES = {"gray": "mono", "RGB": "rgb", "RGBA": "rgba"}  # it would return a palette's indices as gray
_KEPT_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"acTL")
_CHECKED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS")
# Each pass of an interlaced file has a first column, a first row, a step across and a step down.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_MOST_EXPANSION = 1032  # that deflate can give
_CHUNK_START = struct.Struct(">I4s")


class _Layout(NamedTuple):
    width: int
    height: int
    bits: int
    mode: str
    interlaced: bool

    @property
    def bands(self) -> int:
        return len(PILLOW_MODES.get(self.mode, "P"))


def open_image(file: BinaryIO, format: str) -> Opened:
    chunks, start = _read_to_pixels(file)
    layout = _read_layout(chunks)
    frames = max(1, int.from_bytes(chunks.get(b"acTL", b"")[:4]))

    def read(spec: PixelSpec) -> Raster:
        file.seek(0)
        data = file.read()
        view = memoryview(data)
        compressed = []
        exif = chunks.get(b"eXIf")
        for name, begin, end in _walk(data, start):
            if name == b"IDAT":
                compressed.append(view[begin - 4 : end + 4])
            elif name == b"eXIf":
                exif = exif or data[begin:end]
        orientation = read_orientation(exif) if exif else 1
        pixels = None
        needed_bytes = layout.height * layout.width * layout.bands * layout.bits // 8
        if sum(map(len, compressed)) * _MOST_EXPANSION < needed_bytes:
            raise ImageError("the PNG has too few rows (far too little data for its size)")
        shape = layout.height, layout.width, layout.bands, layout.bits // 8
        if layout.bits >= 8 and not layout.interlaced and png_kernel.can_read(shape):
            is_plain = orientation == 1 and layout.mode != "palette" and b"tRNS" not in chunks
            if is_plain and (reduced := png_kernel.read_reduced(compressed, shape, spec)):
                return reduced
            pixels = png_kernel.read_whole(compressed, shape)
        if pixels is None:
            pixels = _read_with_kornia(compressed, layout, chunks[b"IHDR"])
        if pixels is None:
            pixels = _unfilter(_inflate(compressed, layout), layout)
        return _with_colours(pixels, layout, chunks, orientation)

    orientation = read_orientation(chunks[b"eXIf"]) if b"eXIf" in chunks else 1
    width, height, bits, mode, _ = layout
    return Opened(make_header(format, height, width, mode, bits, frames=frames, orientation=orientation), read)


def _read_to_pixels(file: BinaryIO) -> tuple[dict[bytes, bytes], int]:
    """Return the chunks that matter among those before the pixels, and where the pixels start."""
    chunks: dict[bytes, bytes] = {}
    size = file.seek(0, 2)
    position = file.seek(8)
    while position + 12 <= size:
        length, name = _CHUNK_START.unpack(file.read(8))
        if name == b"IDAT":
            return chunks, position
        if name == b"IEND":
            raise ImageError("the PNG has no pixel data")
        _check_name(name)
        position += length + 12
        if name in _KEPT_CHUNKS and position <= size:
            body = file.read(length)
            if zlib.crc32(name + body) == int.from_bytes(file.read(4)):
                chunks.setdefault(name, body)
            elif name in _CHECKED_CHUNKS:
                raise ImageError(f"the checksum of the PNG's {name.decode()} chunk is wrong")
        else:
            file.seek(position)
    raise ends_early(size)


def _read_layout(chunks: dict[bytes, bytes]) -> _Layout:
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise ImageError("the PNG has no header chunk")
    width, height, bits, colour_type, compression, filtering, interlacing = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    mode, depths = _COLOUR_TYPES.get(colour_type, ("", ()))
    if bits not in depths:
        raise ImageError(f"the PNG header is invalid (colour type {colour_type} with a bit depth of {bits})")
    if compression or filtering or interlacing > 1:
        raise ImageError("the PNG header is invalid (an unknown method of compression, filtering or interlacing)")
    if mode == "palette" and not chunks.get(b"PLTE"):
        raise ImageError("the PNG has no palette")
    return _Layout(width, height, bits, mode, bool(interlacing))


def _check_name(name: bytes) -> None:
    if not name.isalpha():
        raise ImageError("the PNG's chunks are damaged")


def _walk(data: bytes, position: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name of each chunk up to the end marker, and where its contents start and stop."""
    while position + 12 <= len(data):
        length, name = _CHUNK_START.unpack_from(data, position)
        if name == b"IEND":
            return
        if name != b"IDAT":
            _check_name(name)
        yield name, position + 8, position + 8 + length
        position += length + 12
    raise ends_early(len(data))


@cache
def _kornia() -> ModuleType | None:
    try:
        from kornia_rs import io
    except ImportError:
        return None
    return io


def _read_with_kornia(compressed: list[memoryview], layout: _Layout, header: bytes) -> Array | None:
    """Return H x W x C values. kornia_rs ignores the Adler-32, so it gets the checked rows as an uncompressed file."""
    if layout.bits < 8 or layout.mode not in _KORNIA_MODES or (kornia := _kornia()) is None:
        return None
    file = _stored_png(header, memoryview(_inflate(compressed, layout)))
    decoder = kornia.decode_image_png_u8 if layout.bits == 8 else kornia.decode_image_png_u16
    try:
        return decoder(file, (layout.height, layout.width), _KORNIA_MODES[layout.mode])
    except Exception:
        return None  # Pillow names the cause


def _stored_png(header: bytes, rows: memoryview) -> bytes:
    """Return a PNG file whose rows are not compressed."""
    file: list[Any] = [b"\x89PNG\r\n\x1a\n", *_chunk(b"IHDR", header), *_chunk(b"IDAT", b"\x78\x01")]
    for block in (rows[start : start + 0xFFFF] for start in range(0, len(rows), 0xFFFF)):
        file += _chunk(b"IDAT", struct.pack("<x2H", len(block), ~len(block) & 0xFFFF), block)
    return b"".join([*file, *_chunk(b"IDAT", b"\1\0\0\xff\xff", bytes(4)), *_chunk(b"IEND")])


def _chunk(name: bytes, *parts: Any) -> list[Any]:
    checksum = fast_zlib.crc32(name)
    for part in parts:
        checksum = fast_zlib.crc32(part, checksum)
    return [sum(map(len, parts)).to_bytes(4), name, *parts, checksum.to_bytes(4)]


def _inflate(compressed: list[memoryview], layout: _Layout) -> bytes:
    """Return the filtered rows. Pillow would verify neither their checksums nor that they are all there."""
    if any(fast_zlib.crc32(chunk[:-4]) != int.from_bytes(chunk[-4:]) for chunk in compressed):
        raise ImageError("the checksum of the PNG's pixel data is wrong")
    expected = 0
    for left, top, across, down in _ADAM7 if layout.interlaced else ((0, 0, 1, 1),):
        columns, rows = len(range(left, layout.width, across)), len(range(top, layout.height, down))
        expected += rows * (1 + (columns * layout.bands * layout.bits + 7) // 8) if columns else 0
    stream = memoryview(b"".join(chunk[4:-4] for chunk in compressed))
    # The stream of the usual file ends with its rows, and has a right Adler-32.
    with suppress(fast_zlib.error):
        inflater = fast_zlib.decompressobj()
        if len(filtered := inflater.decompress(stream, expected + 1)) == expected and inflater.eof:
            return filtered
    raw = zlib.decompressobj(-15)
    filtered = raw.decompress(stream[2:], expected)
    if len(filtered) < expected:
        raise ImageError(f"the PNG has too few rows ({len(filtered) / expected:.0%} of its pixel data)")
    checksum = zlib.adler32(filtered)
    while not raw.eof and (surplus := raw.decompress(raw.unconsumed_tail, 1 << 24)):
        checksum = zlib.adler32(surplus, checksum)
    if len(raw.unused_data) >= 4 and checksum != int.from_bytes(raw.unused_data[:4]):  # some writers leave it out
        raise ImageError("the checksum of the PNG's pixels is wrong")
    return filtered


def _unfilter(filtered: bytes, layout: _Layout) -> Array:
    """Return H x W x C values as stored: palette indices stay indices, and 1, 2 or 4 bits are not scaled."""
    stream = zlib.compress(filtered, 0)

    def unpack(mode: str, raw_mode: str) -> Array:
        size = (layout.width, layout.height)
        return image_to_array(Image.frombytes(mode, size, stream, "zip", raw_mode, layout.interlaced))

    mode = PILLOW_MODES.get(layout.mode, "P")
    if layout.bits < 8:
        return unpack("P", f"P;{layout.bits}")
    if layout.bits == 8:
        return unpack(mode, mode)
    if layout.bands <= 2:
        twice_as_many = PILLOW_MODES[MODE_OF_BANDS[2 * layout.bands]]
        return unpack(twice_as_many, twice_as_many).view(">u2").astype(np.uint16)
    # Pillow keeps only the high byte of 16-bit colour. Told that the order is the other way, it keeps the low one.
    return unpack(mode, f"{mode};16B").astype(np.uint16) << 8 | unpack(mode, f"{mode};16L")


def _with_colours(values: Array, layout: _Layout, chunks: dict[bytes, bytes], orientation: int) -> Raster:
    """Attach the palette and the transparent colours."""
    hidden = chunks.get(b"tRNS", b"")
    if layout.mode == "palette":
        image = array_to_image(values, "P")
        image.putpalette(chunks[b"PLTE"][:768])
        if hidden:
            image.info["transparency"] = hidden[:256]
        return Raster(image, orientation=orientation)
    maximum = 2**layout.bits - 1 if layout.bits < 8 else None
    if layout.mode in ("gray", "RGB") and len(hidden) == 2 * layout.bands:
        values = key_to_alpha(values, struct.unpack(f">{layout.bands}H", hidden))
    return Raster(values, MODE_OF_BANDS[values.shape[2]], maximum, orientation)
