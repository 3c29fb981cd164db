"""Batches that are made in two stages: the rows are read once, and then each view of them is augmented and finished.

That is the way for encoded rows, whose reading is decoding, and for `views=`.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import torch

from shrinkpack import kernels
from shrinkpack.augment import Compose
from shrinkpack.errors import UsageError
from shrinkpack.loading.augmenting import Augmentation, one_thread
from shrinkpack.loading.batches import BatchMaker, LoaderOptions
from shrinkpack.loading.casting import Cast
from shrinkpack.loading.decoding import Decoding, DecodingReader, view_key
from shrinkpack.loading.kernel import Pool, Work, kernel_suits
from shrinkpack.loading.kernel_augment import AugmentingReader
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.order import derive_seed
from shrinkpack.loading.placement import Placement, PlacementChoice, keep_freed_memory
from shrinkpack.loading.spans import Block, BlockReader, Blocks, Draw, Span


class Views:
    """To a BatchMaker, this is its augmentation."""

    window = None

    def __init__(self, each: Sequence[Augmentation], decoding: Decoding | None) -> None:
        self.each, self.decoding = each, decoding
        values = [view.most_values for view in each]
        self.most_values = None if None in values else sum(filter(None, values))

    def add_to(self, draw: Draw, seed: int, batch_size: int) -> Draw:
        views = []
        for number, view in enumerate(self.each):
            own = view.add_to(draw, derive_seed(seed, number), batch_size)
            if self.decoding:
                generator = torch.Generator().manual_seed(derive_seed(seed, number, "cuts"))
                with one_thread():
                    own = own._replace(
                        cuts=self.decoding.cutters[number].draw(self.decoding.sizes(draw.rows), generator)
                    )
            views.append(own)
        return draw._replace(views=tuple(views))


class StagedBatchMaker(BatchMaker):
    def __init__(self, mapped: MappedSplit, options: LoaderOptions) -> None:
        super().__init__(mapped, options)
        views: Any = self._augmentation or self._open_augmentation()
        self._views = self._augmentation = views
        self._kept = None if views.decoding else self._kept

    def _open_augmentation(self) -> Any:
        mapped, composes = self.mapped, self._options.composes or (Compose([]),)
        if self._options.views and any(step.mixes for compose in composes for step in compose.walk()):
            raise UsageError("MixUp and CutMix would give each view other labels. Leave them out, or leave out views.")
        if not any(field.encoding for field in self._read.values()):
            return Views([Augmentation(compose, mapped, self._casts, self._read) for compose in composes], None)
        decoding = Decoding(mapped, self._read, composes, self.order.indices)
        return Views([Augmentation(c.rest, mapped, self._casts, c.fields) for c in decoding.cutters], decoding)

    def _choose_placement(self) -> PlacementChoice:
        if self._views.decoding:
            return PlacementChoice("disk", "the rows are encoded, and are decoded straight from the mapped shards")
        return super()._choose_placement()

    def _open_rows(self, mapped: MappedSplit, placement: Placement, copy: int, is_raw: bool = False) -> BlockReader:
        options = self._options
        if not self._views.decoding:
            rows = super()._open_rows(mapped, placement, copy, is_raw=True)
        elif placement == "device" and options.device.type != "cpu":
            raise UsageError(
                "Encoded rows are decoded on the CPU, so they cannot be kept on the device. Use placement='auto'."
            )
        else:
            rows = DecodingReader(self._views.decoding, mapped, copy, placement != "disk", options)
        return _ViewsReader(rows, self._views.each, self.names, self._casts, options.device)

    def _cut(self, name: str, block: Block, reader: BlockReader) -> Iterable[Any]:
        if name not in self._read:
            return super()._cut(name, block, reader)
        cut = super()._cut
        views = [cut(view_key(name, number), block, reader) for number in range(len(self._views.each))]
        return zip(*views, strict=True) if self._options.views and not self._read[name].is_label else views[0]


class _ViewsReader(BlockReader):
    """Its blocks hold each field once for each view. So do those of `rows`, or else they hold what all views share."""

    finishes = True

    def __init__(
        self,
        rows: BlockReader,
        views: Sequence[Augmentation],
        names: Sequence[str],
        casts: Mapping[str, Cast],
        device: torch.device,
    ) -> None:
        self._rows, self._views, self._names, self._casts = rows, views, names, casts
        self._kernels = []
        if kernels.enabled and device.type == "cpu" and all(kernel_suits(view.fields, casts) for view in views):
            self._kernels = [AugmentingReader((), view.fields, names, casts, None, False, False) for view in views]
        else:
            keep_freed_memory()

    def blocks(self, spans: Iterable[Span], size: int) -> Blocks:
        pool = Pool(torch.get_num_threads() - 1) if self._kernels else None
        works: list[Work] = []
        try:
            with closing(self._rows.blocks(spans, size)) as blocks:
                for span, block in blocks:
                    if pool and not (works and works[0].draw is span.draw.views[0]):
                        works = [
                            kernel.work_for(draw) for kernel, draw in zip(self._kernels, span.draw.views, strict=True)
                        ]
                    finished: Block = {}
                    for number, view in enumerate(self._views):
                        rows = {name: block.get(view_key(name, number), block.get(name)) for name in view.fields}
                        own = span._replace(draw=span.draw.views[number])
                        made = _by_kernel(works[number], own, rows, pool) if pool else self._by_torch(view, own, rows)
                        finished |= {view_key(name, number): made[name] for name in made if name in self._names}
                    yield span, finished
        finally:
            for buffers in (buffers for kernel in self._kernels for buffers in list(kernel.buffers.values())):
                buffers.trim()

    def _by_torch(self, view: Augmentation, span: Span, rows: Mapping[str, Any]) -> Block:
        assert span.draw.plan
        block = span.draw.plan.apply(
            {name: x.clone() if len(self._views) > 1 else x for name, x in rows.items()}, span.start
        )
        return {
            name: (self._casts.get(name) or view.fields[name].collate)(x)
            for name, x in block.items()
            if name in self._names
        }


def _by_kernel(work: Work, span: Span, rows: Mapping[str, Any], pool: Pool) -> Block:
    return work.start(span, pool, {name: x.contiguous().numpy() for name, x in rows.items()})()[1]
