"""An epoch's runs are cut into draws here, and each draw gets the random parameters of its samples."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.cropper import Cropper, NotCropsError, gives_one_size
from shrinkpack.augment.crops import ANY_SIZES
from shrinkpack.augment.grouping import ends_with_any_size, for_one_sample
from shrinkpack.augment.ops.framing import Cover
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Draw, DrawnView, Indices, Span
from shrinkpack.loading.common.prefetch import InThread, prefetch
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.drawing.views import Views
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.mapped import MappedSplit
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.sampling.sampler import Run

# A draw has at most this many samples. These limits decide which random numbers a sample gets.
_DRAW = 1 << 16  # Small samples are made so quickly that the fixed cost of shorter draws would count.
_DRAW_OF_LARGE = 1 << 14  # Encoded samples count as large.
_DRAW_WITH_BOXES = 1 << 10  # Boxes take longer to draw, and more would hold up a batch.
_SMALL = 1 << 14  # A small sample has fewer values than this.


class _PlainViews(Views):
    """Dense rows without augmentation have nothing to draw."""

    def __init__(self, batch: BatchSpec) -> None:
        self.each = []
        self.window = None
        self.most_values = sum(field.numel for field in batch.fields.values())

    def draw(self, draw: Draw, boxes: Boxes | None = None) -> Draw:
        return replace(draw, views=(DrawnView(),))


class Drawer:
    """This draws for the `rows` of a split, which `batch` describes as they are stored.

    With `takes_any_sizes`, the batches can be lists of images.
    """

    def __init__(
        self,
        mapped: MappedSplit,
        rows: Indices | None,
        batch: BatchSpec,
        boxes: Boxes | None,
        options: LoaderOptions,
        *,
        takes_any_sizes: bool,
    ) -> None:
        self._mapped, self._rows, self._batch, self._boxes, self._options = mapped, rows, batch, boxes, options
        self.is_slow = any(compose.is_slow for compose in options.composes)
        self._first_row = np.zeros(1, np.int64) if rows is None else rows[:1]
        self.is_encoded = any(field.encoding for field in batch.fields.values())
        self.may_keep_sizes = self._may_keep_sizes(takes_any_sizes)
        self.keeps_sizes = not self.is_slow and self.may_keep_sizes and self._sizes_stay_different()
        self.views_by_size: dict[Size | None, Views] = {}
        # These views are made and tried at once, so that whatever is wrong with them is said at once.
        first_sizes = [self._size_of(self._first_row)] if self.keeps_sizes else options.buckets or [None]
        try:
            self.views, *_ = map(self._views_for, first_sizes)
        except NotCropsError:  # Each sample must then take some steps alone, which processes do without the GIL.
            self.is_slow, self.keeps_sizes = True, False
            self.views_by_size.clear()
            self.views, *_ = map(self._views_for, options.buckets or [None])
        if boxes is not None:
            self._drawn(self.views, Draw(self._first_row, self._first_row[:0], 1, batch.device), 0)

    @cached_property
    def sizes(self) -> RowSizes:
        return RowSizes(self._mapped, self._rows)

    @property
    def first_boxes(self) -> Boxes | None:
        return None if self._boxes is None else self._boxes.of_samples(self._first_row)

    @property
    def can_draw_ahead(self) -> bool:
        """Say whether draws are worth a thread, which only those with boxes are.

        The user's own code stays on the user's thread, and a stream may have to fetch before it can draw.
        """
        composes = self._options.composes
        if self._boxes is None or not composes:
            return False
        return all(compose.is_built_in for compose in composes) and not self._mapped.is_streamed()

    def spans(
        self, runs: Iterable[Run], first: int, key: tuple[object, ...], ahead: int
    ) -> Generator[Span, None, None]:
        """Yield the draws from batch `first` on, seeded by `key`. Threads make `ahead` of them in advance."""
        jobs = self._jobs(runs, first, key)
        opening = list(islice(jobs, 2 if ahead else 0))
        if len(opening) == 2:
            yield from prefetch(map(InThread, chain(opening, jobs)), ahead)
        else:
            yield from (job() for job in chain(opening, jobs))

    def _jobs(self, runs: Iterable[Run], first: int, key: tuple[object, ...]) -> Iterator[Callable[[], Span]]:
        """Each draw has a seed of its own, so resuming at batch `first` draws nothing for the samples before it."""
        is_small = not self.is_encoded and (self.views.most_values or _SMALL) < _SMALL
        most = _DRAW if is_small else min(_DRAW, _DRAW_OF_LARGE)
        if self._boxes is not None:
            most = _DRAW_WITH_BOXES
        position = 0
        for run in runs:
            length = 1 if self.keeps_sizes else run.batch_size * max(1, most // run.batch_size)
            done = first * run.batch_size
            starts = range(done - done % length, run.length, length) if done < run.length else ()
            for start in starts:
                stop = min(start + length, run.length)
                rows, seed = run.onward[start:stop].astype(np.int64), derive_seed(*key, position + start)
                draw = Draw(rows, run.onward[stop:], run.batch_size, self._batch.device, seed, bucket=run.size)
                size = run.size
                if self.keeps_sizes:
                    draw = replace(draw, batch_size=1, ends_batch=stop % run.batch_size == 0 or stop == run.length)
                    size = self._size_of(rows)
                yield partial(self._drawn, self._views_for(size), draw, max(0, done - start))
            first = max(0, first - len(range(0, run.length, run.batch_size)))
            position += run.length

    def _drawn(self, views: Views, draw: Draw, start: int) -> Span:
        boxes = None if self._boxes is None else self._boxes.of_samples(draw.rows)
        return Span(views.draw(draw, boxes), start, len(draw.rows))

    def _size_of(self, row: Indices) -> Size:
        ((height, width),) = self.sizes.of(row).tolist()
        return height, width

    def _may_keep_sizes(self, takes_any_sizes: bool) -> bool:
        """Say whether a batch can hold samples of any sizes, as a single sample or a list of images can."""
        options, image = self._options, self._batch.fields.get("image")
        if options.buckets or not (image and image.has_size):
            return False
        mixes = any(step.mixes for compose in options.composes for step in compose.walk())
        is_single = options.batch_size == 1 and options.batch_sampler is None
        return is_single or (takes_any_sizes and not mixes)

    def _sizes_stay_different(self) -> bool:
        composes = self._options.composes
        if self.is_encoded and self.sizes.stay_different(composes or [Compose([])]):
            return True
        return any(ends_with_any_size(each.transforms, self._size_of(self._first_row)) for each in composes)

    def _views_for(self, size: Size | None) -> Views:
        """Return the views for a bucket of this size, or for a single sample of it."""
        if size not in self.views_by_size:
            self.views_by_size[size] = self._open_views(size)
        return self.views_by_size[size]

    def _open_views(self, size: Size | None) -> Views:
        options = self._options
        if not (options.composes or options.buckets or self.is_encoded) and self._boxes is None:
            return _PlainViews(self._batch)
        batch = replace(self._batch, batch_size=1) if self.keeps_sizes else self._batch
        composes = options.composes or (Compose([]),)
        is_shared = isinstance(options.views, tuple) and options.shared is not None
        if options.buckets and size:
            cover = Cover(size, at_random=bool(options.shuffle))
            composes = tuple(Compose([cover, compose]) for compose in composes)
        if self.keeps_sizes:
            composes = tuple(Compose(for_one_sample(compose.transforms, size)) for compose in composes)
        if not self.is_encoded:
            return Views(composes, batch, draw_alike=is_shared, is_slow=self.is_slow)
        if self.is_slow:
            croppers = self._croppers_before_slow_steps(composes)
            batch = self._as_first_row(batch)
        else:
            croppers = self.sizes.croppers(composes, batch.fields, size if self.keeps_sizes else None)
        return Views(composes, batch, croppers, self.sizes, draw_alike=is_shared, is_slow=self.is_slow)

    def _croppers_before_slow_steps(self, composes: Sequence[Compose]) -> list[Cropper]:
        """Return none unless every view starts with crops to one size. The workers then take the samples whole."""
        if not all(gives_one_size(compose, ANY_SIZES) for compose in composes):
            return []
        with suppress(NotCropsError):
            return self.sizes.croppers(composes, self._batch.fields, None)
        return []

    def _as_first_row(self, batch: BatchSpec) -> BatchSpec:
        size = self._size_of(self._first_row)
        return replace(batch, fields={name: f.resized(size) if f.encoding else f for name, f in batch.fields.items()})
