"""Makes the batches of one generation: order the rows, draw, read a block, augment it, cut it up, finish each batch.

Augmentation and each way of reading are imported only where they are used, to keep a plain epoch small.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Field, row_bytes
from shrinkpack.loading.casting import Cast, stats_for
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.order import Indices, Order, Shuffle, derive_seed
from shrinkpack.loading.placement import (
    PLACEMENTS,
    Placement,
    PlacementChoice,
    choose_placement,
    fits_device,
    keep_freed_memory,
    open_placed,
    outgrows_memory,
)
from shrinkpack.loading.spans import Block, BlockReader, Draw, Span
from shrinkpack.store.manifest import Stats

if TYPE_CHECKING:
    from shrinkpack.augment import Compose
    from shrinkpack.loading.augmenting import Augmentation

_DRAW = 1 << 14  # samples. This decides which random numbers a sample gets, so changing it changes everybody's batches

# Values in a block. The CPU wants it in cache; a GPU wants few launches. Results do not depend on these.
_CPU_BLOCK = 1 << 21
_ACCELERATOR_BLOCK = 1 << 23


def arguments() -> Any:
    return import_module("shrinkpack.loading.arguments")


def _described(values: Any) -> str | None:
    return values if values is None or isinstance(values, str) else arguments().describe_values(values)


@dataclass(frozen=True)
class LoaderOptions:
    """A Loader's arguments, checked as far as that needs no pack."""

    batch_size: int
    shuffle: Shuffle
    drop_last: bool
    augment: "Compose | None"
    normalize: bool | Stats
    dtype: torch.dtype | None
    channels_last: bool
    fields: tuple[str, ...] | None
    as_dict: bool
    device: torch.device
    placement: Any
    indices: NDArray[Any] | None
    weights: str | NDArray[Any] | None
    num_samples: int | None
    pad_ranks: bool
    views: "int | tuple[Compose, ...] | None"
    workers: int | None

    def __post_init__(self) -> None:
        if self.shuffle not in (True, False, "shards"):
            raise UsageError(f"shuffle must be True, False or 'shards', not {self.shuffle!r}.")
        if self.placement not in (names := ("auto", *PLACEMENTS)):
            raise UsageError(
                f"placement must be one of {', '.join(names)}, not {self.placement!r}."
                + suggest(str(self.placement), names)
            )
        if self.dtype is not None and not isinstance(self.dtype, torch.dtype):
            raise UsageError(f"dtype must be a torch dtype such as torch.float16, or None, not {self.dtype!r}.")
        if self.normalize and any(compose.normalizes for compose in self.composes):
            raise UsageError("normalize and the Normalize in augment would normalise twice. Keep one of them.")
        if self.views and isinstance(self.views, tuple) != (self.augment is None):
            raise UsageError("Give augment with views=N, or else give each view's own transforms in views=[...].")
        if self.weights is not None and self.shuffle == "shards":
            raise UsageError("weights draw from the whole split, so they cannot go with shuffle='shards'.")
        if self.weights is None and self.num_samples is not None:
            raise UsageError("num_samples is the number of weighted draws. Pass weights too, or use indices.")

    @property
    def composes(self) -> "tuple[Compose, ...]":
        """The augmentation of each view."""
        return (
            self.views if isinstance(self.views, tuple) else (self.augment,) * (self.views or 1) if self.augment else ()
        )

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.weights is not None

    def deciding(self) -> dict[str, object]:
        """What decides the samples and their values, as plain data. A state must match in all of it."""
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle if isinstance(self.shuffle, str) else bool(self.shuffle),
            "drop_last": bool(self.drop_last),
            "augment": " | ".join(", ".join(map(repr, each.transforms)) for each in self.composes)
            if self.composes
            else None,
            "normalize": self.normalize if isinstance(self.normalize, bool) else list(map(list, self.normalize)),
            "indices": _described(self.indices),
            "weights": _described(self.weights),
            "num_samples": self.num_samples,
            "pad_ranks": bool(self.pad_ranks),
        }


