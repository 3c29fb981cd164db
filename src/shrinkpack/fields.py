"""The parts of a sample. A field knows how its rows are stored, gathered and handed out, so that nothing else need.

numpy is imported on use, because a `pack` with nothing to do reads its manifest and ends without it.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

ITEM_BYTES = {
    "bool": 1, "uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "uint32": 4, "int32": 4, "uint64": 8, "int64": 8,
    "float16": 2, "float32": 4, "float64": 8, "complex64": 8, "complex128": 16,
}  # fmt: skip

WHITE = {"uint8": 255, "uint16": 65535}  # the stored value that becomes 1.0; other dtypes are not scaled

OFFSETS = "_offsets"  # after the name of a field whose rows differ in length: the tensor of where each starts

Size = tuple[int, int]  # height, width

_LARGE_ROW = 1 << 14  # bytes: from here on a Python step for each row costs less than a second copy of it


class Kind(StrEnum):
    IMAGE = "image"  # C x H x W
    MASK = "mask"  # H x W class ids
    ARRAY = "array"  # numbers of any shape
    LABEL = "label"  # an int64 class index, or float32 that is multi-hot or numeric
    BOXES = "boxes"  # something of each of the sample's boxes, of which there may be any number
    MATRIX = "matrix"  # 3 x 3, from the sample's pixels to those of its source

    def __repr__(self) -> str:
        return repr(self.value)  # keys hold this text


class Field(NamedTuple):
    """One tensor of a sample. `kind` is a `Kind` or its name, and `dtype` is a name that numpy and torch share."""

    kind: str
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, kind: str, rows: "NDArray[Any] | Tensor") -> "Field":
        return cls(kind, dtype_name(rows.dtype), tuple(rows.shape[1:]))

    # What it holds.

    @property
    def is_image(self) -> bool:
        return self.kind == Kind.IMAGE

    @property
    def is_mask(self) -> bool:
        return self.kind == Kind.MASK

    @property
    def is_label(self) -> bool:
        return self.kind == Kind.LABEL

    @property
    def is_of_boxes(self) -> bool:
        return self.kind in (Kind.BOXES, Kind.MATRIX)

    @property
    def is_decoded(self) -> bool:
        """Whether it comes from a file or an array. The others come from annotations, and cost nothing to change."""
        return self.kind in (Kind.IMAGE, Kind.MASK, Kind.ARRAY)

    @property
    def is_class_index(self) -> bool:
        return self.is_label and self.dtype == "int64"

    @property
    def has_values(self) -> bool:
        """Whether it holds amounts, which have statistics and are scaled and normalised. Ids and labels are not."""
        return self.kind in (Kind.IMAGE, Kind.ARRAY)

    @property
    def white(self) -> int:
        return WHITE.get(self.dtype, 1) if self.has_values else 1

    # Its shape.

    @property
    def is_sound(self) -> bool:
        """Whether the shape is one that this kind can have."""
        axes = 3 if self.is_image else 2 if self.is_mask else len(self.shape)
        return len(self.shape) == axes and all(side > 0 for side in self.shape)

    @property
    def has_size(self) -> bool:
        """Whether it has a height and a width, so that geometry applies to it."""
        return self.is_decoded and len(self.shape) >= 2

    @property
    def size(self) -> Size:
        height, width = self.shape[-2:]
        return height, width

    @property
    def planes(self) -> int:
        """How many planes of that size it has."""
        return prod(self.shape[:-2])

    @property
    def channels(self) -> int:
        """How many parts have statistics of their own. An array counts as one."""
        return self.shape[0] if self.is_image else 1

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def resized(self, size: Size) -> "Field":
        return self._replace(shape=(*self.shape[:-2], *size)) if self.has_size else self

    # How it is stored: the rows of a shard are one dense tensor. encoded.py has the other way.

    @property
    def encoding(self) -> str | None:
        """The format of its files, if it is stored as such."""
        return None

    @property
    def nbytes(self) -> int:
        """Of one row."""
        return ITEM_BYTES[self.dtype] * self.numel

    def empty(self, count: int) -> "NDArray[Any]":
        import numpy as np

        return np.empty((count, *self.shape), self.dtype)

    def view(self, tensors: "Iterator[NDArray[Any]]", count: int) -> "NDArray[Any]":
        """Its rows without a copy, given the bytes of a shard's tensors from its own on."""
        import numpy as np

        return next(tensors).view(np.dtype(self.dtype).newbyteorder("<")).reshape(count, *self.shape)

    def take(self, name: str, tensors: "dict[str, NDArray[Any]]", count: int) -> "NDArray[Any]":
        """Its rows, taken out of a shard's tensors. Raises ValueError unless they are as it says."""
        rows, shape = tensors.pop(name), (count, *self.shape)
        if (rows.dtype.name, rows.shape) != (self.dtype, shape):
            raise ValueError(f"'{name}' is {rows.dtype.name} {rows.shape}, and should be {self.dtype} {shape}")
        return rows

    def extent(self, rows: Any, start: int, stop: int) -> tuple[int, int]:
        """The address and the length of these rows in memory."""
        return rows.ctypes.data + start * self.nbytes, (stop - start) * self.nbytes

    def gather(self, rows: "NDArray[Any]", chosen: "NDArray[Any]", out: "NDArray[Any]", at: "NDArray[Any]") -> None:
        """Copy the `chosen` rows to the ascending positions `at` of `out`."""
        if at[-1] - at[0] == len(at) - 1:
            # Rows are in range, and the default mode would copy through a buffer to check that.
            rows.take(chosen, axis=0, out=out[at[0] : at[-1] + 1], mode="clip")
        elif self.nbytes < _LARGE_ROW:
            out[at] = rows.take(chosen, axis=0)
        else:
            for position, row in zip(at.tolist(), chosen.tolist(), strict=True):
                out[position] = rows[row]

    # How it is handed out. Masks are stored narrow, and every loss wants them as int64.

    def sample(self, rows: "NDArray[Any]", row: int) -> Any:
        """A copy of one row. A class is a plain int, as in ImageFolder."""
        value = rows[row, ...]
        return value.tolist() if self.is_class_index else value.astype("int64" if self.is_mask else self.dtype)

    def collate(self, rows: "Tensor") -> "Tensor":
        """Gathered rows as a batch, before any scaling of their values."""
        return rows.long().contiguous() if self.is_mask else rows


