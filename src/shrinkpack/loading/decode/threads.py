"""On the CPU, threads decode rows ahead of the training step, and bring each to the size of its batch.

What a sample gets was drawn beforehand, so nothing depends on which thread takes it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment.batch_spec import Block
from shrinkpack.encoded import DamagedRowError
from shrinkpack.fields import Field
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.common.memory import Buffers
from shrinkpack.loading.common.prefetch import Job, prefetch, thread_pool
from shrinkpack.loading.common.ranks import share_of_cores
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.decode.cropping import Arrays, ThreadMemory, ViewCrops
from shrinkpack.loading.decode.decoder import decoded
from shrinkpack.loading.rows.mapped import MappedSplit, encoded, parts_of
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Read, Reads, Rows, Shards
from shrinkpack.loading.rows.transfer import Transfer, gather, transfer_to

_CHUNK = 8  # samples that a thread takes at once
_LEAST_AHEAD = 2  # blocks

StartDecoding = Callable[[Span, Rows], Job[Read]]  # of the fields that the rows have


class ThreadDecoder:
    def __init__(self, mapped: MappedSplit, sizes: RowSizes, device: torch.device, workers: int | None) -> None:
        self._mapped = mapped
        self._sizes = sizes
        self._workers = workers or share_of_cores()
        self._transfer = transfer_to(device)
        self._memory = ThreadMemory()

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
        drawn = slice(chunk.start, chunk.stop)
        views = [
            ViewCrops(view.crops, drawn, {name: out[name][first:] for name in names})
            for view, out in zip(chunk.draw.views, outs, strict=True)
        ]
        takes_rgbx = all(view.takes_rgbx for view in views)
        numbers = rows.numbers[chunk.start : chunk.stop]
        shards = parts_of(numbers, rows.offsets)
        places = zip(shards.tolist(), (numbers - rows.offsets[shards]).tolist(), strict=True)
        with one_thread():
            for at, ((shard, row), size) in enumerate(zip(places, self._sizes.of(chunk.rows).tolist(), strict=True)):
                try:
                    sample = {
                        name: self._memory.decode(encoded(rows.shards[shard][name]), name, row, size, takes_rgbx)
                        for name in names
                    }
                except DamagedRowError as error:
                    raise self._mapped.damaged_row(int(chunk.rows[at]), error) from None
                for view in views:
                    view.apply(sample, at, self._memory)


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
