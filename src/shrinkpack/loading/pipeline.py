"""The batches of one generation: order the rows, draw their parameters, read them, decode them, augment and cast.

    Sampler -> Views.draw -> RowSource -> Decoder -> Backend -> batches

Dense or encoded, with one view or several, this is the only way.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.ops.framing import Cover
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Field, Kind, Size
from shrinkpack.loading.adapters import mps
from shrinkpack.loading.backends.backend import Made, Target
from shrinkpack.loading.backends.choosing import BackendChoice, choose_backend
from shrinkpack.loading.boxes import read_boxes, sent, torchvision_targets
from shrinkpack.loading.casting import Cast, stats_for
from shrinkpack.loading.columns import BatchColumns
from shrinkpack.loading.decode.choosing import DecoderChoice, choose_decoder
from shrinkpack.loading.devices import CPU
from shrinkpack.loading.draws import Draw, Span
from shrinkpack.loading.options import LoaderOptions, describe
from shrinkpack.loading.prefetch import InThread, prefetch
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.placement import PlacementChoice, Placer
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Reads, RowSource
from shrinkpack.loading.sampler_choice import choose_sampler
from shrinkpack.loading.sampling.order import chosen_rows, derive_seed
from shrinkpack.loading.sampling.sampler import Batches, Run, Sampler
from shrinkpack.loading.views import OneView, SeparateViews, Views

_DRAW = 1 << 14  # samples. This decides which random numbers a sample gets, so changing it changes everybody's batches
_DRAW_WITH_BOXES = 1 << 10  # which take longer, and would hold up a batch

Part = Tensor | tuple[Tensor, ...] | list[str]  # of a batch: a field, its views, or a column of text
Batch = tuple[Part, ...] | dict[str, Part] | tuple[list[Tensor], list[dict[str, Any]]]


class Pipeline:
    """A pass holds on to its pipeline and its source, so nothing that happens to the Loader meanwhile disturbs it."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        self.mapped = mapped
        self.options = options
        stored, manifest = mapped.split.fields, mapped.manifest
        self._is_sent = options.device.type == "mps" and mps.needs_the_cpu(stored, options.composes, options.dtype)
        self._device = CPU if self._is_sent else options.device  # where the batches are made
        self._boxes = read_boxes(mapped)
        if options.targets and self._boxes is None:
            raise UsageError(
                f"targets='torchvision' needs boxes, and split '{mapped.name}' has none. Pack with --boxes."
            )
        self.names = _chosen_fields(options.fields, stored, manifest.columns, is_for_torchvision=bool(options.targets))
        self._columns = BatchColumns(mapped, [name for name in self.names if name in manifest.columns])
        self._indices = None if options.indices is None else chosen_rows(options.indices, len(mapped))
        self._sizes = RowSizes(mapped, self._indices)
        self.sampler = choose_sampler(mapped, options, self._indices, self._sizes)
        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        is_augmented = options.composes or options.buckets
        gathered = {name: field for name, field in stored.items() if not field.is_of_boxes}
        self._fields = {name: field for name, field in gathered.items() if is_augmented or name in self.names}
        self._target = Target(self.names, self._casts(), self._device)
        self._is_encoded = any(field.encoding for field in self._fields.values())
        self._composes = options.composes or (Compose([]),)
        is_single = options.batch_size == 1 and options.batch_sampler is None and not options.buckets
        self._keeps_sizes = self._is_encoded and is_single and self._sizes.stay_different(self._composes)
        self._views_by_size: dict[Size | None, Views] = {}
        self._views, *_ = map(self._views_for, self._first_sizes())
        if self._boxes is not None:  # so that what they cannot follow is refused at once
            first = np.zeros(1, np.int64) if self._indices is None else self._indices[:1]
            self._drawn(self._views, Draw(first, first[:0], 1, self._device), 0, 0)
        self._placer: Placer | None = None
        self._earlier_placer: Placer | None = None

    def __getstate__(self) -> dict[str, object]:
        """Without what belongs to this process."""
        state = {key: value for key, value in vars(self).items() if key not in ("backend", "decoder")}
        return state | {"_placer": None, "_earlier_placer": None}

    def with_options(self, options: LoaderOptions) -> "Pipeline":
        """On the same device. Rows that are loaded are not loaded again, if they still serve."""
        pipeline = Pipeline(self.mapped, options)
        pipeline._earlier_placer = self._placer or self._earlier_placer
        return pipeline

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
        return choose_backend(self._target, self._views)

    @cached_property
    def decoder(self) -> DecoderChoice | None:
        if not self._is_encoded:
            return None
        cutters = [view.cutter for view in self._views.each if view.cutter]
        asked, workers = self.options.decode, self.options.workers
        return choose_decoder(asked, self.mapped, self._sizes, self._fields, cutters, self._device, workers)

    def source(self, epoch: int) -> RowSource:
        if self._placer is None:
            self._placer = self._new_placer()
            if self._earlier_placer and self._earlier_placer.holds_the_same(self._placer):
                self._placer = self._earlier_placer
            self._earlier_placer = None
        return self._placer.source(epoch)

    def batches(self, sampler: Sampler, seed: int, epoch: int, first: int) -> Generator[Batch, None, None]:
        """Those of an epoch from number `first` on."""
        source = self.source(epoch)
        key = seed, self.mapped.identity, describe(self._indices), epoch
        runs = sampler.runs(derive_seed(*key), epoch)
        spans = self._spans(self._by_size(runs) if self._keeps_sizes else runs, first, (*key, sampler.rank))
        block_size = self._block_size()
        with closing(spans), closing(source.parts(spans, block_size)) as parts:
            for reads in parts:
                yield from self._batches_of(reads, block_size)

    def _by_size(self, runs: Iterable[Run]) -> Iterator[Run]:
        """For batches of one sample."""
        for run in runs:
            for start in range(0, run.length, _DRAW):
                rows = run.onward[start : min(start + _DRAW, run.length)]
                for each in Batches(rows, np.ones_like(rows), self._sizes.of(rows)).runs():
                    yield each._replace(onward=run.onward[start + len(rows) - len(each.onward) :])

    def _spans(self, runs: Iterable[Run], first: int, key: tuple[object, ...]) -> Generator[Span, None, None]:
        jobs = self._drawings(runs, first, key)
        opening = list(islice(jobs, 2 if self._draws_ahead() else 0))
        if len(opening) == 2:
            yield from prefetch(map(InThread, chain(opening, jobs)), self._draws_ahead())
        else:
            yield from (job() for job in chain(opening, jobs))

    def _drawings(self, runs: Iterable[Run], first: int, key: tuple[object, ...]) -> Iterator[Callable[[], Span]]:
        """Each draw has a seed of its own, so resuming at batch `first` draws nothing for the samples before it."""
        position = 0
        for run in runs:
            length = run.batch_size * max(1, (_DRAW if self._boxes is None else _DRAW_WITH_BOXES) // run.batch_size)
            done = first * run.batch_size
            for start in range(done - done % length, run.length, length) if done < run.length else ():
                stop = min(start + length, run.length)
                draw = Draw(run.onward[start:stop].astype(np.int64), run.onward[stop:], run.batch_size, self._device)
                seed = derive_seed(*key, position + start)
                yield partial(self._drawn, self._views_for(run.size), draw, seed, max(0, done - start))
            first = max(0, first - -(-run.length // run.batch_size))
            position += run.length

    def _drawn(self, views: Views, draw: Draw, seed: int, start: int) -> Span:
        boxes = None if self._boxes is None else self._boxes.of_samples(draw.rows)
        return Span(views.draw(draw, seed, boxes), start, len(draw.rows))

    def _draws_ahead(self) -> int:
        """The user's own code stays on the user's thread, and a stream may have to fetch before it can draw."""
        composes = self.options.composes
        if not composes or not all(compose.is_built_in for compose in composes) or self.mapped.is_streamed():
            return 0
        return self.backend.backend.draws_ahead

    def _batches_of(self, reads: Reads, block_size: int) -> Iterator[Batch]:
        decoded = self.decoder.decoder.decode(reads, block_size) if self.decoder else reads
        with closing(reads), closing(decoded), closing(self.backend.backend.make(decoded, block_size)) as blocks:
            for made in blocks:
                batches = zip(*[self._parts(name, made) for name in self.names], strict=True)
                if self.options.targets:
                    yield from map(self._for_torchvision, made.span.split(made.span.draw.batch_size), batches)
                elif self.options.as_dict:
                    yield from (dict(zip(self.names, parts, strict=True)) for parts in batches)
                else:
                    yield from batches

    def _for_torchvision(self, span: Span, parts: Sequence[Any]) -> Batch:
        others = dict(zip(self.names, parts, strict=True))
        images = list(others.pop("image").unbind())
        return images, torchvision_targets(_boxes_of(span)[0], span.start, span.stop, others, self.options.device)

    def _padded(self, name: str, span: Span) -> Part:
        """One field of the boxes of a batch."""
        views = tuple(sent(boxes.padded(name, span.start, span.stop), self.options.device) for boxes in _boxes_of(span))
        return views if self.options.views else views[0]

    def _parts(self, name: str, made: Made) -> Iterable[Part]:
        """One field of a block, for each of its batches."""
        size = made.span.draw.batch_size
        if name in self._fields:
            if self.options.views and not self._fields[name].is_label:
                return zip(*(self._split(view[name], size) for view in made.views), strict=True)
            return self._split(made.views[0][name], size)
        if name in self.mapped.split.fields:
            return (self._padded(name, span) for span in made.span.split(size))
        values = made.span.rows_on_device.clone() if name == "index" else self._columns.of(name, made.span)
        if isinstance(values, Tensor):
            return self._split(values, size)
        return (values[at : at + size] for at in range(0, len(values), size))

    def _split(self, x: Tensor, size: int) -> Sequence[Tensor]:
        if self._is_sent:
            x = mps.send(x, self.options.device)
        # Unlike split's, these batches are not views to autograd: editing one does not invalidate the others.
        return x.unsafe_split(size) if x.shape[0] > size else (x,)

    def _block_size(self) -> int:
        """Samples in a block: whole batches."""
        size, values = self.options.batch_size, self._views.most_values
        if values is None or self._keeps_sizes:
            return size
        return size * max(1, round(self.backend.backend.block_values / (values + 1) / size))

    def _casts(self) -> dict[str, Cast]:
        options, casts = self.options, {}
        for name, field in self._fields.items():
            if name in self.names and field.has_values:
                stats = stats_for(options.normalize, name, field, self.mapped.manifest.stats)
                casts[name] = cast = Cast(name, field, options.dtype, stats, options.channels_last, self._device)
                if not cast.dtype.is_floating_point and any(compose.normalizes for compose in options.composes):
                    raise UsageError(f"Normalize needs a floating-point dtype, but '{name}' would be {cast.dtype}.")
        return casts

    def _first_sizes(self) -> Sequence[Size | None]:
        """Those whose views are made at once, so that what is wrong with them is said at once."""
        if self._keeps_sizes:
            ((height, width),) = self._sizes.of(np.zeros(1, np.int64) if self._indices is None else self._indices[:1])
            return [(int(height), int(width))]
        return self.options.buckets or [None]

    def _views_for(self, size: Size | None) -> Views:
        """`size` is that of a bucket, or of a single sample."""
        if size not in self._views_by_size:
            self._views_by_size[size] = self._open_views(size)
        return self._views_by_size[size]

    def _open_views(self, size: Size | None) -> Views:
        manifest, image = self.mapped.manifest, self._target.casts.get("image")
        scene = BatchSpec(
            self._fields,
            self.options.batch_size,
            self._device,
            len(manifest.classes),
            manifest.ignore_index,
            stats=(image and image.stats) or BatchSpec.stats,
        )
        options, composes = self.options, self._composes
        is_shared = isinstance(options.views, tuple) and options.augment is not None
        if options.buckets and size:
            cover = Cover(size, at_random=bool(options.shuffle))
            composes = tuple(Compose([cover, compose]) for compose in composes)
        if not (options.views or self._is_encoded):
            return OneView(composes[0], scene)
        sizes = self._sizes if self._is_encoded else None
        return SeparateViews(composes, scene, sizes, size if self._keeps_sizes else None, draw_alike=is_shared)

    def _new_placer(self) -> Placer:
        kept = None if self._indices is None else np.unique(self._indices)
        refusal = None
        if self._is_encoded and self._device.type != "cpu" and self.options.decode == "cpu":
            refusal = "decode='cpu' needs the rows on the host"
        elif self._device.type == "mps" and not self._is_encoded:
            refusal = mps.why_not_resident(self._fields, len(self.mapped if kept is None else kept))
        return Placer(
            self.mapped,
            self._fields,
            self._device,
            self.options.placement,
            kept,
            self.options.batch_size,
            has_windows=self._views.window is not None,
            by_shards=self.options.shuffle == "shards",
            refusal=refusal,
            marker=self.decoder.marker if self.decoder else None,
        )


def _boxes_of(span: Span) -> list[Boxes]:
    """Those of its whole draw, in each view."""
    return [view.boxes for view in span.draw.views if view.boxes is not None]


def _chosen_fields(
    chosen: tuple[str, ...] | None, stored: dict[str, Field], columns: Iterable[str], *, is_for_torchvision: bool
) -> tuple[str, ...]:
    """For torchvision, those beside the boxes themselves."""
    if is_for_torchvision:
        usual = [name for name, field in stored.items() if field.is_decoded] + ["to_source", "index"]
        usual += [name for name in columns if name == "image_id"]
        extra = (name for name in chosen or () if name not in stored)
        chosen = tuple(dict.fromkeys([*usual, *extra]))
    if chosen is None:
        return tuple(name for name, field in stored.items() if field.kind != Kind.MATRIX)
    known = (*stored, *columns, "index")
    for name in chosen:
        if name not in known:
            raise UsageError(f"There is no field {name!r}; this split has {', '.join(known)}.{suggest(name, known)}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(f"fields must name at least one field, and each only once, not {chosen}.")
    return chosen
