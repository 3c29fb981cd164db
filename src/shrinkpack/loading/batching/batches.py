"""The last stage splits a finished block into batches, and gives each its boxes, its columns and its index."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from shrinkpack.augment.layouts import filled, image_count
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError, suggest
from shrinkpack.fields import Kind
from shrinkpack.loading.backends.backend import Made
from shrinkpack.loading.batching.targets import Targets, choose_targets, to_device
from shrinkpack.loading.common import mps
from shrinkpack.loading.common.draws import Span
from shrinkpack.loading.options import LoaderOptions
from shrinkpack.loading.rows.annotations import column_names, read_columns
from shrinkpack.loading.rows.mapped import MappedSplit

Part = Tensor | tuple[Tensor, ...] | list[Any]  # A part of a batch is a field, its views, or a column of text.
Batch = tuple[Any, ...] | dict[str, Any]
View = TypeVar("View")


class Batcher:
    """Make batches whose parts are `names`. With `is_sent`, the blocks are made on the CPU for another device."""

    def __init__(self, mapped: MappedSplit, options: LoaderOptions, *, is_sent: bool) -> None:
        self._options = options
        self._is_sent = is_sent
        self._stored = mapped.split.fields
        self.targets = choose_targets(mapped, options) if options.targets else None
        self.names = _checked_names(self.targets.names if self.targets else options.fields, mapped)
        columns = [name for name in self.names if name not in (*self._stored, "index")]
        self._columns = read_columns(mapped, columns) if columns else {}

    def batches(self, blocks: Generator[Made, None, None]) -> Iterator[Batch]:
        with closing(blocks):
            if self.targets:
                yield from self._arranged(blocks, self.targets)
            elif self._options.as_dict:
                yield from (
                    dict(zip(self.names, parts, strict=True)) for made in blocks for parts in self._split_up(made)
                )
            else:
                for made in blocks:
                    yield from self._split_up(made)

    def _split_up(self, made: Made) -> Iterator[tuple[Part, ...]]:
        return zip(*[self._parts(name, made) for name in self.names], strict=True)

    def _arranged(self, blocks: Iterable[Made], targets: Targets) -> Iterator[Batch]:
        """Yield the batches of `targets`. One whose samples differ in size is put together from several blocks."""
        spans: list[Span] = []
        pieces: list[tuple[Part, ...]] = []
        for made in blocks:
            if made.span.draw.layouts:
                raise UsageError("A step returns several images, and a batch for targets= has room for only one.")
            for span, piece in zip(made.span.split(made.span.draw.batch_size), self._split_up(made), strict=True):
                spans.append(span)
                pieces.append(piece)
                if span.draw.ends_batch:
                    parts = piece if len(pieces) == 1 else [list(chain(*each)) for each in zip(*pieces, strict=True)]
                    rows = np.concatenate([each.rows for each in spans])
                    yield targets.arrange(dict(zip(self.names, parts, strict=True)), _boxes_of(spans), rows)
                    spans, pieces = [], []

    def _parts(self, name: str, made: Made) -> Iterable[Part]:
        """Return one field of a block, for each of its batches."""
        size = made.span.draw.batch_size
        if name in made.views[0]:
            if made.span.draw.layouts and name == "image":
                return [self._laid_out(made)]
            if self._options.views and not self._stored[name].is_label:
                return zip(*(self._split(view[name], size) for view in _asked(made.views, made.span)), strict=True)
            return self._split(made.views[0][name], size)
        if name in self._stored:
            return (self._padded(name, span) for span in made.span.split(size))
        if name == "index":
            return self._split(made.span.rows_on_device.clone(), size)
        return self._column(name, made.span)

    def _laid_out(self, made: Made) -> Part:
        """Return the images of a batch in the lists and dicts in which a step has returned them."""
        draw = made.span.draw
        images = (self._split(view["image"], draw.batch_size)[0] for view in made.views)
        parts = tuple(filled(layout, images, lambda x: x.to(self._options.device)) for layout in draw.layouts)
        return parts if self._options.views else parts[0]

    def _column(self, name: str, whole: Span) -> Iterable[Part]:
        column, size = self._columns[name], whole.draw.batch_size
        if not isinstance(column, Tensor):
            return ([copy(column[row]) for row in span.rows.tolist()] for span in whole.split(size))
        on_device = self._columns[name] = column.to(whole.draw.device)
        return self._split(on_device[whole.rows_on_device], size)

    def _split(self, x: Tensor, size: int) -> Sequence[Tensor]:
        if self._is_sent:
            x = mps.send(x, self._options.device)
        # Unlike split's, these batches are not views to autograd: editing one does not invalidate the others.
        return x.unsafe_split(size) if x.shape[0] > size else (x,)

    def _padded(self, name: str, span: Span) -> Part:
        """Return one field of the boxes of a batch, or a tuple with that of each view."""
        each_view = (view.boxes for view in _asked(span.draw.views, span) if view.boxes is not None)
        parts = tuple(to_device(boxes.padded(name, span.start, span.stop), self._options.device) for boxes in each_view)
        return parts if self._options.views else parts[0]


def _asked(views: Sequence[View], span: Span) -> Sequence[View]:
    """Where a step has made several views out of one, the first of them stands for all that is not the image."""
    layouts = span.draw.layouts
    return [views[first] for first in accumulate(map(image_count, layouts[:-1]), initial=0)] if layouts else views


def _boxes_of(spans: Sequence[Span]) -> Boxes | None:
    """Return a copy of the boxes of these samples, which have one view."""
    drawn = ((span.draw.views[0].boxes, np.arange(span.start, span.stop)) for span in spans)
    parts = [boxes.of_samples(samples) for boxes, samples in drawn if boxes is not None]
    return Boxes.end_to_end(parts) if parts else None


def _checked_names(chosen: tuple[str, ...] | None, mapped: MappedSplit) -> tuple[str, ...]:
    stored = mapped.split.fields
    if chosen is None:
        return tuple(name for name, field in stored.items() if field.kind != Kind.MATRIX)
    known = (*stored, *column_names(mapped), "index")
    for name in chosen:
        if name not in known:
            hint = suggest(str(name), known)
            raise UsageError(f"There is no field {name!r}; this split has {', '.join(known)}.{hint}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError(f"fields must name at least one field, and each only once, not {chosen}.")
    return chosen
