"""A field is one tensor of a sample, and knows how its rows are stored, gathered and handed out.

numpy and torch are imported on use, because a `pack` with nothing to do reads its manifest and ends without them.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

ITEM_BYTES = {
    "bool": 1, "uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "uint32": 4, "int32": 4, "uint64": 8, "int64": 8,
    "float16": 2, "float32": 4, "float64": 8, "complex64": 8, "complex128": 16,
}  # fmt: skip
BFLOAT16 = "bfloat16"  # Only features can have this dtype.
_ANY_ITEM_BYTES = ITEM_BYTES | {BFLOAT16: 2}

WHITE = {"uint8": 255, "uint16": 65535}  # These stored values become 1.0, and other dtypes are not scaled.

OFFSETS = "_offsets"  # A field whose rows differ in length has a tensor with this suffix, of where each starts.

VARYING = 0  # In a field's shape, this marks an axis whose length differs between the rows.

Size = tuple[int, int]  # height, width

_LARGE_ROW = 1 << 14  # From this many bytes on, a Python step for each row costs less than a second copy of it.


class Kind(StrEnum):
    IMAGE = "image"  # C x H x W
    MASK = "mask"  # H x W class ids
    ARRAY = "array"  # numbers of any shape
    FEATURES = "features"  # a function's output, which is never augmented, scaled or cast
    LABEL = "label"  # an int64 class index, or float32 that is multi-hot or numeric
    BOXES = "boxes"  # something of each of the sample's boxes, of which there may be any number
    MATRIX = "matrix"  # 3 x 3, from the sample's pixels to those of its source

    def __repr__(self) -> str:
        return repr(self.value)  # The keys of stored rows are made from this text.


class Field(NamedTuple):
    """A field describes one tensor of a sample. `kind` is a `Kind` or its name, and `dtype` is torch's name.

    A shard stores the rows of this class as one dense tensor. `RaggedField` and `EncodedField` store theirs otherwise.
    """

    kind: str
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, kind: str, rows: "NDArray[Any] | Tensor") -> "Field":
        return cls(kind, dtype_name(rows.dtype), tuple(rows.shape[1:]))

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
    def is_features(self) -> bool:
        return self.kind == Kind.FEATURES

    @property
    def is_of_boxes(self) -> bool:
        return self.kind in (Kind.BOXES, Kind.MATRIX)

    @property
    def is_decoded(self) -> bool:
        """Say whether its rows are costly to make. The others come from annotations, and cost nothing to change."""
        return self.kind in (Kind.IMAGE, Kind.MASK, Kind.ARRAY, Kind.FEATURES)

    @property
    def is_class_index(self) -> bool:
        return self.is_label and self.dtype == "int64"

    @property
    def has_values(self) -> bool:
        """Say whether it has statistics, and is scaled and normalised. Ids, labels and features are not."""
        return self.kind in (Kind.IMAGE, Kind.ARRAY)

    @property
    def white(self) -> int:
        return WHITE.get(self.dtype, 1) if self.has_values else 1

    @property
    def is_sound(self) -> bool:
        """Say whether the shape is one that this kind can have."""
        axes = 3 if self.is_image else 2 if self.is_mask else len(self.shape)
        return len(self.shape) == axes and all(side > 0 for side in self.shape)

    @property
    def has_size(self) -> bool:
        """Say whether it has a height and a width, so that geometry applies to it."""
        return self.is_decoded and not self.is_features and len(self.shape) >= 2

    @property
    def size(self) -> Size:
        height, width = self.shape[-2:]
        return height, width

    @property
    def planes(self) -> int:
        """Return how many planes of its height and width a row has."""
        return prod(self.shape[:-2])

    @property
    def channels(self) -> int:
        """Return how many parts have statistics of their own. An array counts as one."""
        return self.shape[0] if self.is_image else 1

    @property
    def numel(self) -> int:
        return prod(self.shape)

    def resized(self, size: Size) -> "Field":
        return self._replace(shape=(*self.shape[:-2], *size)) if self.has_size else self

    @property
    def encoding(self) -> str | None:
        """Return the format of its files, if its rows are stored as files."""
        return None

    @property
    def nbytes(self) -> int:
        """Return the bytes of one row."""
        return _ANY_ITEM_BYTES[self.dtype] * self.numel

    def empty(self, count: int) -> "NDArray[Any]":
        import numpy as np

        return np.empty((count, *self.shape), numpy_dtype(self.dtype))

    def view(self, tensors: "Iterator[NDArray[Any]]", count: int) -> "NDArray[Any]":
        """Return its rows without a copy. `tensors` yields the bytes of a shard's tensors, from this field's on."""
        return next(tensors).view(numpy_dtype(self.dtype).newbyteorder("<")).reshape(count, *self.shape)

    def take(self, name: str, tensors: "dict[str, NDArray[Any]]", count: int) -> "NDArray[Any]":
        """Take its rows out of a shard's tensors. Raise ValueError unless they have its dtype and shape."""
        rows, shape = tensors.pop(name), (count, *self.shape)
        if (dtype_name(rows.dtype), rows.shape) != (self.dtype, shape):
            raise ValueError(f"'{name}' is {dtype_name(rows.dtype)} {rows.shape}, and should be {self.dtype} {shape}")
        return rows

    def extent(self, rows: Any, start: int, stop: int) -> tuple[int, int]:
        """Return the address and the length of these rows in memory."""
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

    def sample(self, rows: "NDArray[Any]", row: int) -> Any:
        """Return a copy of one row. A class is a plain int, as in ImageFolder."""
        value = rows[row, ...]
        if self.is_class_index:
            return value.tolist()
        return value.astype("int64") if self.is_mask else value.copy()

    def collate(self, rows: "Tensor") -> "Tensor":
        """Return gathered rows as a batch. Masks are stored narrow, and every loss wants them as int64."""
        return rows.long().contiguous() if self.is_mask else rows


