"""On the CPU, threads decode rows ahead of the training step, and bring each to the size of its batch.

What a sample gets was drawn beforehand, so nothing depends on which thread takes it.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from shrinkpack import kernels
from shrinkpack.augment.batch_spec import Block
from shrinkpack.augment.cropper import Cropper, apply_crop
from shrinkpack.augment.crops import FINAL, ResizedCrop
from shrinkpack.augment.ops.resize import mode_for
from shrinkpack.augment.transform import Augmentation
from shrinkpack.encoded import DamagedRowError, EncodedRows, jpeg_decoder
from shrinkpack.fields import Field
from shrinkpack.kernels.codes import FILTERS, RGBX, Flag
from shrinkpack.kernels.program import NUMBERS_IN, as_planes, fits_kernel, floats
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.common.memory import Buffers
from shrinkpack.loading.common.prefetch import Job, prefetch, thread_pool
from shrinkpack.loading.common.ranks import ranks_here
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.decode.decoder import decoded
from shrinkpack.loading.rows.mapped import MappedSplit, encoded, parts_of
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Read, Reads, Rows, Shards
from shrinkpack.loading.rows.transfer import Transfer, gather, transfer_to
from shrinkpack.resources import usable_cores

_CHUNK = 8  # samples that a thread takes at once
_LEAST_AHEAD = 2  # blocks

Arrays = Mapping[str, NDArray[Any]]
StartDecoding = Callable[[Span, Rows], Job[Read]]  # of the fields that the rows have


class ThreadDecoder:
    def __init__(self, mapped: MappedSplit, sizes: RowSizes, device: torch.device, workers: int | None) -> None:
        self._mapped = mapped
        self._sizes = sizes
        self._workers = workers or _share_of_cores()
        self._transfer = transfer_to(device)
        self._memory = _ThreadMemory()

    def decode(self, reads: Iterable[Read], size: int) -> Reads:
        with self.opened() as start:
            jobs = (start(span, read.rows[0]) for read in reads for span in read.span.blocks(size))
            yield from prefetch(jobs, self.ahead(size))

    def ahead(self, size: int) -> int:
        """Return how many blocks of this size keep all the threads busy."""
        return max(_LEAST_AHEAD, -(-4 * _CHUNK * self._workers // size))

    @contextmanager
    def opened(self) -> Iterator[StartDecoding]:
        """Start the threads for one pass, and give the function that hands them a block."""
        with thread_pool(self._workers, "decode") as threads:
            yield partial(self._start, threads, defaultdict(Buffers))

    def _start(
        self, threads: ThreadPoolExecutor, buffers: Mapping[tuple[int, str], Buffers], span: Span, rows: Rows
    ) -> Job[Read]:
        assert isinstance(rows, Shards)
        blocks = [
            {name: self._empty(cropper.fields[name], span.length, buffers[view, name]) for name in rows.fields}
            for view, cropper in enumerate(span.draw.croppers)
        ]
        outs = [{name: x.numpy() for name, x in block.items()} for block in blocks]
        for out in outs:
            gather(span, rows, {name: x for name, x in out.items() if not rows.fields[name].encoding})
        is_encoded = any(field.encoding for field in rows.fields.values())
        chunks = span.split(min(_CHUNK, -(-span.length // self._workers))) if is_encoded else ()
        futures = [threads.submit(self._make, chunk, rows, chunk.start - span.start, outs) for chunk in chunks]
        return _Decoding(span, blocks, futures, self._transfer)

    def _empty(self, field: Field, count: int, buffers: Buffers) -> Tensor:
        shape = count, *field.shape
        if self._transfer.device.type == "cpu":
            return torch.from_numpy(buffers.take(shape, np.dtype(field.dtype)))
        return self._transfer.buffer(shape, getattr(torch, field.dtype))

    def _make(self, chunk: Span, rows: Shards, first: int, outs: Sequence[Arrays]) -> None:
        """Decode some samples of a block into `outs`, from its row `first` on."""
        names = [name for name, field in rows.fields.items() if field.encoding]
        views = [
            _ViewCrops(cropper, chunk, number, {name: out[name][first:] for name in names})
            for number, (cropper, out) in enumerate(zip(chunk.draw.croppers, outs, strict=True))
        ]
        takes_rgbx = all(view.takes_rgbx for view in views)
        numbers = rows.numbers[chunk.start : chunk.stop]
        shards = parts_of(numbers, rows.offsets)
        places = zip(shards.tolist(), (numbers - rows.offsets[shards]).tolist(), strict=True)
        with one_thread():
            for at, ((shard, row), size) in enumerate(zip(places, self._sizes.of(chunk.rows).tolist(), strict=True)):
                try:
                    sample = {
                        name: self._pixels(encoded(rows.shards[shard][name]), name, row, size, takes_rgbx)
                        for name in names
                    }
                except DamagedRowError as error:
                    raise self._mapped.damaged_row(int(chunk.rows[at]), error) from None
                for view in views:
                    view.apply(sample, at, self._memory)

    def _pixels(self, files: EncodedRows, name: str, row: int, size: list[int], takes_rgbx: bool) -> NDArray[Any]:
        """With `takes_rgbx`, a colour JPEG comes as H x W of uint32, which the kernel reads as it is."""
        height, width = size
        if takes_rgbx and files.field.encoding == "jpeg" and files.field.planes == 3 and (decode := jpeg_decoder()):
            with suppress(ValueError):  # the way below says what is wrong
                pixels = decode(files.file(row), "RGBX", buffer=self._memory.at_least(name, 4 * height * width))
                if pixels.shape == (height, width, 4):
                    return pixels.view(np.uint32)[..., 0]
        if (pixels := files[row]).shape[-2:] != (height, width):
            raise DamagedRowError(f"it is not {height}x{width}")
        return pixels


def _share_of_cores() -> int:
    has_own_cores = "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ
    return max(usable_cores() // (1 if has_own_cores else ranks_here()), 1)


@dataclass(frozen=True)
class _Decoding:
    """This job decodes one block."""

    span: Span
    blocks: Sequence[Block]  # one for each view
    chunks: Sequence[Future[None]]
    transfer: Transfer

    def done(self) -> bool:
        return all(chunk.done() for chunk in self.chunks)

    def result(self) -> Read:
        for chunk in reversed(self.chunks):  # the last first, so as to sleep only once
            chunk.exception()
        for chunk in self.chunks:
            chunk.result()
        return decoded(self.span, [self.transfer.send(block)() for block in self.blocks])

    def cancel(self) -> None:
        for chunk in self.chunks:
            chunk.cancel()


class _ThreadMemory(threading.local):
    """Each thread has its own buffers to decode into, and its own scratch memory for the kernel."""

    def __init__(self) -> None:
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self.pool = kernels.native.pool(0) if kernels.enabled else None

    def at_least(self, name: str, size: int) -> NDArray[np.uint8]:
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, np.uint8)
        return self._buffers[name]


class _ViewCrops:
    """This brings the decoded samples of a chunk to one view's size, and writes them to `targets`."""

    def __init__(self, cropper: Cropper, chunk: Span, view: int, targets: Arrays) -> None:
        self._cropper = cropper
        self._targets = targets
        self._chains: dict[str, list[_FieldCrop]] = {}
        self._drawn: list[int | Augmentation] = []
        crops, drawn = chunk.draw.views[view].crops, slice(chunk.start, chunk.stop)
        if isinstance(crops, list):
            self._chains = {name: [_FieldCrop(crop, name, x, drawn) for crop in crops] for name, x in targets.items()}
        elif crops is not None:
            self._drawn = crops[drawn].tolist()

    @property
    def takes_rgbx(self) -> bool:
        return bool(self._chains) and all(chain[0].by_kernel for chain in self._chains.values())

    def apply(self, sample: Arrays, at: int, memory: _ThreadMemory) -> None:
        if self._drawn:
            for name, pixels in self._cropper.by_torch(sample, self._drawn[at]).items():
                self._targets[name][at] = pixels
        for name, chain in self._chains.items():
            pixels = sample[name]
            for crop in chain:
                pixels = crop.apply(pixels, at, self._targets[name][at] if crop is chain[-1] else None, memory)


