"""The rows of an encoded field are JPEG or PNG files, each of its own size. A pack that has any is of format 2.

A shard holds the bytes of all the files in one tensor, and where each starts in another.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shrinkpack.errors import DataError
from shrinkpack.fields import OFFSETS, Field, Size, checked_offsets
from shrinkpack.imaging.spec import MaskSpec, PixelSpec

VARIES = (0, 0)  # the size of a field whose rows differ in theirs

_SIGNATURES = {"jpeg": b"\xff\xd8", "png": b"\x89P"}
_USUAL_SHARE = {"jpeg": 0.125, "png": 0.5}  # of the pixels' bytes


class EncodedField(Field):
    """The dtype and shape are those of a row once it is decoded."""

    _encoding: str
    _nbytes: int

    @classmethod
    def like(cls, field: Field, encoding: str, usual: Size = (256, 256)) -> "EncodedField":
        """Return a field as an encoded one. `usual` is the size of a typical row."""
        made = cls(*field)
        made._encoding = encoding
        made._nbytes = int(made.resized(usual).nbytes * _USUAL_SHARE[encoding]) + 512
        return made

    @property
    def encoding(self) -> str:
        return self._encoding

    @property
    def is_sound(self) -> bool:
        has_size = self.has_size and (self.size == VARIES or min(self.size) > 0)
        return (
            has_size and self.planes in (1, 3) and self.resized((1, 1)).is_sound and self.dtype in ("uint8", "uint16")
        )

    @property
    def nbytes(self) -> int:
        """Return roughly how many bytes a typical row takes."""
        return self._nbytes

    def resized(self, size: Size) -> Field:
        return Field(self.kind, self.dtype, (*self.shape[:-2], *size))

    def view(self, tensors: Iterator[NDArray[Any]], count: int) -> Any:
        data = next(tensors)
        return EncodedRows(self, data, checked_offsets(next(tensors).view("<i8"), count, data.size, least=2))

    def take(self, name: str, tensors: dict[str, NDArray[Any]], count: int) -> Any:
        data = Field(self.kind, "uint8", ()).take(name, tensors, tensors[name].size)
        offsets = Field(self.kind, "int64", ()).take(name + OFFSETS, tensors, count + 1)
        return EncodedRows(self, data, checked_offsets(offsets, count, data.size, least=2))

    def extent(self, rows: Any, start: int, stop: int) -> tuple[int, int]:
        return rows.data.ctypes.data + int(rows.offsets[start]), int(rows.offsets[stop] - rows.offsets[start])

    def sample(self, rows: Any, row: int) -> Any:
        return rows[row].astype("int64" if self.is_mask else self.dtype, order="C")

    def decode(self, file: Any) -> NDArray[Any]:
        """Return the pixels of one row, in any layout, or raise DataError if it is damaged."""
        channels = self.planes
        if self._encoding == "jpeg" and (decode_strictly := jpeg_decoder()):
            with suppress(ValueError):  # libjpeg complained, and the code below judges whether that matters
                return decode_strictly(file, "RGB" if channels == 3 else "GRAY").transpose(2, 0, 1)
        from shrinkpack.imaging import decode as decoding  # which brings Pillow

        if self.is_mask:
            return decoding.decode_mask(bytes(file), PixelSpec(), MaskSpec()).pixels.astype(self.dtype, copy=False)
        spec = PixelSpec(channels="3" if channels == 3 else "1", dtype=self.dtype)
        return decoding.decode(bytes(file), spec).pixels


def as_jpeg(pixels: NDArray[np.uint8], subsampling: int) -> bytes:
    """Return a file with which a decoder can be tried."""
    from shrinkpack.imaging.encode import encode  # which brings Pillow

    return encode(pixels, "jpeg", 90, subsampling)


@cache
def jpeg_decoder() -> Callable[..., NDArray[np.uint8]] | None:
    """Return simplejpeg's decoder if it is installed. It releases the GIL and gives Pillow's pixels."""
    with suppress(ImportError):
        return import_module("simplejpeg").decode_jpeg
    return None


class DamagedRowError(DataError):
    """The text is the cause. Whoever knows the row's id adds that."""


class EncodedRows:
    """This is one encoded field of a shard. Indexing it decodes a row."""

    def __init__(self, field: EncodedField, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self.field, self.data, self.offsets = field, data, offsets

    @classmethod
    def of(cls, field: EncodedField, files: Sequence[Any]) -> "EncodedRows":
        offsets = np.cumsum([0, *map(len, files)], dtype=np.int64)
        return cls(field, np.frombuffer(b"".join(files), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        try:
            return self.field.decode(self.file(row))
        except DataError as error:
            raise DamagedRowError(str(error)) from None

    def file(self, row: int) -> memoryview:
        return self.data.data[self.offsets[row] : self.offsets[row + 1]]

    def copy(self) -> "EncodedRows":
        return EncodedRows(self.field, self.data.copy(), self.offsets.copy())

    def files(self, rows: NDArray[Any]) -> list[NDArray[np.uint8]]:
        """Return the bytes of each of these rows, without copying them."""
        ends = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [self.data[start:stop] for start, stop in ends]

    def tensors(self, name: str) -> dict[str, NDArray[Any]]:
        return {name: self.data, name + OFFSETS: self.offsets}

    def foreign_rows(self) -> list[int]:
        """Return the rows that do not begin as a file of the field's format does."""
        starts = self.data[self.offsets[:-1, None] + np.arange(2)]
        return np.flatnonzero((starts != list(_SIGNATURES[self.field.encoding])).any(1)).tolist()


class EncodedRow(NamedTuple):
    """This is a file on its way to a shard. To the spool it looks like the array that it decodes to."""

    file: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def tobytes(self) -> bytes:
        return len(self.file).to_bytes(8, "little") + self.file


def spooled_files(content: memoryview) -> Iterator[memoryview]:
    """Yield the files of a sample again, from the joined `tobytes` of its rows."""
    while content:
        end = 8 + int.from_bytes(content[:8], "little")
        yield content[8:end]
        content = content[end:]
