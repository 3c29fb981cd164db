"""Gather, cast and normalise in one pass over memory, for uint8 images that are resident on the CPU.

Done apart, the three take about as long as each other. torch's 8-bit embedding lookup does exactly all three, and
prefetches: it reads rows of bytes that each end in a float32 scale and bias. Here a row is one channel of one image.
"""

from collections.abc import Iterator
from math import prod

import numpy as np
import torch
from torch import Tensor

from shrinkpack.loading.casting import Cast
from shrinkpack.loading.shards import Arrays

_KERNEL = "embedding_bag_byte_rowwise_offsets"
_RUN = 1 << 20  # values made by one call
_MOST_PIXELS = 64 * 64  # the kernel is generated for one row length, and gains little on long rows


class FusedColumn:
    def __init__(self, shards: list[Arrays], name: str, cast: Cast) -> None:
        channels, height, width = self._shape = cast.field.shape
        pixels = height * width
        table = np.empty((sum(len(shard[name]) for shard in shards), channels, pixels + 8), np.uint8)
        np.concatenate([shard[name].reshape(-1, channels, pixels) for shard in shards], out=table[..., :pixels])
        table[..., pixels:] = torch.stack(cast.affine(torch.uint8), -1).view(channels, 2).numpy().view(np.uint8)
        self._table = torch.from_numpy(table.reshape(-1, pixels + 8))
        self._channels = torch.arange(channels, device="cpu")
        self._bags: dict[int, Tensor] = {}
        self._lookup = getattr(torch.ops.quantized, _KERNEL).default

    @classmethod
    def suits(cls, cast: Cast) -> bool:
        """Whether this applies, and gives the very bits that `cast` does. That depends on the build of torch."""
        field = cast.field
        if not (
            (field.kind, field.dtype, cast.dtype) == ("image", "uint8", torch.float32)
            and cast.stats is not None
            and cast.device.type == "cpu"
            and not cast.channels_last
            and field.shape[1] * field.shape[2] <= _MOST_PIXELS
            and field.shape[1] * field.shape[2] % 4 == 0  # keeps each scale and bias aligned
        ):
            return False
        count = -(-256 * field.shape[0] // field.nbytes)  # enough images to hold every value in every channel
        ramp = np.arange(count * field.shape[1] * field.shape[2]).astype(np.uint8).reshape(count, 1, *field.shape[1:])
        images = ramp.repeat(field.shape[0], 1)
        try:
            column = cls([{"image": images}], "image", cast)
            fused = column._images(column.locate(torch.arange(count, device="cpu")))
        except (AttributeError, RuntimeError):  # this torch has no such kernel
            return False
        return torch.equal(fused, cast(torch.from_numpy(images)))

    def locate(self, rows: Tensor) -> Tensor:
        """Where the channels of these images are in the table. Cheap enough to do for many batches at once."""
        return self._channels.add(rows[:, None], alpha=len(self._channels))

    def batches(self, located: Tensor, size: int) -> Iterator[Tensor]:
        """The finished images, made only shortly before they are used so that they are still in cache."""
        for run in located.split(size * max(1, _RUN // (size * prod(self._shape)))):
            yield from self._images(run).unsafe_split(size)

    def _images(self, located: Tensor) -> Tensor:
        count = located.numel()
        if count not in self._bags:
            self._bags[count] = torch.arange(count, device="cpu")  # each "bag" of the lookup holds one row
        return self._lookup(self._table, located.view(count), self._bags[count]).view(-1, *self._shape)
