"""Plain batches of small uint8 images, on a CPU where the kernels are not built.

torch's 8-bit embedding lookup gathers, casts and normalises in one pass, in little over half the time of the three
apart. It reads rows of bytes that each end in a float32 scale and bias. Here a row is one channel of one image.
"""

from math import prod

import numpy as np
import torch
from torch import Tensor

from shrinkpack.loading.casting import Cast

_LOOKUP = "embedding_bag_byte_rowwise_offsets"
_MOST_PIXELS = 64 * 64  # the lookup is generated for one row length, and gains little on long rows
_MOST_BYTES = 256 << 20  # since its table is a second copy of the images


class Lookup:
    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._shape = cast.field.shape
        self._look_up = getattr(torch.ops.quantized, _LOOKUP).default
        self._bags: dict[int, Tensor] = {}
        self._column: Tensor | None = None
        self._table: Tensor | None = None

    @classmethod
    def if_it_suits(cls, cast: Cast) -> "Lookup | None":
        """Only if it gives the very bits that `cast` does. That depends on the build of torch."""
        field, pixels = cast.field, prod(cast.field.shape[1:])
        if not (
            field.is_image
            and (field.dtype, cast.dtype, cast.device.type) == ("uint8", torch.float32, "cpu")
            and cast.stats is not None
            and not cast.channels_last
            and 0 < pixels <= _MOST_PIXELS
            and pixels % 4 == 0  # keeps each scale and bias aligned
        ):
            return None
        count = -(-256 // pixels)  # enough images to hold every value in every channel
        ramp = np.arange(count * pixels).astype(np.uint8).reshape(count, 1, *field.shape[1:])
        images = torch.from_numpy(ramp.repeat(field.shape[0], 1))
        try:
            lookup = cls(cast)
            lookup.load(images)
            found = lookup.images(lookup.locate(torch.arange(count, device="cpu")))
        except (AttributeError, RuntimeError):  # this torch has no such lookup
            return None
        return lookup if torch.equal(found, cast(images)) else None

    def load(self, column: Tensor) -> bool:
        """Make the table of these images, unless they are too many."""
        if column is not self._column and column.numel() <= _MOST_BYTES:
            self._column = column
            self._table = self._table_of(column)
        return column is self._column

    def locate(self, rows: Tensor) -> Tensor:
        """Where the channels of these images are in the table."""
        return torch.arange(self._shape[0], device="cpu").add(rows[:, None], alpha=self._shape[0])

    def images(self, places: Tensor) -> Tensor:
        count = places.numel()
        if count not in self._bags:
            self._bags[count] = torch.arange(count, device="cpu")  # each "bag" of the lookup holds one row
        return self._look_up(self._table, places.view(count), self._bags[count]).view(-1, *self._shape)

    def _table_of(self, column: Tensor) -> Tensor:
        channels, pixels = self._shape[0], prod(self._shape[1:])
        table = np.empty((len(column), channels, pixels + 8), np.uint8)
        table[..., :pixels] = column.numpy().reshape(-1, channels, pixels)
        affine = torch.stack(self._cast.affine(torch.uint8, self._shape), -1)
        table[..., pixels:] = affine.view(-1, 2).numpy().view(np.uint8)
        return torch.from_numpy(table.reshape(-1, pixels + 8))
