"""The parts of a sample, as the store, the transforms and the loader all describe them."""

from math import prod
from typing import Literal, NamedTuple

Kind = Literal["image", "mask", "array", "label"]

ITEM_BYTES = {
    "bool": 1, "uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "uint32": 4, "int32": 4, "uint64": 8, "int64": 8,
    "float16": 2, "float32": 4, "float64": 8, "complex64": 8, "complex128": 16,
}  # fmt: skip
WHITE = {"uint8": 255, "uint16": 65535}  # the stored value that becomes 1.0; other dtypes are not scaled


class Field(NamedTuple):
    """One tensor of a sample.

    An image is C x H x W. A mask is H x W and holds class ids. An array has any shape. A label is an int64 class
    index, or float32 (multi-hot or numeric). `dtype` is a name that numpy and torch share.
    """

    kind: Kind
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return ITEM_BYTES[self.dtype] * prod(self.shape)
