"""Shards as bytes, without torch.

A .pt file is an uncompressed zip of one pickle and each tensor's raw bytes. Writing that here spares every run and
every worker the seconds that torch takes to import, and gives the same bytes under any version of torch.
"""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field

MAX_SHARD_BYTES = 2**32 - 2**16  # of its tensors: a plain zip counts in 32 bits
_ALIGNMENT = 64  # of each tensor in the file, so that it can be mapped in place
_STORAGES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "float16": "Half", "float32": "Float", "float64": "Double",
    "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip


def shard_parts(tensors: Mapping[str, np.ndarray]) -> list[Any]:
    """The buffers that, joined, are a file that `torch.load(..., weights_only=True)` reads as `tensors`."""
    if (size := sum(array.nbytes for array in tensors.values())) > MAX_SHARD_BYTES:
        raise UsageError(f"A shard would take {size:,} bytes, and the limit is 4 GiB. Set the size with --size.")
    arrays = {name: np.ascontiguousarray(a, a.dtype.newbyteorder("<")) for name, a in tensors.items()}
    members: dict[str, Any] = {"data.pkl": _pickle(arrays), "byteorder": b"little"}
    members.update((f"data/{i}", array.reshape(-1).view(np.uint8).data) for i, array in enumerate(arrays.values()))
    members["version"] = b"3\n"

    parts: list[Any] = []
    directory = b""
    offset = 0
    for member, body in members.items():
        name = f"archive/{member}".encode()
        padding = -(offset + 34 + len(name)) % _ALIGNMENT
        extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
        common = struct.pack("<5H3IH", 20, 0, 0, 0, 0x21, zlib.crc32(body), len(body), len(body), len(name))
        header = b"PK\x03\x04" + common + struct.pack("<H", len(extra)) + name + extra
        directory += b"PK\x01\x02\x14\x00" + common + struct.pack("<4H2I", 0, 0, 0, 0, 0, offset) + name
        parts += [header, body]
        offset += len(header) + len(body)
    end = b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), offset, 0)
    return [*parts, directory + end]


def shard_arrays(content: Any, fields: Mapping[str, Field], count: int) -> dict[str, np.ndarray]:
    """Read-only views of each field's rows in a shard's bytes or memory map, whose checksum the caller has checked."""
    tensors = shard_tensors(content)
    return {name: field.view(tensors, count) for name, field in fields.items()}


def shard_tensors(content: Any) -> Iterator[np.ndarray]:
    """The bytes of each, in order."""
    with zipfile.ZipFile(io.BytesIO(content) if isinstance(content, bytes) else content) as archive:
        members = [member for member in archive.infolist() if member.filename.startswith("archive/data/")]
    starts = (m.header_offset + 30 + sum(struct.unpack_from("<2H", content, m.header_offset + 26)) for m in members)
    return (np.frombuffer(content, np.uint8, m.file_size, start) for m, start in zip(members, starts, strict=True))


def _pickle(arrays: Mapping[str, np.ndarray]) -> bytes:
    items = b"".join(_text(name) + _tensor(array, str(i)) for i, (name, array) in enumerate(arrays.items()))
    return b"\x80\x02}(" + items + b"u."


def _tensor(array: np.ndarray, key: str) -> bytes:
    """The call that rebuilds a tensor. Dtypes newer than typed storages name their dtype in a last argument."""
    typed = _STORAGES.get(array.dtype.name)
    kind = _name("torch", f"{typed}Storage") if typed else _name("torch.storage", "UntypedStorage")
    length = array.size if typed else array.nbytes
    storage = _tuple(_text("storage"), kind, _text(key), _text("cpu"), _int(length)) + b"Q"
    strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
    arguments = [storage, _int(0), _tuple(*map(_int, array.shape)), _tuple(*map(_int, strides))]
    arguments += [b"\x89", _name("collections", "OrderedDict") + b")R"]  # requires_grad=False, no hooks
    if not typed:
        arguments.append(_name("torch", array.dtype.name))
    return _name("torch._utils", f"_rebuild_tensor_v{2 if typed else 3}") + _tuple(*arguments) + b"R"


def _text(value: str) -> bytes:
    return b"X" + struct.pack("<I", len(value.encode())) + value.encode()


def _int(value: int) -> bytes:
    return b"J" + struct.pack("<i", value) if value < 2**31 else b"\x8a\x08" + struct.pack("<q", value)


def _name(module: str, name: str) -> bytes:
    return f"c{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return b"(" + b"".join(items) + b"t"
