"""The batches of one generation: order the rows, draw their parameters, read them, decode them, augment and cast.

    Order -> Views.draw -> RowSource -> Decoder -> Backend -> batches

Dense or encoded, with one view or several, this is the only way.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Field
from shrinkpack.loading.adapters import mps
from shrinkpack.loading.backends.backend import Made, Target
from shrinkpack.loading.backends.choosing import BackendChoice, choose_backend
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
from shrinkpack.loading.sampling import weights
from shrinkpack.loading.sampling.order import Indices, Order, chosen_rows, derive_seed
from shrinkpack.loading.views import OneView, SeparateViews, Views

_DRAW = 1 << 14  # samples. This decides which random numbers a sample gets, so changing it changes everybody's batches

Part = Tensor | tuple[Tensor, ...] | list[str]  # of a batch: a field, its views, or a column of text
Batch = tuple[Part, ...] | dict[str, Part]


class Pipeline:
    """A pass holds on to its pipeline and its source, so nothing that happens to the Loader meanwhile disturbs it."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        self.mapped = mapped
        self.options = options
        stored, manifest = mapped.split.fields, mapped.generation.manifest
        self._is_sent = options.device.type == "mps" and mps.needs_the_cpu(stored, options.composes, options.dtype)
        self._device = CPU if self._is_sent else options.device  # where the batches are made
        self.names = _chosen_fields(options.fields, stored, manifest.columns)
        self._columns = BatchColumns(mapped, [name for name in self.names if name in manifest.columns])
        self.order = _order(mapped, options)
        # An augmentation sees every field, so that leaving one out of the batch does not change the others.
        self._fields = {name: field for name, field in stored.items() if options.composes or name in self.names}
        self._target = Target(self.names, self._casts(), self._device)
        is_encoded = any(field.encoding for field in self._fields.values())
        self._sizes = RowSizes(mapped, self.order.indices) if is_encoded else None
        self._views = self._open_views()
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
        if self._sizes is None:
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

    def batches(self, order: Order, seed: int, epoch: int, first: int, count: int) -> Generator[Batch, None, None]:
        """Batches `first` to `count` of an epoch."""
        source = self.source(epoch)
        size = self.options.batch_size
        key = seed, self.mapped.identity, describe(order.indices), epoch
        rows = order.rows(derive_seed(*key))[: count * size]
        spans = self._spans(rows, first * size, (*key, order.rank))
        block_size = self._block_size()
        with closing(spans), closing(source.parts(spans, block_size)) as parts:
            for reads in parts:
                yield from self._batches_of(reads, block_size)

    def _spans(self, rows: Indices, first: int, key: tuple[object, ...]) -> Generator[Span, None, None]:
        """Each draw has a seed of its own, so resuming draws nothing for the samples before it."""
        length = self.options.batch_size * max(1, _DRAW // self.options.batch_size)

        def drawn(start: int) -> Span:
            draw = Draw(
                rows[start : start + length].astype(np.int64),
                rows[start + length :],
                self.options.batch_size,
                self._device,
            )
            return Span(self._views.draw(draw, derive_seed(*key, start)), max(0, first - start), len(draw.rows))

        starts = range(first - first % length, len(rows), length)
        if ahead := min(self._draws_ahead(), len(starts[1:])):
            return prefetch((InThread(partial(drawn, start)) for start in starts), ahead)
        return (drawn(start) for start in starts)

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
                if self.options.as_dict:
                    yield from (dict(zip(self.names, parts, strict=True)) for parts in batches)
                else:
                    yield from batches

    def _parts(self, name: str, made: Made) -> Iterable[Part]:
        """One field of a block, for each of its batches."""
        if name in self._fields:
            if self.options.views and not self._fields[name].is_label:
                return zip(*(self._split(view[name]) for view in made.views), strict=True)
            return self._split(made.views[0][name])
        values = made.span.rows_on_device.clone() if name == "index" else self._columns.of(name, made.span)
        if isinstance(values, Tensor):
            return self._split(values)
        size = self.options.batch_size
        return (values[at : at + size] for at in range(0, len(values), size))

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        if self._is_sent:
            x = mps.send(x, self.options.device)
        # Unlike split's, these batches are not views to autograd: editing one does not invalidate the others.
        size = self.options.batch_size
        return x.unsafe_split(size) if x.shape[0] > size else (x,)

    def _block_size(self) -> int:
        """Samples in a block: whole batches."""
        size, values = self.options.batch_size, self._views.most_values
        if values is None:
            return size
        return size * max(1, round(self.backend.backend.block_values / (values + 1) / size))

    def _casts(self) -> dict[str, Cast]:
        options, casts = self.options, {}
        for name, field in self._fields.items():
            if name in self.names and field.has_values:
                stats = stats_for(options.normalize, name, field, self.mapped.generation.manifest.stats)
                casts[name] = cast = Cast(name, field, options.dtype, stats, options.channels_last, self._device)
                if not cast.dtype.is_floating_point and any(compose.normalizes for compose in options.composes):
                    raise UsageError(f"Normalize needs a floating-point dtype, but '{name}' would be {cast.dtype}.")
        return casts

    def _open_views(self) -> Views:
        manifest, image = self.mapped.generation.manifest, self._target.casts.get("image")
        scene = BatchSpec(
            self._fields,
            self.options.batch_size,
            self._device,
            len(manifest.classes),
            manifest.ignore_index,
            stats=(image and image.stats) or BatchSpec.stats,
        )
        composes = self.options.composes or (Compose([]),)
        if self.options.views or self._sizes:
            return SeparateViews(composes, scene, self._sizes)
        return OneView(composes[0], scene)

    def _new_placer(self) -> Placer:
        kept = None if self.order.indices is None else np.unique(self.order.indices)
        refusal = None
        if self._sizes and self._device.type != "cpu" and self.options.decode == "cpu":
            refusal = "decode='cpu' needs the rows on the host"
        elif self._device.type == "mps" and not self._sizes:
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


def _order(mapped: MappedSplit, options: LoaderOptions) -> Order:
    indices = None if options.indices is None else chosen_rows(options.indices, len(mapped))
    return Order(
        mapped.offsets,
        options.shuffle,
        indices,
        _weights(mapped, options, slice(None) if indices is None else indices),
        options.num_samples,
        pad_ranks=options.pad_ranks,
        is_appended=bool(mapped.generation.manifest.recipe.get("append")),
    )


def _weights(mapped: MappedSplit, options: LoaderOptions, rows: Indices | slice) -> weights.RowWeights | None:
    if options.weights is None:
        return None
    if not isinstance(options.weights, str):
        return weights.RowWeights(weights.checked(options.weights, len(mapped), rows), options.num_samples)
    label = mapped.split.fields.get("label")
    if label is None or not label.is_class_index:
        raise UsageError("weights='balanced' needs one class per sample. Pass one weight per row instead.")
    return weights.RowWeights(weights.balanced(mapped.column("label")[rows]), options.num_samples)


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
