"""The header of a JPEG. It is walked just as libjpeg walks it, since the size found here is the size allocated."""

import struct
from io import BytesIO
from typing import BinaryIO, NamedTuple

from shrinkpack.imaging.failure import ImageError, ends_early, unsupported
from shrinkpack.imaging.orientation import read_orientation

START_OF_SCAN = 0xDA
END_OF_IMAGE = 0xD9
_EXIF = 0xE1
_RESTART_INTERVAL = 0xDD
_FRAMES = frozenset((0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB))
_HIERARCHICAL = frozenset((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE))
_JPEG_LS = 0xF7
_WITHOUT_LENGTH = frozenset((0x00, 0x01, *range(0xD0, 0xD9)))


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

    @property
    def progressive(self) -> bool:
        return self.process & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.process & 3 == 3

    @property
    def arithmetic(self) -> bool:
        return self.process > 0xC8


# The last short header, parsed. Tiny files from one encoder share theirs, and walking it is a fifth of their cost.
_recent: list[tuple[bytes, Frame]] = []
_SHORT = 1024


def read_frame(file: BinaryIO) -> Frame:
    data = file.getvalue() if isinstance(file, BytesIO) else b""  # a file on disk is read no further than needed
    for header, frame in _recent:
        if data.startswith(header):
            return frame
    frame = _walk(file)
    if frame.scan_start <= min(len(data), _SHORT):
        _recent[:] = [(data[: frame.scan_start], frame)]
    return frame


def _walk(file: BinaryIO) -> Frame:
    """Read up to the first scan, passing over metadata and stray bytes."""
    process, frame, orientation, interval = 0, b"", 0, 0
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
            return Frame(process, bits, height, width, frame[7::3], orientation or 1, interval, scan, file.tell())
        if marker in _FRAMES and not frame:
            process, frame = marker, file.read(length)
        elif marker == _EXIF and not orientation:
            body = file.read(length)
            orientation = read_orientation(body) if body.startswith(b"Exif\0") else 0
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(file.read(length))
        elif marker in (START_OF_SCAN, END_OF_IMAGE):
            raise ImageError("the JPEG has no image in it")
        elif marker in _HIERARCHICAL or marker == _JPEG_LS:
            raise unsupported("JPEG-LS" if marker == _JPEG_LS else "a hierarchical JPEG")
        else:
            file.seek(length, 1)
    raise ends_early(file.seek(0, 2))


def _skip_to_marker(file: BinaryIO) -> None:
    """Having read four bytes that start no segment, go to the next 0xff after the first of them."""
    file.seek(-3, 1)
    while block := file.read(4096):
        if (found := block.find(b"\xff")) >= 0:
            file.seek(found - len(block), 1)
            return
