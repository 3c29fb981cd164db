"""Plain batches of small uint8 images on a CPU where the kernels are not built.

torch's 8-bit embedding lookup gathers, casts and normalises in one pass, in little over half the time of the three
apart. It reads rows of bytes that each end in a float32 scale and bias. Here a row is one channel of one image.
"""

from collections.abc import Iterable
from math import prod

import numpy as np
import torch
from torch import Tensor

from shrinkpack.loading.casting import Cast
from shrinkpack.loading.shards import Arrays, MappedSplit
from shrinkpack.loading.span import Blocks, Source, Span

_LOOKUP = "embedding_bag_byte_rowwise_offsets"
_MOST_PIXELS = 64 * 64  # the lookup is generated for one row length, and gains little on long rows


class EmbeddingSource(Source):
    finishes = True

    def __init__(self, mapped: MappedSplit, copy: int, names: list[str], cast: Cast) -> None:
        self._images = _Images(mapped.shards(copy), cast)
        self._others = {name: torch.from_numpy(mapped.column(name, copy)) for name in names if name != "image"}

    @staticmethod
    def suits(names: list[str], cast: Cast) -> bool:
        """Whether this applies, and gives the very bits that `cast` does. That depends on the build of torch."""
        field, pixels = cast.field, prod(cast.field.shape[1:])
        if not (
            (field.kind, field.dtype, cast.dtype, cast.device.type) == ("image", "uint8", torch.float32, "cpu")
            and set(names) <= {"image", "label"}
            and cast.stats is not None
            and not cast.channels_last
            and pixels <= _MOST_PIXELS
            and pixels % 4 == 0  # keeps each scale and bias aligned
        ):
            return False
        count = -(-256 // pixels)  # enough images to hold every value in every channel
        ramp = np.arange(count * pixels).astype(np.uint8).reshape(count, 1, *field.shape[1:])
        images = ramp.repeat(field.shape[0], 1)
        try:
            table = _Images([{"image": images}], cast)
            found = table.look_up(table.locate(torch.arange(count, device="cpu")))
        except (AttributeError, RuntimeError):  # this torch has no such lookup
            return False
        return torch.equal(found, cast(torch.from_numpy(images)))

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        # The lookup is made a block at a time, to stay in the cache. The small steps round it are made for many.
        for run in (run for span in spans for run in span.parts(16 * size)):
            index = run.span.index[run.start : run.stop]
            others = {name: column.index_select(0, index).unsafe_split(size) for name, column in self._others.items()}
            located = self._images.locate(index).unsafe_split(size)
            for number, part in enumerate(run.parts(size)):
                block = {name: pieces[number] for name, pieces in others.items()}
                yield part, block | {"image": self._images.look_up(located[number])}


class _Images:
    def __init__(self, shards: list[Arrays], cast: Cast) -> None:
        channels, height, width = self._shape = cast.field.shape
        pixels = height * width
        table = np.empty((sum(len(shard["image"]) for shard in shards), channels, pixels + 8), np.uint8)
        np.concatenate([shard["image"].reshape(-1, channels, pixels) for shard in shards], out=table[..., :pixels])
        affine = torch.stack(cast.affine(torch.uint8, self._shape), -1)
        table[..., pixels:] = affine.view(channels, 2).numpy().view(np.uint8)
        self._table = torch.from_numpy(table.reshape(-1, pixels + 8))
        self._bags: dict[int, Tensor] = {}
        self._lookup = getattr(torch.ops.quantized, _LOOKUP).default

    def locate(self, rows: Tensor) -> Tensor:
        """Where the channels of these images are in the table."""
        return torch.arange(self._shape[0], device="cpu").add(rows[:, None], alpha=self._shape[0])

    def look_up(self, located: Tensor) -> Tensor:
        count = located.numel()
        if count not in self._bags:
            self._bags[count] = torch.arange(count, device="cpu")  # each "bag" of the lookup holds one row
        return self._lookup(self._table, located.view(count), self._bags[count]).view(-1, *self._shape)
