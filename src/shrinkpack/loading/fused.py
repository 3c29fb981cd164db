"""Gather, cast and normalise in one pass over memory, for uint8 images that are resident on the CPU.

Done apart, the three take about as long as each other. torch's 8-bit embedding lookup does exactly all three, and
prefetches: it reads rows of bytes that each end in a float32 scale and bias. Here a row is one channel of one image.
"""

import numpy as np
import torch
from torch import Tensor

from shrinkpack.loading.casting import Cast
from shrinkpack.loading.order import Rows
from shrinkpack.loading.shards import Arrays

_MOST_PIXELS = 64 * 64  # the kernel is generated for one row length, and gains little on long rows


class FusedColumn:
    def __init__(self, shards: list[Arrays], name: str, cast: Cast) -> None:
        channels, height, width = self._shape = cast.field.shape
        pixels = height * width
        table = np.empty((sum(len(shard[name]) for shard in shards), channels, pixels + 8), np.uint8)
        np.concatenate([shard[name].reshape(-1, channels, pixels) for shard in shards], out=table[..., :pixels])
        table[..., pixels:] = torch.stack(cast.affine(torch.uint8), -1).view(channels, 2).numpy().view(np.uint8)
        self._table = torch.from_numpy(table.reshape(-1, pixels + 8))
        self._channels = np.arange(channels)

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
            fused = cls([{"image": images}], "image", cast).take(np.arange(count))
        except (AttributeError, RuntimeError):  # this torch has no such kernel
            return False
        return torch.equal(fused, cast(torch.from_numpy(images)))

    def take(self, rows: Rows) -> Tensor:
        planes = (rows[:, None] * self._channels.size + self._channels).ravel()
        lookup = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default
        bags = np.arange(len(planes))  # of one row each
        return lookup(self._table, torch.from_numpy(planes), torch.from_numpy(bags)).view(-1, *self._shape)
