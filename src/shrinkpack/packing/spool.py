"""Decoded rows wait for their shard in append-only files of checksummed records, which a later run can resume."""

import json
import os
import struct
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import StorageError
from shrinkpack.fields import dtype_name
from shrinkpack.oddities.images import Oddities
from shrinkpack.store.storage import WORK, Storage

try:
    from isal.isal_zlib import crc32  # This is the same checksum, three times as fast.
except ImportError:
    from zlib import crc32  # type: ignore[assignment]

RowShapes = tuple[tuple[str, tuple[int, ...]], ...]  # the dtype and shape of each field, as decoded

SUFFIX = ".spool"
_HEADER = struct.Struct(f"<{KEY_BYTES}sIIQ")  # key, CRC of the body, length of the description, length of the body
_FLUSH_SECONDS = 0.5  # the most decoding that a kill can lose


class Record(NamedTuple):
    offset: int
    shapes: RowShapes
    oddities: Oddities | None


def new_name() -> str:
    return f"{WORK}/{os.urandom(8).hex()}{SUFFIX}"


def shapes_from_json(entry: Sequence[Any]) -> RowShapes:
    return tuple((dtype, tuple(shape)) for dtype, shape in entry)


class SpoolWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._flushed = time.monotonic()
        self._description: dict[Any, tuple[RowShapes, bytes]] = {}

    def add(self, key: bytes, copies: Sequence[Sequence[Any]], oddities: Oddities | None) -> tuple[int, RowShapes]:
        """Append a sample, given each field's array for each of its copies. Return its offset and its shapes."""
        kind = (*[(array.dtype, array.shape) for array in copies[0]], oddities)
        if not (known := self._description.get(kind)):
            shapes = tuple((dtype_name(array.dtype), array.shape) for array in copies[0])
            known = self._description[kind] = shapes, json.dumps([shapes, oddities]).encode()
        shapes, description = known
        body = b"".join([description, *[array.tobytes() for arrays in copies for array in arrays]])
        self._file.write(_HEADER.pack(key, crc32(body), len(description), len(body)))
        self._file.write(body)
        offset = self._offset
        self._offset += _HEADER.size + len(body)
        if (now := time.monotonic()) - self._flushed > _FLUSH_SECONDS:
            self._file.flush()
            self._flushed = now
        return offset, shapes


def scan_spool(storage: Storage, name: str) -> Iterator[tuple[bytes, Record]]:
    """Yield each sound record with its key, up to the first that a crash tore."""
    content = memoryview(storage.view(name))
    offset = 0
    while parts := _record_at(content, offset):
        key, description, pixels = parts
        yield key, Record(offset, *_parse_description(bytes(description)))
        offset += _HEADER.size + len(description) + len(pixels)


def read_records(
    storage: Storage, name: str, keys: Sequence[bytes], offsets: Sequence[int]
) -> Iterator[tuple[RowShapes, memoryview]]:
    """Yield the shapes and the pixel bytes of the record at each offset, which must have that key."""
    content = memoryview(storage.view(name))
    for key, offset in zip(keys, offsets, strict=True):
        parts = _record_at(content, offset)
        if not parts or parts[0] != key:
            raise StorageError(f"{storage.label}/{name}: it does not hold what was just written. Check the disk.")
        yield _parse_description(bytes(parts[1]))[0], parts[2]


def _record_at(content: memoryview, offset: int) -> tuple[bytes, memoryview, memoryview] | None:
    """Return the key, the description and the pixels of a record, or None if it is not sound."""
    if offset + _HEADER.size > len(content):
        return None
    key, crc, description_length, length = _HEADER.unpack_from(content, offset)
    body = content[offset + _HEADER.size : offset + _HEADER.size + length]
    if not 0 < description_length < length == len(body) or crc32(body) != crc:
        return None
    return key, body[:description_length], body[description_length:]


@lru_cache(1024)
def _parse_description(description: bytes) -> tuple[RowShapes, Oddities | None]:
    shapes, oddities = json.loads(description)
    return shapes_from_json(shapes), Oddities.from_json(oddities) if oddities else None
