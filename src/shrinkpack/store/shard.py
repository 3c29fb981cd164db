"""Write and read the bytes of a shard without torch.

A .pt file is an uncompressed zip of one pickle and each tensor's raw bytes. Writing that here spares every run and
every worker the seconds that torch takes to import, and gives the same bytes under any version of torch.
"""

import io
import pickle as op  # only for the names of its opcodes
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, dtype_name

MAX_SHARD_BYTES = 2**32 - 2**16  # of its tensors: a plain zip counts in 32 bits
_ALIGNMENT = 64  # of each tensor in the file, so that it can be mapped in place

# These parts of a zip are specified in PKWARE's APPNOTE.TXT, section 4.3.
_LOCAL_HEADER, _DIRECTORY_ENTRY, _DIRECTORY_END = b"PK\x03\x04", b"PK\x01\x02\x14\x00", b"PK\x05\x06"
_STORED = struct.pack("<5H", 20, 0, 0, 0, 0x21)  # version 2.0, no flags, no compression, the first of January 1980
_HEADER_BYTES = 30  # a local header ends with the lengths of the name and of the extra field, which follow it

_STORAGES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double",
    "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip


def shard_parts(tensors: Mapping[str, np.ndarray]) -> list[Any]:
    """Return the buffers that, joined, are a file that `torch.load(..., weights_only=True)` reads as `tensors`."""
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
        padding = -(offset + _HEADER_BYTES + len(name) + 4) % _ALIGNMENT
        extra = b"FB" + struct.pack("<H", padding) + bytes(padding)  # the four bytes and the filler that torch writes
        common = _STORED + struct.pack("<3IH", zlib.crc32(body), len(body), len(body), len(name))
        header = _LOCAL_HEADER + common + struct.pack("<H", len(extra)) + name + extra
        directory += _DIRECTORY_ENTRY + common + struct.pack("<4H2I", 0, 0, 0, 0, 0, offset) + name
        parts += [header, body]
        offset += len(header) + len(body)
    end = _DIRECTORY_END + struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), offset, 0)
    return [*parts, directory + end]


def shard_arrays(
    content: Any, fields: Mapping[str, Field], count: int, file: BinaryIO | None = None
) -> dict[str, np.ndarray]:
    """Return a view of each field's rows. `file` is the same shard, for content that cannot be read like a file."""
    tensors = iter(list(_tensor_bytes(content, file or content)))
    return {name: field.view(tensors, count) for name, field in fields.items()}


def _tensor_bytes(content: Any, file: Any) -> Iterator[np.ndarray]:
    """Yield the bytes of each tensor of a shard, in order."""
    with zipfile.ZipFile(io.BytesIO(file) if isinstance(file, bytes) else file) as archive:
        members = [member for member in archive.infolist() if member.filename.startswith("archive/data/")]
    for member in members:
        header_end = member.header_offset + _HEADER_BYTES
        name_bytes, extra_bytes = struct.unpack_from("<2H", content, header_end - 4)
        yield np.frombuffer(content, np.uint8, member.file_size, header_end + name_bytes + extra_bytes)


def _pickle(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the pickle of a dict of tensors, in protocol 2."""
    items = b"".join(_text(name) + _tensor(array, str(i)) for i, (name, array) in enumerate(arrays.items()))
    return op.PROTO + b"\x02" + op.EMPTY_DICT + op.MARK + items + op.SETITEMS + op.STOP


def _tensor(array: np.ndarray, key: str) -> bytes:
    """Return the call that rebuilds a tensor. Dtypes newer than typed storages are named in a last argument."""
    typed = _STORAGES.get(dtype_name(array.dtype))
    kind = _name("torch", f"{typed}Storage") if typed else _name("torch.storage", "UntypedStorage")
    length = array.size if typed else array.nbytes
    storage = _tuple(_text("storage"), kind, _text(key), _text("cpu"), _int(length)) + op.BINPERSID
    strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
    arguments = [storage, _int(0), _tuple(*map(_int, array.shape)), _tuple(*map(_int, strides))]
    arguments += [op.NEWFALSE, _name("collections", "OrderedDict") + op.EMPTY_TUPLE + op.REDUCE]  # no grad, no hooks
    if not typed:
        arguments.append(_name("torch", array.dtype.name))
    return _name("torch._utils", f"_rebuild_tensor_v{2 if typed else 3}") + _tuple(*arguments) + op.REDUCE


def _text(value: str) -> bytes:
    return op.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()


def _int(value: int) -> bytes:
    return op.BININT + struct.pack("<i", value) if value < 2**31 else op.LONG1 + b"\x08" + struct.pack("<q", value)


def _name(module: str, name: str) -> bytes:
    return op.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return op.MARK + b"".join(items) + op.TUPLE
