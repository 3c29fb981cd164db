"""Decoded rows on their way to shards: append-only files of checksummed records, which a later run can resume."""

import json
import os
import struct
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import StorageError
from shrinkpack.pipeline.remarks import Remark
from shrinkpack.store.place import WORK, Place

try:
    from isal.isal_zlib import crc32  # the same checksum, three times as fast
except ImportError:
    from zlib import crc32  # type: ignore[assignment]

Form = tuple[tuple[str, tuple[int, ...]], ...]  # the dtype and shape of each field, as decoded

SUFFIX = ".spool"
_HEADER = struct.Struct(f"<{KEY_BYTES}sIIQ")  # key, CRC of the body, length of the facts, length of the body
_FLUSH_SECONDS = 0.5  # the most decoding that a kill can lose


class Record(NamedTuple):
    offset: int
    form: Form
    remark: Remark | None


def new_name() -> str:
    return f"{WORK}/{os.urandom(8).hex()}{SUFFIX}"


def form_from_json(entry: Sequence[Any]) -> Form:
    return tuple((dtype, tuple(shape)) for dtype, shape in entry)


class SpoolWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._flushed = time.monotonic()
        self._facts: dict[Any, tuple[Form, bytes]] = {}

    def add(self, key: bytes, copies: Sequence[Sequence[np.ndarray]], remark: Remark | None) -> tuple[int, Form]:
        """Append a sample: for each of its copies, the array of each field. Returns its offset and form."""
        kind = (*[(array.dtype, array.shape) for array in copies[0]], remark)
        if not (known := self._facts.get(kind)):
            form = tuple((array.dtype.name, array.shape) for array in copies[0])
            known = self._facts[kind] = form, json.dumps([form, remark]).encode()
        form, facts = known
        body = b"".join([facts, *[array.tobytes() for arrays in copies for array in arrays]])
        self._file.write(_HEADER.pack(key, crc32(body), len(facts), len(body)))
        self._file.write(body)
        offset = self._offset
        self._offset += _HEADER.size + len(body)
        if (now := time.monotonic()) - self._flushed > _FLUSH_SECONDS:
            self._file.flush()
            self._flushed = now
        return offset, form


def scan_spool(place: Place, name: str) -> Iterator[tuple[bytes, Record]]:
    """Each sound record with its key, up to the first that a crash tore."""
    content = memoryview(place.view(name))
    offset = 0
    while parts := _record_at(content, offset):
        key, facts, pixels = parts
        yield key, Record(offset, *_parse_facts(bytes(facts)))
        offset += _HEADER.size + len(facts) + len(pixels)


def read_records(place: Place, name: str, wanted: Sequence[tuple[bytes, int]]) -> Iterator[tuple[Form, memoryview]]:
    """The form and the pixel bytes of the record at each (key, offset)."""
    content = memoryview(place.view(name))
    for key, offset in wanted:
        parts = _record_at(content, offset)
        if not parts or parts[0] != key:
            raise StorageError(f"{place.label}/{name}: it does not hold what was just written. Check the disk.")
        yield _parse_facts(bytes(parts[1]))[0], parts[2]


def _record_at(content: memoryview, offset: int) -> tuple[bytes, memoryview, memoryview] | None:
    if offset + _HEADER.size > len(content):
        return None
    key, crc, facts_length, length = _HEADER.unpack_from(content, offset)
    body = content[offset + _HEADER.size : offset + _HEADER.size + length]
    if not 0 < facts_length < length == len(body) or crc32(body) != crc:
        return None
    return key, body[:facts_length], body[facts_length:]


@cache
def _parse_facts(facts: bytes) -> tuple[Form, Remark | None]:
    form, remark = json.loads(facts)
    return form_from_json(form), Remark(tuple(remark[0]), remark[1]) if remark else None
