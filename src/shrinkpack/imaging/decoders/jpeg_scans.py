"""Finding scans and restart intervals that are missing from a JPEG. libjpeg would fill them in and say nothing."""

import re

import numpy as np

from shrinkpack.imaging.decoders.jpeg_markers import END_OF_IMAGE, START_OF_SCAN, Frame
from shrinkpack.imaging.failure import ImageError, ends_early

# In coded data, 0xff is followed by zero or by a restart marker. Anything else ends the scan.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def scan_end(data: bytes, start: int) -> int:
    """Where the first marker after `start` is."""
    found = _MARKER.search(data, start)
    if found is None:
        raise ends_early(len(data))
    return found.start()


def check_scans(data: bytes, frame: Frame) -> None:
    """Costs nothing for the usual file, which has one scan, no restart markers and nothing after its end."""
    if frame.progressive or frame.first_scan[0] < len(frame.components):
        _check_all_scans_present(data, frame)
    elif frame.restart_interval and not frame.lossless:
        _check_restarts(data, frame)
    elif not data.endswith(b"\xff\xd9"):
        scan_end(data, frame.scan_start)  # or libjpeg would decode the zeros that end an unfinished download


def _check_all_scans_present(data: bytes, frame: Frame) -> None:
    """Each of the 64 coefficients of each component needs a scan that carries its last bit."""
    finished: set[tuple[int, int]] = set()
    scan, position, marker = frame.first_scan, frame.scan_start, START_OF_SCAN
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
    raise ImageError("the JPEG's pixel data stops before the image is complete")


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
