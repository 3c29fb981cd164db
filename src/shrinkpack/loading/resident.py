"""The `device` placement without the kernel: the whole split lives on the device, and a block is one gather a field."""

from collections.abc import Iterable, Mapping
from math import prod

import numpy as np
import torch
from torch import Tensor

from shrinkpack.fields import Field
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.mapping import Columns, MappedSplit
from shrinkpack.loading.spans import BlockReader, Blocks, Span

# Not every backend can index the wide unsigned types, and a gather only moves bits.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}

_LOOKUP = "embedding_bag_byte_rowwise_offsets"
_MOST_PIXELS = 64 * 64  # the lookup is generated for one row length, and gains little on long rows


def upload(mapped: MappedSplit, copy: int, name: str, device: torch.device) -> Tensor:
    """One field of every row in a new tensor. It goes shard by shard, so the host never holds a second copy."""
    if device.type == "cpu":
        return torch.from_numpy(mapped.column(name, copy))  # numpy asks for huge pages, which gather faster
    dtype, shape = mapped.split.fields[name].stored_as(len(mapped))
    column = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    for rows, shard in zip(column.split(np.diff(mapped.offsets).tolist()), mapped.shards(copy), strict=True):
        rows.copy_(torch.from_numpy(np.require(shard[name], requirements="W")))  # torch warns of a read-only map
    return column


def open_resident(
    mapped: MappedSplit, copy: int, fields: Mapping[str, Field], device: torch.device, plain: Cast | None
) -> BlockReader:
    """`plain` is the cast of the image, if there is no augmentation."""
    others = {name: field for name, field in fields.items() if name != "image"}
    if plain and all(field.is_label for field in others.values()) and _EmbeddingReader.suits(plain):
        return _EmbeddingReader(mapped, copy, others, plain)
    return ResidentReader(mapped, copy, fields, device)


class ResidentReader(BlockReader):
    def __init__(self, mapped: MappedSplit, copy: int, fields: Mapping[str, Field], device: torch.device) -> None:
        self._device = device
        self._columns = [(name, upload(mapped, copy, name, device), field) for name, field in fields.items()]

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        if self._device.type != "cpu":
            spans = list(spans)  # every draw of the epoch goes to the device now, so that no step copies anything
        for span in (span for whole in spans for span in whole.cut(size)):
            index = span.rows_on_device
            yield span, {name: _gather(column, index, span, field) for name, column, field in self._columns}


def _gather(column: Tensor, index: Tensor, span: Span, field: Field) -> Tensor:
    if column.dtype in _SIGNED:
        return _gather(column.view(_SIGNED[column.dtype]), index, span, field).view(column.dtype)
    windows = span.draw.windows
    if windows is None or not field.has_size:
        return column.index_select(0, index)
    top, left = windows.corners_on_device[span.start : span.stop].unbind(1)
    (height, width), axis = windows.size, column.ndim - 2
    every_window = column.unfold(axis, height, 1).unfold(axis + 1, width, 1).movedim((axis, axis + 1), (1, 2))
    return every_window[index, top, left]


class _EmbeddingReader(BlockReader):
    """Plain batches of small uint8 images on a CPU where the kernels are not built.

    torch's 8-bit embedding lookup gathers, casts and normalises in one pass, in little over half the time of the three
    apart. It reads rows of bytes that each end in a float32 scale and bias. Here a row is one channel of one image.
    """

    finishes = True

    def __init__(self, mapped: MappedSplit, copy: int, others: Iterable[str], cast: Cast) -> None:
        self._images = _EmbeddingTable(mapped.shards(copy), cast)
        self._others = {name: torch.from_numpy(mapped.column(name, copy)) for name in others}

    @staticmethod
    def suits(cast: Cast) -> bool:
        """Whether this applies, and gives the very bits that `cast` does. That depends on the build of torch."""
        field, pixels = cast.field, prod(cast.field.shape[1:])
        if not (
            field.is_image
            and (field.dtype, cast.dtype, cast.device.type) == ("uint8", torch.float32, "cpu")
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
            table = _EmbeddingTable([{"image": images}], cast)
            found = table.look_up(table.locate(torch.arange(count, device="cpu")))
        except (AttributeError, RuntimeError):  # this torch has no such lookup
            return False
        return torch.equal(found, cast(torch.from_numpy(images)))

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        # The lookup is made a block at a time, to stay in the cache. The small steps round it are made for many.
        for run in (run for span in spans for run in span.cut(16 * size)):
            index = run.rows_on_device
            others = {name: column.index_select(0, index).unsafe_split(size) for name, column in self._others.items()}
            located = self._images.locate(index).unsafe_split(size)
            for number, span in enumerate(run.cut(size)):
                block = {name: blocks[number] for name, blocks in others.items()}
                yield span, block | {"image": self._images.look_up(located[number])}


class _EmbeddingTable:
    def __init__(self, shards: list[Columns], cast: Cast) -> None:
        channels, height, width = self._shape = cast.field.shape
        pixels = height * width
        table = np.empty((sum(len(shard["image"]) for shard in shards), channels, pixels + 8), np.uint8)
        np.concatenate([shard["image"].reshape(-1, channels, pixels) for shard in shards], out=table[..., :pixels])
        affine = torch.stack(cast.affine(torch.uint8, self._shape), -1)
        table[..., pixels:] = affine.view(-1, 2).numpy().view(np.uint8)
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
