"""This stage takes the place of the decoder. It sends batches to the workers, and draws the steps that remain."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack import kernels
from shrinkpack.augment import Compose
from shrinkpack.augment.grouping import in_parts
from shrinkpack.augment.layouts import image_count
from shrinkpack.augment.ops.normalize import Normalize, ToTensor
from shrinkpack.augment.slow.step import SlowStep
from shrinkpack.augment.transform import Augmentation, Transform
from shrinkpack.boxes import Boxes
from shrinkpack.encoded import EncodedRows
from shrinkpack.errors import ShrinkpackError, ShrinkpackWarning
from shrinkpack.fields import Field, Size
from shrinkpack.loading.common.devices import CPU
from shrinkpack.loading.common.draws import Draw, DrawnView, Span
from shrinkpack.loading.common.memory import keep_freed_memory
from shrinkpack.loading.common.prefetch import Job, prefetch
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.drawing.views import Views
from shrinkpack.loading.rows.mapped import MappedSplit, encoded, parts_of
from shrinkpack.loading.rows.sizes import RowSizes
from shrinkpack.loading.rows.source import Read, Reads, Rows, Shards, Tensors
from shrinkpack.loading.rows.transfer import gather, transfer_to
from shrinkpack.loading.slow.pool import usable_workers, worker_pool
from shrinkpack.loading.slow.worker import Damage, Finished, Piece, StoredBatch, ViewToMake, Work


class SlowStage:
    """`views` are those of each bucket. With `may_keep_sizes`, the samples of a batch may end with different sizes."""

    def __init__(
        self,
        views: Mapping[Size | None, Views],
        mapped: MappedSplit,
        sizes: RowSizes,
        workers: int,
        *,
        may_keep_sizes: bool,
    ) -> None:
        self._views = next(iter(views.values()))
        self._mapped = mapped
        self._sizes = sizes
        self._workers = usable_workers(workers)
        self._ahead = self._workers + max(self._workers // 2, 2) if self._workers else 0  # batches under way
        self._device = self._views.each[0].batch.device
        steps = {bucket: [in_parts(view.compose.transforms) for view in own.each] for bucket, own in views.items()}
        self._work = Work(steps, kernels.enabled, may_keep_sizes)
        every = (step for view in self._views.each for step in view.compose.walk())
        self._slow_steps = [step for step in every if isinstance(step, SlowStep)]

    def refuse_what_cannot_follow(self, boxes: Boxes | None) -> None:
        """Try each slow step now, so that one which seldom runs does not stop an epoch later."""
        for view in self._views.each:
            batch = replace(view.batch, device=CPU, boxes=boxes)
            for step in view.compose.walk():
                if isinstance(step, SlowStep):
                    step.after(batch)
                elif isinstance(step, ToTensor | Normalize):
                    batch = replace(batch, scaled=True)

    @property
    def reason(self) -> str:
        where = f"{self._workers} worker process{'es' * (self._workers > 1)}" if self._workers else "this process"
        if not self._slow_steps:
            return f"steps that are no crops come before the samples have one size, so each runs on the CPU in {where}"
        return f"there is no batched equivalent of {self._names}, so that runs on one sample at a time in {where}"

    @property
    def _names(self) -> str:
        return ", ".join(dict.fromkeys(map(_described, self._slow_steps)))

    def warn(self) -> None:
        """Name the slow steps once, however often the Loader makes its pipeline anew."""
        if not all(step.is_reported for step in self._slow_steps):
            message = f"T{self.reason[1:]}. The other steps stay batched, and the Loader would be quicker without it."
            warnings.warn(message, ShrinkpackWarning, stacklevel=2)
        for step in self._slow_steps:
            step.is_reported = True

    @contextmanager
    def opened(self) -> Iterator[Callable[[Iterable[Read]], Reads]]:
        """Start the workers for one pass, and yield the function that takes reads through them."""
        keep_freed_memory()
        with worker_pool(self._work, self._workers, self._ahead + 1) as submit:
            yield partial(self._through, submit)

    def _through(self, submit: Callable[[StoredBatch], Job[Any]], reads: Iterable[Read]) -> Reads:
        batches = ((span, read.rows[0]) for read in reads for span in read.span.split(read.span.draw.batch_size))
        jobs = (_Running(span, submit(self._stored(span, rows))) for span, rows in batches)
        try:
            with closing(prefetch(jobs, self._ahead)) as results:
                for span, views in results:
                    if isinstance(views, Damage):
                        raise self._mapped.damaged_row(int(span.rows[views.at]), views.error)
                    yield from self._reads(span, views)
        except BrokenExecutor as error:
            raise ShrinkpackError(
                f"A worker died while it ran {self._names or 'the augmentation'}. It may have lacked memory, or the "
                "step may have crashed. Try fewer workers, or workers=0 to run the step in this process."
            ) from error

    def _stored(self, span: Span, rows: Rows) -> StoredBatch:
        samples, views = np.arange(span.start, span.stop), []
        for number, view in enumerate(span.draw.views):
            assert view.augmentation
            spec = replace(view.augmentation.batch.of_samples(samples), device=CPU)
            crops = [crop.only(samples) for crop in view.crops]
            views.append(ViewToMake(spec, crops, self._views.seed(span.draw, number, span.start)))
        is_encoded = any(field.encoding for field in rows.fields.values())
        sizes = self._sizes.of(span.rows).tolist() if is_encoded else []
        return StoredBatch(_gathered(span, rows), sizes, span.draw.bucket, views)

    def _reads(self, span: Span, finished: Finished) -> Iterator[Read]:
        """Yield a read with a draw of its own for the batch, or for each sample if they differ in size."""
        (views, layouts), transfer = finished, transfer_to(self._device)
        asked = zip(self._work.steps[span.draw.bucket], layouts, strict=True)
        steps = [own for own, layout in asked for _ in range(image_count(layout))]
        for part, pieces in zip(span.split(span.length // len(views[0])), zip(*views, strict=True), strict=True):
            with one_thread():
                drawn = tuple(map(self._drawn, pieces, steps))
            draw = Draw(part.rows, part.rows[:0], part.length, self._device, span.draw.seed, drawn)
            if any(layout is not ... for layout in layouts):
                draw = replace(draw, layouts=layouts)
            rows = []
            for piece in pieces:
                block = {name: torch.from_numpy(array) for name, array in piece.arrays.items()}
                fields = {name: Field.of(piece.spec.fields[name].kind, x) for name, x in block.items()}
                if self._device.type == "cuda":
                    block = {name: transfer.buffer(tuple(x.shape), x.dtype).copy_(x) for name, x in block.items()}
                rows.append(Tensors(fields, transfer.send(block)()))
            yield Read(Span(replace(draw, ends_batch=part.stop == span.stop), 0, part.length), tuple(rows))

    def _drawn(self, piece: Piece, steps: Sequence[Transform]) -> DrawnView:
        batch, generator = replace(piece.spec, device=self._device), torch.Generator().manual_seed(piece.seed)
        augmentation = Augmentation(Compose(steps[piece.done :]).prepare(batch.batch_size, batch, generator), batch)
        return DrawnView(augmentation, boxes=augmentation.result.boxes)


@dataclass(frozen=True)
class _Running:
    span: Span
    future: Job[Finished | Damage]

    def done(self) -> bool:
        return self.future.done()

    def result(self) -> tuple[Span, Finished | Damage]:
        return self.span, self.future.result()

    def cancel(self) -> None:
        self.future.cancel()


def _described(step: SlowStep) -> str:
    return f"{step!r} ({step.reason.split('. ')[0].rstrip('.')})" if step.reason else repr(step)


def _gathered(span: Span, rows: Rows) -> Mapping[str, NDArray[Any] | EncodedRows]:
    """Return the rows of a span. Encoded ones stay files, which are quicker to send."""
    if not isinstance(rows, Shards):
        assert rows.numbers is not None
        columns = {name: x.numpy() for name, x in rows.columns.items()}
        rows = Shards(rows.fields, [columns], np.zeros(1, np.int64), rows.numbers.numpy(), is_mapped=False)
    windows = span.draw.windows
    dense = {
        name: (field.resized(windows.size) if windows else field).empty(span.length)
        for name, field in rows.fields.items()
        if not field.encoding
    }
    gather(span, rows, dense)
    numbers = rows.numbers[span.start : span.stop]
    shards = parts_of(numbers, rows.offsets)
    places = list(zip(shards.tolist(), (numbers - rows.offsets[shards]).tolist(), strict=True))

    def files(name: str) -> EncodedRows:
        columns = [encoded(rows.shards[shard][name]) for shard, _ in places]
        return EncodedRows.of(
            columns[0].field, [each.file(row) for each, (_, row) in zip(columns, places, strict=True)]
        )

    return {name: dense[name] if name in dense else files(name) for name in rows.fields}