class BatchMaker:
    """A pass holds on to its maker and its reader, so nothing that happens to the Loader meanwhile disturbs it."""

    deliver: Callable[[Any], Any] | None = None  # sends a finished batch on, to a device that could not make it

    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        self.mapped, self._options = mapped, options
        stored = mapped.split.fields
        self.names = _chosen_fields(options.fields, stored, columns := mapped.generation.manifest.columns)
        self._columns = None
        if wanted := [name for name in self.names if name in columns]:
            self._columns = import_module("shrinkpack.loading.columns").BatchColumns(mapped, wanted)
        indices = None if options.indices is None else arguments().subset(options.indices, len(mapped))
        weights = None
        if options.weights is not None:
            from shrinkpack.loading.weights import RowWeights

            weights = RowWeights(options.weights, mapped, indices, options.num_samples)
        order = Order(
            mapped.offsets, options.shuffle, indices, weights, options.num_samples, pad_ranks=options.pad_ranks
        )
        self.order = replace(order, is_appended=bool(mapped.generation.manifest.recipe.get("append")))
        self._kept = None if indices is None else np.unique(indices)
        self._identity = mapped.identity, _described(indices)
        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        self._read = {name: field for name, field in stored.items() if options.composes or name in self.names}
        stats = mapped.generation.manifest.stats
        self._casts = {
            name: Cast(
                name,
                field,
                options.dtype,
                stats_for(options.normalize, name, field, stats),
                options.channels_last,
                options.device,
            )
            for name, field in stored.items()
            if name in self.names and field.has_values
        }
        self._augmentation = self._open_augmentation() if options.composes else None
        self._has_windows = bool(self._augmentation and self._augmentation.window)
        self._placed: dict[int, BlockReader] = {}  # by copy
        self.choice: PlacementChoice

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placed": {}}

    def _open_augmentation(self) -> "Augmentation":
        from shrinkpack.loading.augmenting import Augmentation

        return Augmentation(self._options.composes[0], self.mapped, self._casts)

    def _choose_placement(self) -> PlacementChoice:
        copies = self.mapped.split.copies
        return choose_placement(self._nbytes, self._options.device, windows=self._has_windows, copies=copies)

    def release(self) -> None:
        """Let go of the data in memory. The next pass would load it again."""
        self._placed = {}

    def reader(self, epoch: int) -> BlockReader:
        """The rows of this epoch's baked copy. Other copies are held only if all fit on the device."""
        copy, asked, device = epoch % self.mapped.split.copies, self._options.placement, self._options.device
        if self.mapped.is_streamed():
            self.choice = PlacementChoice("disk", "the shards are fetched as they are needed")
            kind, size = import_module("shrinkpack.loading.remote").RemoteReader, self._options.batch_size
            return kind(self.mapped, copy, size, lambda part: self._open_rows(part, "disk", copy))
        if copy not in self._placed:
            if not self._placed:
                self._keeps_copies = fits_device(self._nbytes * self.mapped.split.copies, device)
            if not self._placed or not (self._keeps_copies and self.choice.placement == "device"):
                self.release()
                self.choice = (
                    self._choose_placement() if asked == "auto" else PlacementChoice(asked, "it was asked for")
                )
            if device.type == "mps":
                check = import_module("shrinkpack.loading.mps").safe_placement
                self.choice = check(self.choice, self._read, self._held_rows, is_asked=asked != "auto")
            opened = open_placed(self.choice, lambda at: self._open_reader(at, copy), fall_back=asked == "auto")
            self.choice, self._placed[copy] = opened
        return self._placed[copy]

    def batches(self, order: Order, seed: int, epoch: int, first: int, count: int) -> Generator[Any, None, None]:
        """Batches `first` to `count` of an epoch."""
        size, names = self._options.batch_size, self.names
        reader = self.reader(epoch)
        rows = order.rows(derive_seed(seed, *self._identity, epoch))[: count * size]
        spans = self._spans(rows, first * size, (seed, *self._identity, epoch, order.rank))
        with closing(reader.blocks(spans, self._block_size(reader))) as blocks:
            for span, block in blocks:
                if span.draw.plan and not reader.finishes:
                    block = span.draw.plan.apply(block, span.start)
                if "index" in names:
                    block["index"] = span.rows_on_device.clone()
                block |= self._columns.of(span) if self._columns else {}
                for batch in zip(*(self._cut(name, block, reader) for name in names), strict=True):
                    batch = self.deliver(batch) if self.deliver else batch
                    yield dict(zip(names, batch, strict=True)) if self._options.as_dict else batch

    def _cut(self, name: str, block: Block, reader: BlockReader) -> Iterable[Any]:
        """One field of a block as finished batches."""
        # Unlike split's, these batches are not views to autograd: editing one does not invalidate the others.
        size, x = self._options.batch_size, block[name]
        if isinstance(x, list):
            return (x[at : at + size] for at in range(0, len(x), size))
        batches = x.unsafe_split(size) if x.shape[0] > size else (x,)
        if reader.finishes or name not in self._read:
            return batches
        return map(self._casts.get(name) or self._read[name].collate, batches)

    def _spans(self, rows: Indices, first: int, key: tuple[object, ...]) -> Iterator[Span]:
        """Each draw has a seed of its own, so resuming draws nothing for the samples before it."""
        size, device = self._options.batch_size, self._options.device
        length = size * max(1, _DRAW // size)
        for start in range(first - first % length, len(rows), length):
            drawn = rows[start : start + length].astype(np.int64)
            draw = Draw(drawn, torch.from_numpy(drawn).to(device), later=rows[start + length :])
            if self._augmentation:
                draw = self._augmentation.add_to(draw, derive_seed(*key, start), size)
            yield Span(draw, max(0, first - start), len(drawn))

    def _open_reader(self, placement: Placement, copy: int) -> BlockReader:
        if self._kept is None or placement == "disk":
            return self._open_rows(self.mapped, placement, copy)
        from shrinkpack.loading.subset import Subset, SubsetReader

        return SubsetReader(self._open_rows(Subset(self.mapped, self._kept), placement, copy), self._kept)

    def _open_rows(self, mapped: MappedSplit, placement: Placement, copy: int, is_raw: bool = False) -> BlockReader:
        """With `is_raw`, its blocks are the rows as they are stored."""
        device, fields = self._options.device, self._read
        augmentation = None if is_raw else self._augmentation
        if by_kernel := kernels.enabled and device.type == "cpu" and not is_raw:
            from shrinkpack.loading.kernel import KernelReader, kernel_suits

            by_kernel = kernel_suits(fields, self._casts)
        if not by_kernel:
            keep_freed_memory()
        if placement == "device" and not by_kernel:
            from shrinkpack.loading.resident import open_resident

            return open_resident(mapped, copy, fields, device, None if self._augmentation else self._casts.get("image"))
        shards, offsets, pager = mapped.shards(copy), mapped.offsets, None
        whole_shards = self._options.shuffle == "shards"
        if placement != "disk":
            shards, offsets = [{name: mapped.column(name, copy) for name in fields}], offsets[[0, -1]]
        elif not self._has_windows and (whole_shards or outgrows_memory(self._nbytes)):
            from shrinkpack.loading.paging import Pager

            pager = Pager(shards, offsets, fields, whole_shards)
        if not by_kernel:
            from shrinkpack.loading.streaming import StreamingReader

            return StreamingReader(shards, offsets, augmentation.fields if augmentation else fields, device, pager)
        arguments = shards, fields, self.names, self._casts, pager, placement == "disk"
        if augmentation:
            from shrinkpack.loading.kernel_augment import AugmentingReader

            return AugmentingReader(*arguments, is_thread_safe=augmentation.compose.is_built_in)
        return KernelReader(*arguments)

    @property
    def _held_rows(self) -> int:
        return len(self.mapped if self._kept is None else self._kept)

    @property
    def _nbytes(self) -> int:
        return self._held_rows * row_bytes(self._read)

    def _block_size(self, reader: BlockReader) -> int:
        """Samples in a block: whole batches."""
        size = self._options.batch_size
        values = self._augmentation.most_values if self._augmentation else sum(f.numel for f in self._read.values())
        if values is None:
            return size
        budget = _CPU_BLOCK if self._options.device.type == "cpu" else _ACCELERATOR_BLOCK
        budget //= 3 if reader.finishes else 1  # such a block holds floats from the start
        return size * max(1, round(budget / (values + 1) / size))


def _chosen_fields(chosen: tuple[str, ...] | None, stored: dict[str, Field], columns: Iterable[str]) -> tuple[str, ...]:
    if chosen is None:
        return tuple(stored)
    known = (*stored, *columns, "index")
    for name in chosen:
        if name not in known:
            raise UsageError(f"There is no field {name!r}; this split has {', '.join(known)}.{suggest(name, known)}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(f"fields must name at least one field, and each only once, not {chosen}.")
    return chosen
