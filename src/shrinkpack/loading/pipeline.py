"""Every batch takes this one way: its rows are ordered, drawn for, read, decoded, augmented, cast and handed out.

Sampler -> Drawer -> RowSource -> Decoder or SlowStage -> Backend -> Batcher
"""

import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, nullcontext
from functools import cached_property, partial

import numpy as np
import torch

from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.value_range import check_value_range
from shrinkpack.boxes import Boxes
from shrinkpack.errors import ShrinkpackWarning, UsageError
from shrinkpack.fields import dtype_name
from shrinkpack.loading.backends.backend import Made, Target
from shrinkpack.loading.backends.choosing import BackendChoice, choose_backend
from shrinkpack.loading.backends.torch import TorchBackend
from shrinkpack.loading.batching.batches import Batch, Batcher
from shrinkpack.loading.batching.target_transform import TargetTransform
from shrinkpack.loading.casting import Cast, cast_for
from shrinkpack.loading.common import mps
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.ranks import share_of_cores
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.decode.choosing import DecoderChoice, choose_decoder
from shrinkpack.loading.drawing.drawer import Drawer
from shrinkpack.loading.options import LoaderOptions, describe
from shrinkpack.loading.rows.annotations import read_boxes
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.marking import KeptNotes
from shrinkpack.loading.rows.placement import PlacementChoice, Placer
from shrinkpack.loading.rows.source import Reads, RowSource
from shrinkpack.loading.sampling.choosing import choose_sampler
from shrinkpack.loading.sampling.sampler import Run, Sampler
from shrinkpack.loading.slow.stage import SlowStage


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
        relabel = options.target_transform if "label" in self.names else None
        self._relabel = TargetTransform(relabel, mapped) if relabel else None
        self._indices = options.rows(len(mapped))
        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        is_augmented = options.composes or options.buckets
        gathered = {name: field for name, field in stored.items() if not field.is_of_boxes}
        self._fields = {name: field for name, field in gathered.items() if is_augmented or name in self.names}
        self._target = Target(self.names, self._casts(), self._device)
        self._drawer = Drawer(
            mapped,
            self._indices,
            self._batch_spec(),
            self._read_boxes(is_held_out),
            options,
            takes_any_sizes=bool(self._batcher.targets and self._batcher.targets.takes_any_sizes),
        )
        self.sampler = choose_sampler(mapped, options, self._indices, lambda rows: self._drawer.sizes.of(rows))
        self.slow = self._slow_stage() if self._drawer.is_slow else None
        self._kept_notes: KeptNotes | None = None
        self._placer: Placer | None = None
        self._earlier_placer: Placer | None = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out what belongs to this process."""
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
        """This is None until `source` has been called."""
        return self._placer.choice if self._placer else None

    @cached_property
    def backend(self) -> BackendChoice:
        if self.mapped.split.has_features:
            return BackendChoice(TorchBackend(self._target), "features need only be gathered")
        return choose_backend(self._target, self._fields, self._drawer.views)

    @cached_property
    def decoder(self) -> DecoderChoice | None:
        if not self._drawer.is_encoded or self.slow:
            return None
        asked, workers = self.options.decode, self.options.workers
        self._kept_notes = self._kept_notes or KeptNotes(len(self.mapped))
        return choose_decoder(
            asked, self.mapped, self._drawer.sizes, self._fields, self._device, workers, self._kept_notes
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
        ahead = self.backend.backend.draws_ahead if self._drawer.can_draw_ahead else 0
        spans = self._drawer.spans(runs, first, (*key, sampler.rank), ahead)
        block_size = self._block_size()
        with closing(spans), closing(source.parts(spans, block_size)) as parts:
            yield from self._batcher.batches(self._blocks(parts, block_size))

    def _key(self, seed: int, epoch: int) -> tuple[object, ...]:
        return seed, self.mapped.identity, describe(self._indices), epoch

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
        drawer, workers = self._drawer, share_of_cores() if self.options.workers is None else self.options.workers
        stage = SlowStage(
            drawer.views_by_size, self.mapped, drawer.sizes, workers, may_keep_sizes=drawer.may_keep_sizes
        )
        stage.refuse_what_cannot_follow(drawer.first_boxes)
        stage.warn()
        if self.options.decode == "gpu" and drawer.is_encoded:
            message = f"The CPU decodes these photos, since {stage.reason}. Put RandomResizedCrop or the like first."
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
        return stage

    def _block_size(self) -> int:
        """Return the number of samples in a block, which holds whole batches."""
        size, values = self.options.batch_size, self._drawer.views.most_values
        if self._drawer.keeps_sizes:
            return 1
        if values is None:
            return size
        return size * max(1, round(self.backend.backend.block_values / (values + 1) / size))

    def _read_boxes(self, is_held_out: bool) -> Boxes | None:
        """Read the boxes. Targets leave out crowds, unless the samples are held out and the library can mark them."""
        targets = self._batcher.targets
        boxes = read_boxes(self.mapped, with_areas=targets is not None) if self.mapped.manifest.boxes else None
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

    def _batch_spec(self) -> BatchSpec:
        manifest, image = self.mapped.manifest, self._target.casts.get("image")
        size, stats = self.options.batch_size, (image and image.stats) or BatchSpec.stats
        return BatchSpec(self._fields, size, self._device, len(manifest.classes), manifest.ignore_index, stats=stats)

    def _new_placer(self) -> Placer:
        kept = None if self._indices is None else np.unique(self._indices)
        refusal = None
        if any(compose.is_slow for compose in self.options.composes) and self._device.type != "cpu":
            refusal = "a slow step needs the rows on the host"
        elif self._drawer.is_encoded and self._device.type != "cpu" and self.options.decode == "cpu":
            refusal = "decode='cpu' needs the rows on the host"
        elif self._device.type == "mps" and not self._drawer.is_encoded:
            refusal = mps.why_not_resident(self._fields, len(self.mapped if kept is None else kept))
        return Placer(
            self.mapped,
            self._fields,
            self._device,
            self.options.placement,
            kept,
            has_windows=self._drawer.views.window is not None,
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