class RaggedRows:
    """The rows of a shard end to end, and where each starts."""

    def __init__(self, values: "NDArray[Any]", offsets: "NDArray[Any]") -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> "NDArray[Any]":
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def tensors(self, name: str) -> "dict[str, NDArray[Any]]":
        return {name: self.values, name + OFFSETS: self.offsets}


class RaggedField(Field):
    """A row has any number of items, each of the field's shape."""

    def view(self, tensors: "Iterator[NDArray[Any]]", count: int) -> Any:
        return RaggedRows(super().view(tensors, -1), next(tensors).view("<i8"))

    def take(self, name: str, tensors: "dict[str, NDArray[Any]]", count: int) -> Any:
        offsets = Field(self.kind, "int64", ()).take(name + OFFSETS, tensors, count + 1)
        if offsets[0] or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"'{name}{OFFSETS}' does not rise from 0")
        return RaggedRows(super().take(name, tensors, int(offsets[-1])), offsets)

    def sample(self, rows: Any, row: int) -> Any:
        return rows[row].copy()


def box_fields(keypoints: int) -> dict[str, Field]:
    """Those of a split whose boxes have this many keypoints each, in order."""
    parts = {"boxes": ("float32", (4,)), "box_labels": ("int64", ()), "box_ignored": ("bool", ())}
    ragged = parts | ({"keypoints": ("float32", (keypoints, 3))} if keypoints else {})
    fields: dict[str, Field] = {name: RaggedField(Kind.BOXES, *form) for name, form in ragged.items()}
    return fields | {"to_source": Field(Kind.MATRIX, "float32", (3, 3))}


def dtype_name(dtype: Any) -> str:
    """Of numpy's or of torch's."""
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


def row_bytes(fields: Mapping[str, Field]) -> int:
    return sum(field.nbytes for field in fields.values())
