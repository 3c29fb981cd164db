"""The few tags of a TIFF's first page that say what its pixels are. Classic TIFF and BigTIFF, either byte order."""

import struct
from operator import add
from typing import BinaryIO, NamedTuple

from shrinkpack.imaging.failure import ImageError, ends_early
from shrinkpack.imaging.orientation import ORIENTATION_TAG, valid_orientation

_NAMES = {
    256: "width", 257: "height", 258: "bits", 259: "compression", 262: "photometric", 273: "offsets",
    ORIENTATION_TAG: "orientation", 277: "bands", 278: "strip_rows", 279: "lengths", 284: "planar", 324: "offsets",
    325: "lengths", 338: "extra", 339: "sample_format",
}  # fmt: skip
_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}


class Tags(NamedTuple):
    height: int
    width: int
    bands: int
    bits: int
    sample_format: int
    photometric: int
    extra: int | None  # what the first band after the colours is
    compression: int
    planar: bool
    little_endian: bool
    big: bool
    orientation: int
    pages: int
    data_end: int  # of the last strip or tile
    strips_missing: bool


class _Directories:
    """Reads the tables of tags that a TIFF chains together, one a page."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, 2)
        file.seek(0)
        start = file.read(4)
        self.order = "<" if start.startswith(b"II") else ">"
        self.big = b"+" in start
        self.count_code, self.offset_code, self.offset_bytes = ("Q", "Q", 8) if self.big else ("H", "I", 4)
        self.entry_bytes = 4 + 2 * self.offset_bytes
        (self.first,) = self.unpack(self.offset_bytes, 1, self.offset_code)

    def unpack(self, position: int, count: int, code: str) -> tuple[int, ...]:
        length = count * struct.calcsize(self.order + code)
        if position + length > self.size:
            raise ends_early(self.size)
        self.file.seek(position)
        return struct.unpack(f"{self.order}{count}{code}", self.file.read(length))

    def entries(self, directory: int) -> range:
        (count,) = self.unpack(directory, 1, self.count_code)
        start = self.file.tell()
        if start + count * self.entry_bytes > self.size:
            raise ends_early(self.size)
        return range(start, start + count * self.entry_bytes, self.entry_bytes)

    def first_page(self) -> dict[str, tuple[int, ...]]:
        found = {}
        for entry in self.entries(self.first):
            tag, kind = self.unpack(entry, 2, "H")
            if tag in _NAMES and (code := _INTEGER_CODES.get(kind)):
                count, offset = self.unpack(entry + 4, 2, self.offset_code)
                inline = count * struct.calcsize(self.order + code) <= self.offset_bytes
                if count:
                    found[_NAMES[tag]] = self.unpack(entry + 4 + self.offset_bytes if inline else offset, count, code)
        return found

    def count_pages(self) -> int:
        seen, directory = set(), self.first
        try:
            while directory and directory not in seen:
                end = self.entries(directory).stop
                seen.add(directory)
                (directory,) = self.unpack(end, 1, self.offset_code)
        except ImageError:
            pass  # a broken chain leaves the first page whole
        return len(seen)


def read_tags(file: BinaryIO) -> Tags:
    directories = _Directories(file)
    found = directories.first_page()
    if not {"height", "width", "offsets"} <= found.keys():
        raise ImageError("the TIFF header does not give the image's size and place")
    first = {name: values[0] for name, values in found.items()}
    compression = first.get("compression", 1)
    return Tags(
        height=first["height"],
        width=first["width"],
        bands=first.get("bands", 3 if compression == 6 else 1),
        bits=first.get("bits", 1),
        sample_format=first.get("sample_format", 1),
        photometric=first.get("photometric", 6 if compression == 6 else 0),
        extra=first.get("extra"),
        compression=compression,
        planar=first.get("planar") == 2,
        little_endian=directories.order == "<",
        big=directories.big,
        orientation=valid_orientation(first.get("orientation")),
        pages=directories.count_pages(),
        data_end=max(map(add, found["offsets"], found.get("lengths", ())), default=0),
        strips_missing=0 < first.get("strip_rows", 0) * len(found["offsets"]) < first["height"],
    )
