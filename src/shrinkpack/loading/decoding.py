"""Reading encoded rows: threads decode them ahead of the training step, and bring each to the size of its batch.

What a sample gets was drawn beforehand, so nothing depends on which thread takes it.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.augment import Compose
from shrinkpack.augment.cuts import ANY_SIZES, FINAL, Cut, Cutter, apply_cut, suits_any_size
from shrinkpack.augment.ops.resize import mode_for
from shrinkpack.encoded import VARIES, DamagedRowError, jpeg_decoder
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field
from shrinkpack.kernels.codes import FILTERS, RGBX, Flag
from shrinkpack.kernels.program import NUMBERS_IN, as_planes, fits_kernel, floats
from shrinkpack.loading.augmenting import one_thread
from shrinkpack.loading.batches import LoaderOptions
from shrinkpack.loading.kernel import Buffers
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.order import Indices
from shrinkpack.loading.paging import Pager, by_shard
from shrinkpack.loading.placement import outgrows_memory
from shrinkpack.loading.sharing import ranks_here
from shrinkpack.loading.spans import Block, BlockReader, Blocks, Span
from shrinkpack.loading.streaming import transfer_to
from shrinkpack.resources import usable_cores

_CHUNK = 8  # samples that a thread takes at once
_LEAST_AHEAD = 2  # blocks


def view_key(name: str, view: int) -> str:
    return f"{name}/{view}"


class Decoding:
    """The size of every row, and for each view what brings those that are used to one size."""

    def __init__(
        self, mapped: MappedSplit, fields: Mapping[str, Field], composes: Sequence[Compose], rows: Indices | None
    ) -> None:
        self.mapped, self.fields = mapped, fields
        self.known_sizes, self._is_known = (
            np.empty((len(mapped), 2), np.int32),
            np.zeros(len(mapped.split.shards), bool),
        )
        varies = any(field.size == VARIES for field in mapped.split.fields.values() if not field.is_label)
        # Most pipelines suit any size, and then a stream need not wait to learn them all.
        is_open = [varies and suits_any_size(compose) for compose in composes]
        distinct = list(ANY_SIZES)
        if not (all(is_open) and mapped.is_streamed()):
            used = self.sizes(np.arange(len(mapped)) if rows is None else rows).astype(np.int64)
            distinct = [divmod(size, 1 << 32) for size in np.unique(used[:, 0] << 32 | used[:, 1]).tolist()]
        ignore_index = mapped.generation.manifest.ignore_index
        self.cutters = [
            Cutter(compose, fields, distinct + ANY_SIZES * is_any, ignore_index)
            for compose, is_any in zip(composes, is_open, strict=True)
        ]

    def sizes(self, rows: Indices) -> NDArray[Any]:
        mapped = self.mapped
        stated = {field.size for field in mapped.split.fields.values() if not field.is_label}
        numbers = np.unique(np.searchsorted(mapped.offsets, rows, side="right") - 1)
        unknown = numbers[~self._is_known[numbers]].tolist()
        for number, facts in zip(unknown, mapped.facts(unknown) if VARIES in stated else repeat(None), strict=False):
            forms = [{tuple(shape[-2:]) for _, shape in form} for form in facts.forms] if facts else [stated]
            if any(len(form) > 1 for form in forms):
                raise UsageError(
                    "The fields of these encoded samples differ in size. Pack them with one --size, or use PackDataset."
                )
            of_rows = np.array([min(form) for form in forms])[facts.form_of_row if facts else 0]
            self.known_sizes[mapped.offsets[number] : mapped.offsets[number + 1]], self._is_known[number] = (
                of_rows,
                True,
            )
        return self.known_sizes[rows]


class DecodingReader(BlockReader):
    """Its blocks are dense, in the stored dtypes and on the device, with each image and mask once for each view."""

    def __init__(
        self, decoding: Decoding, mapped: MappedSplit, copy: int, is_copied: bool, options: LoaderOptions
    ) -> None:
        self._decoding, fields = decoding, decoding.fields
        self._shards: Sequence[Mapping[str, Any]] = mapped.shards(copy)
        self._pager = None
        whole_shards = options.shuffle == "shards"
        if is_copied:
            self._shards = [{name: shard[name].copy() for name in fields} for shard in self._shards]
        elif whole_shards or outgrows_memory(sum(shard.variants[copy].bytes for shard in mapped.split.shards)):
            self._pager = Pager(self._shards, mapped.offsets, fields, whole_shards)
        self._encoded = [name for name, field in fields.items() if field.encoding]
        sharers = 1 if "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ else ranks_here()
        self._workers = options.workers or max(usable_cores() // sharers, 1)
        self._transfer, self._is_cpu = transfer_to(options.device), options.device.type == "cpu"
        self._local = threading.local()

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        threads = ThreadPoolExecutor(self._workers, "shrinkpack-decode")
        ahead = max(_LEAST_AHEAD, -(-4 * _CHUNK * self._workers // size))
        buffers: dict[str, Buffers] = {}
        queue: deque[tuple[Span, Block, list[Future[None]]]] = deque()
        try:
            for span in (span for whole in spans for span in whole.cut(size)):
                queue.append((span, *self._start(span, threads, buffers)))
                if len(queue) > ahead:
                    yield self._finish(*queue.popleft())
            while queue:
                yield self._finish(*queue.popleft())
        finally:  # with no wait, since the garbage collector can close the iterator from one of those very threads
            threads.shutdown(wait=False, cancel_futures=True)

    def _start(
        self, span: Span, threads: ThreadPoolExecutor, buffers: dict[str, Buffers]
    ) -> tuple[Block, list[Future[None]]]:
        decoding, rows = self._decoding, span.rows
        fields = {name: field for name, field in decoding.fields.items() if not field.encoding}
        fields |= {
            view_key(n, view): cutter.fields[n] for view, cutter in enumerate(decoding.cutters) for n in self._encoded
        }
        block = {}
        for key, field in fields.items():
            dtype, shape = field.stored_as(len(rows))
            if self._is_cpu:
                block[key] = torch.from_numpy(buffers.setdefault(key, Buffers()).take(shape, np.dtype(dtype)))
            else:
                block[key] = self._transfer.buffer(shape, getattr(torch, dtype))
        out = {key: x.numpy() for key, x in block.items()}
        if self._pager:
            self._pager.request(span)
        places = np.empty((len(rows), 2), np.int64)  # each sample's shard, and its row there
        for number, at, chosen in by_shard(decoding.mapped.offsets, rows):
            places[at, 0], places[at, 1] = number, chosen
            for name in decoding.fields.keys() & out.keys():
                fields[name].gather(self._shards[number][name], chosen, out[name], at)
        step = min(_CHUNK, -(-len(rows) // self._workers))
        return block, [
            threads.submit(self._make, span, at, places[at : at + step], out) for at in range(0, len(rows), step)
        ]

    def _finish(self, span: Span, block: Block, chunks: list[Future[None]]) -> tuple[Span, Block]:
        for chunk in reversed(chunks):  # the last first, so as to sleep only once
            chunk.exception()
        for chunk in chunks:
            chunk.result()
        return span, self._transfer.send(block)()

    def _make(self, span: Span, first: int, places: NDArray[np.int64], out: Mapping[str, NDArray[Any]]) -> None:
        """Some samples of a block, from its row `first` on."""
        decoding, drawn = self._decoding, slice(span.start + first, span.start + first + len(places))
        sizes = decoding.known_sizes[span.draw.rows[drawn]].tolist()
        views = []
        for view, draw in enumerate(span.draw.views):
            targets = {name: out[view_key(name, view)] for name in self._encoded}
            if isinstance(draw.cuts, list):
                steps = {name: [_Step(cut, name, x, drawn) for cut in draw.cuts] for name, x in targets.items()}
                views.append((targets, steps))
            else:
                views.append((targets, {}))
        takes_rgbx = kernels.enabled and all(steps and steps[self._encoded[0]][0].by_kernel for _, steps in views)
        with one_thread():
            for at, (shard, row) in enumerate(places.tolist()):
                sample = {name: self._decode(name, shard, row, sizes[at], takes_rgbx) for name in self._encoded}
                for view, (targets, steps) in enumerate(views):
                    if not steps:
                        seed = int(span.draw.views[view].cuts[drawn][at])
                        for name, pixels in decoding.cutters[view].by_torch(sample, seed).items():
                            targets[name][first + at] = pixels
                    for name, chain in steps.items():
                        pixels = sample[name]
                        for step in chain:
                            pixels = step.apply(
                                pixels, at, targets[name][first + at] if step is chain[-1] else None, self._local
                            )

    def _decode(self, name: str, shard: int, row: int, size: list[int], takes_rgbx: bool) -> NDArray[Any]:
        """With `takes_rgbx`, a colour JPEG comes as H x W of uint32, which the kernel reads as it is."""
        rows, (height, width) = self._shards[shard][name], size
        if takes_rgbx and rows.field.encoding == "jpeg" and rows.field.planes == 3 and (decode := jpeg_decoder()):
            memory = vars(self._local).get(name)
            if memory is None or len(memory) < 4 * height * width:
                memory = vars(self._local)[name] = np.empty(4 * height * width, np.uint8)
            try:
                if (pixels := decode(rows.file(row), "RGBX", buffer=memory)).shape == (height, width, 4):
                    return pixels.view(np.uint32)[..., 0]
            except ValueError:
                pass  # the way below says what is wrong
        try:
            if (pixels := rows[row]).shape[-2:] != (height, width):
                raise DamagedRowError(f"it is not {height}x{width}")
        except DamagedRowError as error:
            raise self._decoding.mapped.damaged_row(shard, row, error) from None
        return pixels


class _Step:
    """One cut of one field, for a few samples."""

    def __init__(self, cut: Cut, name: str, target: NDArray[Any], drawn: slice) -> None:
        self._cut, self._field, self._rows = cut, cut.fields[name], cut.table[drawn].tolist()
        self._dtype, self._planes = target.dtype, target.shape[1:-2]
        largest = int(cut.table[drawn].max())
        self.by_kernel = kernels.enabled and target.dtype.name in NUMBERS_IN and fits_kernel((3, largest, largest))
        if self.by_kernel:
            mode, is_levels = mode_for(self._field, cut.mode), target.dtype == np.uint8
            flags = Flag.ANTIALIAS * cut.antialias | Flag.LEVELS * is_levels
            self._type = NUMBERS_IN[target.dtype.name]
            self._settings = FILTERS.index(mode), flags, floats(self._field.values(getattr(torch, target.dtype.name)))

    def apply(self, pixels: NDArray[Any], at: int, out: NDArray[Any] | None, local: threading.local) -> NDArray[Any]:
        row = self._rows[at]
        out = np.empty((*self._planes, *row[FINAL]), self._dtype) if out is None else out
        if not self.by_kernel:
            apply_cut(pixels, row, self._cut, self._field, out)
            return out
        pool = vars(local).get("") or vars(local).setdefault("", kernels.native.pool(0))
        if pixels.dtype == np.uint32:
            kernels.native.cut(pool, pixels, RGBX, (3, *pixels.shape), row, *self._settings, out)
        else:
            pixels = np.ascontiguousarray(pixels, self._dtype)
            kernels.native.cut(pool, pixels, self._type, as_planes(pixels.shape), row, *self._settings, out)
        return out
