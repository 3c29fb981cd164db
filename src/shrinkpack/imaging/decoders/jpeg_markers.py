"""A JPEG's markers give its header, and show whether all its scans and restart intervals are there.

The header is walked just as libjpeg walks it, since the size found here is the size allocated. What is missing later,
libjpeg would fill in without a word.
"""

import re
import struct
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np

from shrinkpack.imaging.errors import ImageError, ends_early, unsupported
from shrinkpack.imaging.raster import read_orientation

START_OF_SCAN = 0xDA
END_OF_IMAGE = 0xD9
_EXIF, _MULTI_PICTURE = 0xE1, 0xE2
_RESTART_INTERVAL = 0xDD
_FRAMES = frozenset((0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB))
_HIERARCHICAL = frozenset((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE))
_JPEG_LS = 0xF7
_WITHOUT_LENGTH = frozenset((0x00, 0x01, *range(0xD0, 0xD9)))

# In coded data, 0xff is followed by zero or by a restart marker. Anything else ends the scan.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_AUXILIARY = re.compile(rb"(?i)hdrgm|gainmap|apdi:|depthdata|iso:ts:21496")

INCOMPLETE = "the JPEG's pixel data stops before the image is complete"


class Frame(NamedTuple):
    process: int  # the marker that starts the frame
    bits: int
    height: int
    width: int
    components: bytes  # for each, its sampling factors: across in the high four bits, down in the low
    orientation: int
    restart_interval: int
    first_scan: bytes  # its header
    scan_start: int  # where its coded data starts
    pictures: int  # in the file, which an MPO has several of

    @property
    def progressive(self) -> bool:
        return self.process & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.process & 3 == 3

    @property
    def arithmetic(self) -> bool:
        return self.process > 0xC8


# The last short header is kept, since tiny files from one encoder share theirs and parsing is a fifth of their cost.
_recent: list[tuple[bytes, Frame]] = []
_SHORT = 1024


def read_frame(file: BinaryIO) -> Frame:
    data = file.getvalue() if isinstance(file, BytesIO) else b""  # a file on disk is read no further than needed
    for header, frame in _recent:
        if data.startswith(header):
            return frame
    frame = _walk(file)
    if frame.scan_start <= min(len(data), _SHORT) and frame.pictures == 1:
        _recent[:] = [(data[: frame.scan_start], frame)]
    return frame


def _walk(file: BinaryIO) -> Frame:
    """Read up to the first scan, passing over metadata and stray bytes."""
    process = 0
    frame = b""
    orientation = 0
    interval = 0
    pictures = 1
    file.seek(2)
    while len(start := file.read(4)) == 4:
        lead, marker, high, low = start
        if lead != 0xFF or marker == 0xFF or marker in _WITHOUT_LENGTH:
            _skip_to_marker(file)
            continue
        length = max(0, (high << 8 | low) - 2)
        if marker == START_OF_SCAN and frame:
            scan = file.read(length)
            if len(scan) < length:
                break
            bits, height, width, count = struct.unpack_from(">BHHB", frame)
            if len(frame) != 6 + 3 * count or not scan:
                raise ImageError("the JPEG header is damaged")
            return Frame(
                process, bits, height, width, frame[7::3], orientation or 1, interval, scan, file.tell(), pictures
            )
        if marker in _FRAMES and not frame:
            process, frame = marker, file.read(length)
        elif marker == _EXIF and not orientation:
            body = file.read(length)
            orientation = read_orientation(body) if body.startswith(b"Exif\0") else 0
        elif marker == _MULTI_PICTURE:
            end = file.tell() + length
            if file.read(4) == b"MPF\0":
                pictures = _count_pictures(file, length - 4)
            file.seek(end)
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(file.read(length))
        elif marker in (START_OF_SCAN, END_OF_IMAGE):
            raise ImageError("the JPEG has no image in it")
        elif marker in _HIERARCHICAL or marker == _JPEG_LS:
            raise unsupported("JPEG-LS" if marker == _JPEG_LS else "a hierarchical JPEG")
        else:
            file.seek(length, 1)
    raise ends_early(file.seek(0, 2))