class _FieldCrop:
    """This applies one crop to one field of a few samples."""

    def __init__(self, crop: ResizedCrop, name: str, target: NDArray[Any], drawn: slice) -> None:
        self._antialias = crop.antialias
        self._field = crop.fields[name]
        self._rows = crop.table[drawn].tolist()
        self._modes = [mode_for(self._field, mode) for mode in crop.modes[drawn].tolist()]
        self._dtype = target.dtype
        self._planes = target.shape[1:-2]
        largest = int(crop.table[drawn].max())
        self.by_kernel = kernels.enabled and target.dtype.name in NUMBERS_IN and fits_kernel((3, largest, largest))
        if self.by_kernel:
            flags = Flag.ANTIALIAS * crop.antialias | Flag.LEVELS * (target.dtype == np.uint8)
            fill = floats(self._field.values(getattr(torch, target.dtype.name)))
            self._type = NUMBERS_IN[target.dtype.name]
            self._settings = flags, fill

    def apply(self, pixels: NDArray[Any], at: int, out: NDArray[Any] | None, memory: _ThreadMemory) -> NDArray[Any]:
        row, mode = self._rows[at], self._modes[at]
        out = np.empty((*self._planes, *row[FINAL]), self._dtype) if out is None else out
        if not (self.by_kernel and memory.pool):
            apply_crop(pixels, row, mode, self._antialias, self._field, out)
            return out
        kind, shape = RGBX, (3, *pixels.shape)
        if pixels.dtype != np.uint32:
            pixels = np.ascontiguousarray(pixels, self._dtype)
            kind, shape = self._type, as_planes(pixels.shape)
        kernels.native.resized_crop(memory.pool, pixels, kind, shape, row, FILTERS.index(mode), *self._settings, out)
        return out
