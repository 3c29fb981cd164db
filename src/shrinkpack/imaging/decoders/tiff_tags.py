"""The tags of a TIFF say which page is the image, and what its values mean."""

import re
import struct
from contextlib import suppress
from operator import add
from typing import BinaryIO, NamedTuple

from shrinkpack.imaging.errors import ImageError, ends_early
from shrinkpack.imaging.raster import ORIENTATION_TAG, valid_orientation

# Without any one of these, the pixels would be misread.
_VITAL = {
    256: "width", 257: "height", 258: "bits", 259: "compression", 262: "photometric", 273: "offsets", 277: "bands",
    284: "planar", 317: "predictor", 322: "tile_width", 323: "tile_height", 324: "offsets", 339: "sample_format",
}  # fmt: skip
_NAMES = {
    **_VITAL, 254: "kind", 270: "description", ORIENTATION_TAG: "orientation", 278: "strip_rows", 279: "lengths",
    325: "lengths", 330: "children", 338: "extra", 32997: "depth",
}  # fmt: skip
_CODES = {1: "B", 2: "B", 3: "H", 4: "I", 8: "h", 9: "i", 13: "I", 16: "Q", 18: "Q"}
_MOST_CANDIDATES = 16  # pages that are looked at, in search of the image behind a thumbnail

Page = dict[str, tuple[int, ...]]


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
    pointer: bytes  # to the page, as the file's header would hold it, if it is not the first


class _Directories:
    """This reads the tables of tags that a TIFF chains together, one for each page."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, 2)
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

    def page(self, directory: int) -> Page:
        found = {}
        for entry in self.entries(directory):
            tag, kind = self.unpack(entry, 2, "H")
            if tag in _NAMES and (code := _CODES.get(kind)):
                count, offset = self.unpack(entry + 4, 2, self.offset_code)
                start = entry + 4 + self.offset_bytes
                start = start if count * struct.calcsize(self.order + code) <= self.offset_bytes else offset
                if _NAMES[tag] == "description":  # which may be long or broken at no cost
                    count = max(min(count, 200, self.size - start), 0)
                if count:
                    found[_NAMES[tag]] = self.unpack(start, count, code)
            elif tag in _VITAL:
                raise ImageError(f"the TIFF's tag {tag} is damaged")
        return found

    def chain(self) -> list[int]:
        seen: dict[int, None] = {}
        directory = self.first
        with suppress(ImageError):  # a broken chain leaves the first page whole
            while directory and directory not in seen:
                end = self.entries(directory).stop
                seen[directory] = None
                (directory,) = self.unpack(end, 1, self.offset_code)
        return list(seen)

    def is_reduced(self, directory: int) -> bool:
        """Say whether a page is a thumbnail or a level of a pyramid. The tag that says so comes first."""
        entries = self.entries(directory)
        if not entries or (first := self.unpack(entries[0], 2, "H"))[0] != 254 or first[1] not in _CODES:
            return False
        return bool(self.unpack(entries[0] + 4 + self.offset_bytes, 1, _CODES[first[1]])[0] & 1)


def read_tags(file: BinaryIO) -> Tags:
    directories = _Directories(file)
    chosen, found = directories.first, directories.page(directories.first)
    pages = [directory for directory in directories.chain() if not directories.is_reduced(directory)]
    if directories.is_reduced(chosen):
        children = [at for at in found.get("children", ())[:_MOST_CANDIDATES] if not directories.is_reduced(at)]
        pages = children + pages or [chosen]
        chosen, found = pages[0], directories.page(pages[0])
    if not {"height", "width", "offsets"} <= found.keys():
        raise ImageError("the TIFF header does not give the image's size and place")
    first = {name: values[0] for name, values in found.items()}
    _check_none_lost(found, first)
    compression = first.get("compression", 1)
    # ImageJ writes a stack as one page, and says in words how many there are.
    stack = re.search(rb"(?s)^ImageJ=.*\nimages=(\d+)", bytes(value & 255 for value in found.get("description", ())))
    pointer = struct.pack(directories.order + directories.offset_code, chosen)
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
        pages=max(len(pages), first.get("depth", 1), int(stack[1]) if stack else 1),
        data_end=max(map(add, found["offsets"], found.get("lengths", ())), default=0),
        strips_missing=0 < first.get("strip_rows", 0) * len(found["offsets"]) < first["height"],
        pointer=b"" if chosen == directories.first else pointer,
    )


def _check_none_lost(found: Page, first: dict[str, int]) -> None:
    """Refuse a TIFF whose tags contradict the default of an absent one, since noise would be read."""
    if first.get("compression") == 6:  # the old JPEG, which has a header of its own
        return
    bands = first.get("bands", 1)
    stored = sum(found.get("lengths", ()))
    expected = first["height"] * -(-first["width"] * bands * first.get("bits", 1) // 8)
    is_far_larger = (
        stored > 4 * expected + 256 and "tile_width" not in found and first.get("compression") not in (2, 3, 4)
    )
    lost = {
        "bits": bands > 1 or is_far_larger,
        "bands": len(found.get("bits", ())) > 1,
        "photometric": bands > 2,
        "compression": 0 < stored < expected and first.get("photometric") != 6,
    }
    if names := [name for name, is_needed in lost.items() if is_needed and name not in found]:
        raise ImageError(f"the TIFF header has lost its tag for the {names[0]}")