def _count_pictures(file: BinaryIO, length: int) -> int:
    """Count the pictures in an index of CIPA DC-007, without the previews, gain maps and depth maps of cameras."""
    start = file.tell()
    index = file.read(max(length, 0))
    count = 1
    order = "<" if index.startswith(b"II") else ">"
    with suppress(struct.error):
        (tags,) = struct.unpack_from(order + "I", index, 4)
        size, table = struct.unpack_from(
            order + "2I", index, index.find(struct.pack(order + "2H", 0xB002, 7), tags) + 4
        )
        for entry in range(table + 16, table + size, 16):
            kind, _, offset = struct.unpack_from(order + "3I", index, entry)
            file.seek(start + offset)
            is_preview = (kind >> 16 & 0xFF) in (1, 5)
            if not is_preview and not _AUXILIARY.search(file.read(2048)):
                count += 1
    return count


def _skip_to_marker(file: BinaryIO) -> None:
    """Having read four bytes that start no segment, go to the next 0xff after the first of them."""
    file.seek(-3, 1)
    while block := file.read(4096):
        if (found := block.find(b"\xff")) >= 0:
            file.seek(found - len(block), 1)
            return


def scan_end(data: bytes, start: int) -> int:
    """Return where the first marker after `start` is."""
    found = _MARKER.search(data, start)
    if found is None:
        raise ends_early(len(data))
    return found.start()


def check_scans(data: bytes, frame: Frame) -> None:
    """Refuse a JPEG with missing data. This costs nothing for the usual file of one scan and no restart markers."""
    if frame.progressive or frame.first_scan[0] < len(frame.components):
        _check_all_scans_present(data, frame)
    elif frame.restart_interval and not frame.lossless:
        _check_restarts(data, frame)
    elif not data.endswith(b"\xff\xd9"):
        scan_end(data, frame.scan_start)  # or libjpeg would decode the zeros that end an unfinished download


def _check_all_scans_present(data: bytes, frame: Frame) -> None:
    """Each of the 64 coefficients of each component needs a scan that carries its last bit."""
    finished: set[tuple[int, int]] = set()
    scan = frame.first_scan
    position = frame.scan_start
    marker = START_OF_SCAN
    while marker != END_OF_IMAGE:
        if marker == START_OF_SCAN:
            first, last, bit_positions = scan[-3:] if frame.progressive else (0, 63, 0)
            if bit_positions & 15 == 0:
                finished.update((component, index) for component in scan[1:-3:2] for index in range(first, last + 1))
            if len(finished) >= 64 * len(frame.components):
                return
        start = scan_end(data, position)
        marker = data[start + 1]
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker != END_OF_IMAGE and position >= len(data):
            raise ends_early(len(data))
        scan = data[start + 4 : position]
    raise ImageError(INCOMPLETE)


def _check_restarts(data: bytes, frame: Frame) -> None:
    sampling = frame.components if len(frame.components) > 1 else b"\x11"
    block_width, block_height = 8 * max(pair >> 4 for pair in sampling), 8 * max(pair & 15 for pair in sampling)
    blocks = -(-frame.width // block_width) * -(-frame.height // block_height)
    coded = np.frombuffer(data, np.uint8, offset=frame.scan_start)
    markers = coded[np.flatnonzero(coded[:-1] == 0xFF) + 1]
    markers = markers[(markers != 0) & (markers != 0xFF)]
    others = np.flatnonzero(markers & 0xF8 != 0xD0)
    if not others.size:
        raise ends_early(len(data))
    if others[0] < (blocks - 1) // frame.restart_interval:
        raise ImageError("a part of the JPEG's pixel data is missing")


def without_metadata(data: bytes) -> bytes:
    """Return a sound JPEG with only what its pixels need: no EXIF, XMP, thumbnail, comment or trailing data."""
    parts, at = [data[:2]], 2
    while (found := _MARKER.search(data, at)) and (marker := data[found.start() + 1]) != END_OF_IMAGE:
        start = found.start()
        at = start + 2 + (0 if marker in _WITHOUT_LENGTH else max(int.from_bytes(data[start + 2 : start + 4]), 2))
        if marker == START_OF_SCAN:
            at = following.start() if (following := _MARKER.search(data, at)) else len(data)
        # JFIF and Adobe's marker say which colours the components are.
        is_jfif = marker == 0xE0 and data.startswith(b"JFIF\0", start + 4) and at - start >= 18
        is_adobe = marker == 0xEE and data.startswith(b"Adobe", start + 4)
        if is_jfif:  # kept without its thumbnail
            parts.append(b"\xff\xe0\0\x10" + data[start + 4 : start + 16] + b"\0\0")
        elif is_adobe or (marker < 0xE0 and marker not in _WITHOUT_LENGTH):
            parts.append(data[start:at])
    return b"".join([*parts, b"\xff\xd9"])
