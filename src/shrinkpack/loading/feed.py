"""Makes the batches of one generation: draw a span, read a block, augment it, cut it up, finish each batch."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shrinkpack.augment import Compose, Window
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Field
from shrinkpack.loading import devices
from shrinkpack.loading.buffers import keep_freed_memory
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.compiled import CompiledSource
from shrinkpack.loading.one_thread import one_thread
from shrinkpack.loading.order import Order, Rows, derive_seed
from shrinkpack.loading.paging import Pager
from shrinkpack.loading.placement import Choice, Placement, choose, place
from shrinkpack.loading.resident import ResidentSource
from shrinkpack.loading.sampling import digest, row_weights, subset
from shrinkpack.loading.settings import Settings
from shrinkpack.loading.shards import MappedSplit
from shrinkpack.loading.span import Source, Span, Windows
from shrinkpack.loading.streaming import StreamingSource

# These two decide which random numbers a sample gets, so changing either changes everybody's batches.
_SPAN = 1 << 14  # samples
_WINDOW_FROM = 1 << 14  # pixels: a smaller image is quicker to read whole and crop afterwards

# Values in a block. The CPU wants it in cache; a GPU wants few launches. Results do not depend on these.
_CPU_BLOCK = 1 << 21
_ACCELERATOR_BLOCK = 1 << 23


class Feed:
    """A pass holds on to its feed and its source, so nothing that happens to the Loader meanwhile disturbs it."""

    def __init__(self, mapped: MappedSplit, settings: Settings) -> None:
        self.mapped, self._settings = mapped, settings
        stored, stats = mapped.split.fields, mapped.generation.manifest.stats
        self.names = _chosen_fields(settings.fields, stored)
        indices = subset(settings.indices, len(mapped))
        weights = row_weights(settings.weights, mapped, indices)
        self.order = Order(
            mapped.offsets, settings.shuffle, indices, weights, settings.num_samples, pad_ranks=settings.pad_ranks
        )
        self._identity = mapped.identity, digest(indices)

        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        read = {name: field for name, field in stored.items() if settings.augment is not None or name in self.names}
        self._window, self._augment, self._read = _split_window(settings.augment, read)
        self._casts = {
            name: Cast(
                name,
                field,
                settings.dtype,
                stats[name] if settings.normalize else None,
                settings.channels_last,
                settings.device,
            )
            for name, field in stored.items()
            if name in self.names and field.kind in ("image", "array")
        }
        if self._augment is not None and self._augment.normalizes:
            for name, cast in self._casts.items():
                if not cast.dtype.is_floating_point:
                    raise UsageError(f"Normalize needs a floating-point dtype, but '{name}' would be {cast.dtype}.")
        self._placed: tuple[int, Source] | None = None
        self.choice: Choice

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placed": None}

    def release(self) -> None:
        """Let go of the data in memory. The next pass would load it again."""
        self._placed = None

    def source(self, epoch: int) -> Source:
        """The rows of this epoch's baked copy. One copy is held at a time."""
        copy, settings = epoch % self.mapped.split.copies, self._settings
        if self._placed is None or self._placed[0] != copy:
            self.release()
            if settings.placement == "auto":
                windows, copies = self._window is not None, self.mapped.split.copies
                choice = choose(self._stored_bytes(), settings.device, windows=windows, copies=copies)
            else:
                choice = Choice(settings.placement, "it was asked for")  # type: ignore[arg-type]
            self.choice, source = place(
                choice, lambda at: self._build(at, copy), fall_back=settings.placement == "auto"
            )
            self._placed = copy, source
        return self._placed[1]

    def batches(self, order: Order, seed: int, epoch: int, first: int, count: int) -> Generator[Any, None, None]:
        """Batches `first` to `count` of an epoch."""
        size, names = self._settings.batch_size, self.names
        source = self.source(epoch)
        if not isinstance(source, CompiledSource):
            keep_freed_memory()
        rows = order.rows(derive_seed(seed, *self._identity, epoch))[: count * size]
        spans = self._spans(rows, first * size, (seed, *self._identity, epoch, order.rank))
        with closing(source.blocks(spans, self._block_size(source))) as blocks:
            for (span, start, stop), block in blocks:
                if span.plan is not None and not source.finishes:
                    block = span.plan.apply(block, start)
                if "index" in names:
                    block["index"] = span.index[start:stop].clone()
                for batch in zip(*(self._cut(name, block[name], source) for name in names), strict=True):
                    yield dict(zip(names, batch, strict=True)) if self._settings.as_dict else batch

    def _cut(self, name: str, block: Tensor, source: Source) -> Iterable[Tensor]:
        """One field of a block as finished batches."""
        # Unlike split's, these pieces are not views to autograd: editing one does not invalidate the others.
        size = self._settings.batch_size
        pieces = block.unsafe_split(size) if block.shape[0] > size else (block,)
        if source.finishes:
            return pieces
        if name in self._casts:
            return map(self._casts[name], pieces)
        return (piece.long().contiguous() for piece in pieces) if name == "mask" else pieces

    def _spans(self, rows: Rows, first: int, key: tuple[object, ...]) -> Iterator[Span]:
        """Each span has a seed of its own, so resuming draws nothing for the spans before."""
        size, device, manifest = self._settings.batch_size, self._settings.device, self.mapped.generation.manifest
        length = size * max(1, _SPAN // size)
        for start in range(first - first % length, len(rows), length):
            part = rows[start : start + length].astype(np.int64)
            generator = torch.Generator().manual_seed(derive_seed(*key, start))
            windows = plan = None
            with one_thread():
                if self._window is not None:
                    corners = self._window.draw(len(part), generator)
                    windows = Windows(self._window.size, corners, corners.to(device))
                if self._augment is not None:
                    plan = self._augment.plan(
                        self._read,
                        len(part),
                        batch_size=size,
                        generator=generator,
                        device=device,
                        num_classes=len(manifest.classes),
                        ignore_index=manifest.ignore_index,
                    )
            yield Span(part, torch.from_numpy(part).to(device), windows, plan, max(0, first - start))

    def _build(self, placement: Placement, copy: int) -> Source:
        mapped, device, names = self.mapped, self._settings.device, list(self._read)
        stored = {name: mapped.split.fields[name] for name in names}
        is_compiled = CompiledSource.suits(stored, self._casts, device)
        if placement == "device" and not is_compiled:
            if self._settings.augment is None and "image" in self._casts:
                from shrinkpack.loading.embedding import EmbeddingSource

                if EmbeddingSource.suits(names, self._casts["image"]):
                    return EmbeddingSource(mapped, copy, names, self._casts["image"])
            return ResidentSource(mapped, copy, names, device)
        shards, offsets, pager = mapped.shards(copy), mapped.offsets, None
        whole_shards = self._settings.shuffle == "shards"
        if placement != "disk":
            shards, offsets = [{name: mapped.column(name, copy) for name in names}], offsets[[0, -1]]
        elif self._window is None and (whole_shards or 2 * self._stored_bytes() > devices.free_on_host()):
            pager = Pager(shards, offsets, names, whole_shards)
        if is_compiled:
            return CompiledSource(
                shards,
                stored,
                self.names,
                self._casts,
                is_thread_safe=self._augment is None or self._augment.is_built_in,
                is_mapped=placement == "disk",
                pager=pager,
            )
        return StreamingSource(shards, offsets, self._read, device, pager)

    def _stored_bytes(self) -> int:
        return len(self.mapped) * sum(self.mapped.split.fields[name].nbytes for name in self._read)

    def _block_size(self, source: Source) -> int:
        """Samples in a block: whole batches, counted at the larger of their sizes before and after augmenting."""
        values = 1
        for field in self._read.values():
            count = prod(field.shape)
            if self._augment is not None and len(field.shape) >= 2:
                after = self._augment.output_size((field.shape[-2], field.shape[-1]))
                if after is None:  # a callable: anything may come out
                    return self._settings.batch_size
                count = max(count, prod(field.shape[:-2]) * prod(after))
            values += count
        budget = _CPU_BLOCK if self._settings.device.type == "cpu" else _ACCELERATOR_BLOCK
        budget //= 3 if source.finishes else 1  # such a block holds floats from the start
        return self._settings.batch_size * max(1, round(budget / values / self._settings.batch_size))


def _chosen_fields(chosen: tuple[str, ...] | None, stored: dict[str, Field]) -> tuple[str, ...]:
    if chosen is None:
        return tuple(stored)
    known = (*stored, "index")
    for name in chosen:
        if name not in known:
            raise UsageError(f"There is no field {name!r}; this split has {', '.join(known)}.{suggest(name, known)}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(f"fields must name at least one field, and each only once, not {chosen}.")
    return chosen


def _split_window(
    augment: Compose | None, fields: dict[str, Field]
) -> tuple[Window | None, Compose | None, dict[str, Field]]:
    """A crop to make while reading, what is left of the augmentation, and the fields as they are then read."""
    sizes = {field.shape[-2:] for field in fields.values() if field.kind != "label"}
    if augment is not None and len(sizes) == 1 and len(size := sizes.pop()) == 2 and prod(size) >= _WINDOW_FROM:
        found = augment.split_window((size[0], size[1]))
        if found is not None:
            window, rest = found
            cut = {
                name: field if field.kind == "label" else field._replace(shape=(*field.shape[:-2], *window.size))
                for name, field in fields.items()
            }
            return window, rest, cut
    return None, augment, fields
