"""The batches of one generation: order the rows, draw their parameters, read them, decode them, augment and cast.

    Sampler -> Views.draw -> RowSource -> Decoder -> Backend -> Batcher

Dense or encoded, with one view or several, this is the only way.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import torch

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.ops.framing import Cover
from shrinkpack.augment.ops.reframe import ends_with_any_size, for_one_sample
from shrinkpack.augment.value_range import check_value_range
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size, dtype_name
from shrinkpack.loading.backends.backend import Made, Target
from shrinkpack.loading.backends.choosing import BackendChoice, choose_backend
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.batching.batches import Batch, Batcher
from shrinkpack.loading.batching.target_transform import TargetTransform
from shrinkpack.loading.casting import Cast, cast_for
from shrinkpack.loading.common import mps
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Draw, Indices, Span
from shrinkpack.loading.common.prefetch import InThread, prefetch
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.decode.choosing import DecoderChoice, choose_decoder
from shrinkpack.loading.decode.threads import _share_of_cores
from shrinkpack.loading.drawing.views import OneView, SeparateViews, Views
from shrinkpack.loading.options import LoaderOptions, describe
from shrinkpack.loading.rows.annotations import read_boxes
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.marking import KeptNotes
from shrinkpack.loading.rows.placement import PlacementChoice, Placer
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Reads, RowSource
from shrinkpack.loading.sampling.choosing import choose_sampler
from shrinkpack.loading.sampling.sampler import Run, Sampler
from shrinkpack.loading.slow.stage import SlowStage, SlowViews

# The most samples of a draw. These decide which random numbers a sample gets.
_DRAW = 1 << 16  # Small ones are made so quickly that the fixed cost of shorter draws would count
_DRAW_OF_LARGE = 1 << 14  # and of encoded ones
_DRAW_WITH_BOXES = 1 << 10  # which take longer, and would hold up a batch
_SMALL = 1 << 14  # values of a sample


class Pipeline:
    """A pass holds on to its pipeline and its source, so nothing that happens to the Loader meanwhile disturbs it."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions, is_held_out: bool) -> None:
        self.mapped = mapped
        self.options = options
        stored = mapped.split.largest_fields
        if mapped.split.has_features:
            _check_for_features(mapped, options)
        is_sent = options.device.type == "mps" and mps.needs_the_cpu(stored, options.composes, options.dtype)
        self._device = CPU if is_sent else options.device  # where the batches are made
        for compose in options.composes:
            check_value_range(compose, stored["image"], *mapped.manifest.stats["image"])
        self._batcher = Batcher(mapped, options, is_sent=is_sent)
        self.names = self._batcher.names
        self._boxes = self._read_boxes(is_held_out)
        relabel = options.target_transform if "label" in self.names else None
        self._relabel = TargetTransform(relabel, mapped) if relabel else None
        self._indices = options.rows(len(mapped))
        self._sizes = RowSizes(mapped, self._indices)
        self.sampler = choose_sampler(mapped, options, self._indices, self._sizes)
        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        is_augmented = options.composes or options.buckets
        gathered = {name: field for name, field in stored.items() if not field.is_of_boxes}
        self._fields = {name: field for name, field in gathered.items() if is_augmented or name in self.names}
        self._target = Target(self.names, self._casts(), self._device)
        self._is_encoded = any(field.encoding for field in self._fields.values())
        self._composes = options.composes or (Compose([]),)
        self._is_slow = any(compose.is_slow for compose in self._composes)
        self._keeps_sizes = not self._is_slow and self._may_keep_sizes() and self._sizes_stay_different()
        self._views_by_size: dict[Size | None, Views] = {}
        self._views, *_ = map(self._views_for, self._first_sizes())
        if self._boxes is not None:  # so that what they cannot follow is refused at once
            first = self._first_row()
            self._drawn(self._views, Draw(first, first[:0], 1, self._device), 0)
        self.slow = self._slow_stage() if self._is_slow else None
        self._kept_notes = KeptNotes(len(mapped))
        self._placer: Placer | None = None
        self._earlier_placer: Placer | None = None

    def __getstate__(self) -> dict[str, object]:
        """Without what belongs to this process."""
        state = {key: value for key, value in vars(self).items() if key not in ("backend", "decoder")}
        return state | {"_placer": None, "_earlier_placer": None}

    def after(self, earlier: "Pipeline") -> "Pipeline":
        """Take over from a pipeline on the same rows and device, so that rows which serve are not loaded again."""
        self._earlier_placer = earlier._placer or earlier._earlier_placer
        self._kept_notes = earlier._kept_notes
        return self

    def release(self) -> None:
        """Let go of the data in memory. The next pass would load it again."""
        for placer in filter(None, (self._placer, self._earlier_placer)):
            placer.release()

    @property
    def placement(self) -> PlacementChoice | None:
        """None until there has been a `source`."""
        return self._placer.choice if self._placer else None

    @cached_property
    def backend(self) -> BackendChoice:
        if self.mapped.split.has_features:
            return BackendChoice(TorchBackend(self._target, is_plain=False), "features need only be gathered")
        return choose_backend(self._target, self._views)

    @cached_property
    def decoder(self) -> DecoderChoice | None:
        if not self._is_encoded or self.slow:
            return None
        croppers = [view.cropper for view in self._views.each if view.cropper]
        asked, workers = self.options.decode, self.options.workers
        return choose_decoder(
            asked, self.mapped, self._sizes, self._fields, croppers, self._device, workers, self._kept_notes
        )

    def source(self, epoch: int) -> RowSource:
        if self._placer is None:
            self._placer = self._new_placer()
            if self._earlier_placer and self._earlier_placer.holds_the_same(self._placer):
                self._placer = self._earlier_placer
            self._earlier_placer = None
        return self._placer.source(epoch)

    def order_seed(self, seed: int, epoch: int) -> int:
        return derive_seed(*self._key(seed, epoch))

    def batches(
        self, sampler: Sampler, seed: int, epoch: int, first: int, through: Callable[[Iterable[Run]], Iterable[Run]]
    ) -> Generator[Batch, None, None]:
        """Yield an epoch's batches from number `first` on. The sampler's runs are passed `through` a function."""
        source = self.source(epoch)
        key = self._key(seed, epoch)
        runs = through(sampler.runs(derive_seed(*key), epoch))
        spans = self._spans(runs, first, (*key, sampler.rank))
        block_size = self._block_size()
        with closing(spans), closing(source.parts(spans, block_size)) as parts:
            yield from self._batcher.batches(self._blocks(parts, block_size))

    def _key(self, seed: int, epoch: int) -> tuple[object, ...]:
        return seed, self.mapped.identity, describe(self._indices), epoch

    def _spans(self, runs: Iterable[Run], first: int, key: tuple[object, ...]) -> Generator[Span, None, None]:
        jobs = self._drawings(runs, first, key)
        opening = list(islice(jobs, 2 if self._draws_ahead() else 0))
        if len(opening) == 2:
            yield from prefetch(map(InThread, chain(opening, jobs)), self._draws_ahead())
        else:
            yield from (job() for job in chain(opening, jobs))

    def _drawings(self, runs: Iterable[Run], first: int, key: tuple[object, ...]) -> Iterator[Callable[[], Span]]:
        """Each draw has a seed of its own, so resuming at batch `first` draws nothing for the samples before it."""
        is_small = not self._is_encoded and (self._views.most_values or _SMALL) < _SMALL
        most = _DRAW if is_small else min(_DRAW, _DRAW_OF_LARGE)
        if self._boxes is not None:
            most = _DRAW_WITH_BOXES
        position = 0
        for run in runs:
            length = 1 if self._keeps_sizes else run.batch_size * max(1, most // run.batch_size)
            done = first * run.batch_size
            starts = range(done - done % length, run.length, length) if done < run.length else ()
            for start in starts:
                stop = min(start + length, run.length)
                rows, seed = run.onward[start:stop].astype(np.int64), derive_seed(*key, position + start)
                draw = Draw(rows, run.onward[stop:], run.batch_size, self._device, seed)
                size = run.size
                if self._keeps_sizes:
                    draw = replace(draw, batch_size=1, ends_batch=stop % run.batch_size == 0 or stop == run.length)
                    size = self._size_of(rows)
                yield partial(self._drawn, self._views_for(size), draw, max(0, done - start))
            first = max(0, first - -(-run.length // run.batch_size))
            position += run.length

    def _drawn(self, views: Views, draw: Draw, start: int) -> Span:
        boxes = None if self._boxes is None else self._boxes.of_samples(draw.rows)
        return Span(views.draw(draw, draw.seed, boxes), start, len(draw.rows))

    def _draws_ahead(self) -> int:
        """Only boxes make a draw slow enough to be worth a thread.

        The user's own code stays on the user's thread, and a stream may have to fetch before it can draw.
        """
        is_built_in = all(compose.is_built_in for compose in self._composes)
        if self._boxes is None or not self.options.composes or not is_built_in or self.mapped.is_streamed():
            return 0
        return self.backend.backend.draws_ahead

    def _blocks(self, parts: Iterable[Reads], block_size: int) -> Generator[Made, None, None]:
        make = self.backend.backend.make
        with self.slow.opened() if self.slow else nullcontext() as through_workers:
            for reads in parts:
                ready = through_workers(reads) if through_workers else self._decoded(reads, block_size)
                with closing(reads), closing(ready), closing(make(ready, block_size)) as blocks:
                    yield from map(self._relabel, blocks) if self._relabel else blocks

    def _decoded(self, reads: Reads, block_size: int) -> Reads:
        return self.decoder.decoder.decode(reads, block_size) if self.decoder else reads

    def _slow_stage(self) -> SlowStage:
        views = [each for each in self._views_by_size.values() if isinstance(each, SlowViews)]
        views[0].refuse_what_cannot_follow(None if self._boxes is None else self._boxes.of_samples(self._first_row()))
        workers = _share_of_cores() if self.options.workers is None else self.options.workers
        stage = SlowStage(views, self.mapped, workers, may_keep_sizes=self._may_keep_sizes())
        stage.warn()
        return stage

    def _block_size(self) -> int:
        """Samples in a block: whole batches."""
        size, values = self.options.batch_size, self._views.most_values
        if values is None or self._keeps_sizes:
            return 1 if self._keeps_sizes else size
        return size * max(1, round(self.backend.backend.block_values / (values + 1) / size))

    def _read_boxes(self, is_held_out: bool) -> Boxes | None:
        """Read the boxes. Targets leave out crowds, unless the samples are held out and the library can mark them."""
        targets = self._batcher.targets
        boxes = read_boxes(self.mapped, with_areas=targets is not None)
        if boxes is None or targets is None or (targets.marks_crowds and is_held_out):
            return boxes
        return boxes.only(~boxes.ignored)

    def _casts(self) -> dict[str, Cast]:
        options = self.options
        cast = partial(
            cast_for,
            own=self.mapped.manifest.stats,
            normalize=options.normalize,
            is_normalized=any(compose.normalizes for compose in options.composes),
            dtype=options.dtype,
            channels_last=options.channels_last,
            device=self._device,
        )
        wanted = {name: field for name, field in self._fields.items() if name in self.names}
        return {name: cast(name, field) for name, field in wanted.items() if field.has_values}

    def _first_row(self) -> Indices:
        return np.zeros(1, np.int64) if self._indices is None else self._indices[:1]

    def _first_sizes(self) -> Sequence[Size | None]:
        """Those whose views are made at once, so that what is wrong with them is said at once."""
        return [self._size_of(self._first_row())] if self._keeps_sizes else self.options.buckets or [None]

    def _size_of(self, row: Indices) -> Size:
        ((height, width),) = self._sizes.of(row).tolist()
        return height, width

    def _may_keep_sizes(self) -> bool:
        """Say whether a batch can hold samples of any sizes, as a single sample or a list of images can."""
        options, targets, image = self.options, self._batcher.targets, self._fields.get("image")
        if options.buckets or not (image and image.has_size):
            return False
        mixes = any(step.mixes for compose in self._composes for step in compose.walk())
        is_single = options.batch_size == 1 and options.batch_sampler is None
        return is_single or bool(targets and targets.takes_any_sizes and not mixes)

    def _sizes_stay_different(self) -> bool:
        if self._is_encoded and self._sizes.stay_different(self._composes):
            return True
        composes = self.options.composes
        return any(ends_with_any_size(each.transforms, self._size_of(self._first_row())) for each in composes)

    def _views_for(self, size: Size | None) -> Views:
        """`size` is that of a bucket, or of a single sample."""
        if size not in self._views_by_size:
            self._views_by_size[size] = self._open_views(size)
        return self._views_by_size[size]

    def _open_views(self, size: Size | None) -> Views:
        manifest, image = self.mapped.manifest, self._target.casts.get("image")
        batch = BatchSpec(
            self._fields,
            1 if self._keeps_sizes else self.options.batch_size,
            self._device,
            len(manifest.classes),
            manifest.ignore_index,
            stats=(image and image.stats) or BatchSpec.stats,
        )
        options, composes = self.options, self._composes
        is_shared = isinstance(options.views, tuple) and options.shared is not None
        if options.buckets and size:
            cover = Cover(size, at_random=bool(options.shuffle))
            composes = tuple(Compose([cover, compose]) for compose in composes)
        if self._is_slow:
            first = self._size_of(self._first_row()) if self._is_encoded else None
            fields = {name: f.resized(first) if first and f.encoding else f for name, f in self._fields.items()}
            return SlowViews(composes, replace(batch, fields=fields), size, draw_alike=is_shared)
        if self._keeps_sizes:
            composes = tuple(Compose(for_one_sample(compose.transforms, size)) for compose in composes)
        if not (options.views or self._is_encoded):
            return OneView(composes[0], batch)
        sizes = self._sizes if self._is_encoded else None
        return SeparateViews(composes, batch, sizes, size if self._keeps_sizes else None, draw_alike=is_shared)

    def _new_placer(self) -> Placer:
        kept = None if self._indices is None else np.unique(self._indices)
        refusal = None
        if self.slow and self._device.type != "cpu":
            refusal = "a slow step needs the rows on the host"
        elif self._is_encoded and self._device.type != "cpu" and self.options.decode == "cpu":
            refusal = "decode='cpu' needs the rows on the host"
        elif self._device.type == "mps" and not self._is_encoded:
            refusal = mps.why_not_resident(self._fields, len(self.mapped if kept is None else kept))
        return Placer(
            self.mapped,
            self._fields,
            self._device,
            self.options.placement,
            kept,
            has_windows=self._views.window is not None,
            by_shards=self.options.shuffle == "shards",
            refusal=refusal,
            marker=self.decoder.marker if self.decoder else None,
        )


def _check_for_features(mapped: MappedSplit, options: LoaderOptions) -> None:
    """Refuse the arguments that would treat features as pixels."""
    given = {"augment": options.composes, "normalize": options.normalize, "buckets": options.buckets}
    if names := [name for name, value in given.items() if value]:
        raise UsageError(
            f"{mapped.label} holds precomputed features, and {names[0]} is for pixels. Give it to precompute instead, "
            "and random transforms as its variants."
        )
    stored = {field.dtype for field in mapped.split.fields.values() if field.is_features}
    if options.dtype not in (None, torch.float32) and stored != {dtype_name(options.dtype)}:
        raise UsageError(f"{mapped.label} holds features, which keep their dtype. Leave out dtype, and cast the batch.")