class RaggedRows:
    """The items of all rows lie end to end in `values`, and `offsets` says where each row starts."""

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
        values = super().view(tensors, -1)
        return RaggedRows(values, checked_offsets(next(tensors).view("<i8"), count, len(values)))

    def take(self, name: str, tensors: "dict[str, NDArray[Any]]", count: int) -> Any:
        offsets = Field(self.kind, "int64", ()).take(name + OFFSETS, tensors, count + 1)
        checked_offsets(offsets, count, int(offsets[-1]))
        return RaggedRows(super().take(name, tensors, int(offsets[-1])), offsets)

    def sample(self, rows: Any, row: int) -> Any:
        return rows[row].copy()


def checked_offsets(offsets: "NDArray[Any]", count: int, items: int, least: int = 0) -> "NDArray[Any]":
    """Return the offsets if they divide so many items into `count` rows of at least `least`, or raise ValueError."""
    ends = len(offsets) == count + 1 and (offsets[0], offsets[-1])
    if ends != (0, items) or (offsets[1:] < offsets[:-1] + least).any() or offsets.max() > items:
        raise ValueError(f"a field's offsets do not rise from 0 to {items:,} over {count:,} rows")
    return offsets


def box_fields(keypoints: int) -> dict[str, Field]:
    """Return the fields of a split whose boxes have this many keypoints each, in batch order."""
    fields: dict[str, Field] = {
        "boxes": RaggedField(Kind.BOXES, "float32", (4,)),
        "box_labels": RaggedField(Kind.BOXES, "int64", ()),
        "box_ignored": RaggedField(Kind.BOXES, "bool", ()),
    }
    if keypoints:
        fields["keypoints"] = RaggedField(Kind.BOXES, "float32", (keypoints, 3))
    return fields | {"to_source": Field(Kind.MATRIX, "float32", (3, 3))}


def dtype_name(dtype: Any) -> str:
    """Return the name of a dtype of numpy or torch, without the library's."""
    if getattr(dtype, "names", None) == (BFLOAT16,):
        return BFLOAT16
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


def numpy_dtype(name: str) -> "np.dtype[Any]":
    """Return the dtype of that name. numpy lacks bfloat16, so it gets a record of two bytes that it can only copy."""
    import numpy as np

    return np.dtype([(BFLOAT16, "u2")] if name == BFLOAT16 else name)


def as_array(tensor: "Tensor") -> "NDArray[Any]":
    """Return a CPU tensor of any dtype as an array over the same memory."""
    import torch

    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(numpy_dtype(BFLOAT16))
    return tensor.numpy()


def as_tensor(array: "NDArray[Any]") -> "Tensor":
    """Return an array of any dtype as a tensor over the same memory."""
    import torch

    if array.dtype.names:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def row_bytes(fields: Mapping[str, Field]) -> int:
    return sum(field.nbytes for field in fields.values())
