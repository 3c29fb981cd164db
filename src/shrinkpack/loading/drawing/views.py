"""The augmentation of a Loader's views: what can be done while reading, and the parameters of each draw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import torch

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.cropper import Cropper, Crops
from shrinkpack.augment.crops import CropRange
from shrinkpack.augment.transform import Augmentation
from shrinkpack.boxes import Boxes, scaling
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size
from shrinkpack.loading.common.draws import Draw, DrawnView, Windows
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.rows.sizes import RowSizes

# Pixels: a smaller image is quicker to read whole and crop afterwards. Changing this changes everybody's batches.
_WINDOW_FROM = 1 << 14


class View:
    """`compose` is what is left to the back end, and `batch` describes the samples as that gets them."""

    def __init__(self, compose: Compose, batch: BatchSpec, cropper: Cropper | None = None) -> None:
        self.compose = compose
        self.batch = batch
        self.cropper = cropper
        self.most_values = self._most_values()

    def batch_for(self, draw: Draw, boxes: Boxes | None) -> BatchSpec:
        is_same = draw.batch_size == self.batch.batch_size and boxes is None
        return self.batch if is_same else replace(self.batch, batch_size=draw.batch_size, boxes=boxes)

    def drawn(self, count: int, batch: BatchSpec, generator: torch.Generator, crops: Crops | None = None) -> DrawnView:
        augmentation = Augmentation(self.compose.prepare(count, batch, generator), batch)
        return DrawnView(augmentation, crops, self.cropper, augmentation.result.boxes)

    def _most_values(self) -> int | None:
        """Of a sample, at its largest step. None if a callable may make anything of it."""
        fields = self.batch.fields.values()
        values = sum(f.planes * self.compose.most_pixels(f.size, f.planes) if f.has_size else f.numel for f in fields)
        return values if all(self.compose.output_size(f.size) for f in fields if f.has_size) else None


class Views:
    """A Loader without `views=` has one view. How each subclass derives its seeds decides every batch."""

    window: CropRange | None = None

    def __init__(self, each: Sequence[View]) -> None:
        self.each = each

    @property
    def most_values(self) -> int | None:
        values = [view.most_values for view in self.each]
        return None if None in values else sum(filter(None, values))

    def draw(self, draw: Draw, seed: int, boxes: Boxes | None = None) -> Draw:
        """With the parameters of all its samples, whose `boxes` follow them."""
        raise NotImplementedError


class OneView(Views):
    """Of dense rows. A leading crop of a large image is made while reading."""

    def __init__(self, compose: Compose, batch: BatchSpec) -> None:
        size = _shared_size(batch.fields)
        if size and prod(size) >= _WINDOW_FROM and (found := compose.split_window(size)):
            self.window, compose = found
            batch = replace(batch, fields={name: f.resized(self.window.size) for name, f in batch.fields.items()})
        super().__init__([View(compose, batch)])

    def draw(self, draw: Draw, seed: int, boxes: Boxes | None = None) -> Draw:
        count = len(draw.rows)
        generator = _seeded(seed)
        with one_thread():
            if self.window:
                corners = self.window.draw(count, generator)
                draw = replace(draw, windows=Windows(self.window.size, corners, draw.device))
                if boxes is not None:
                    boxes = boxes.moved(scaling(1, -corners.numpy())).clipped(self.window.size)
            (view,) = self.each
            return replace(draw, views=(view.drawn(count, view.batch_for(draw, boxes), generator),))


class SeparateViews(Views):
    """Each is drawn apart from the reading, which they share.

    `sizes` are those of encoded rows, and `size` is the only one that these views get. With `draw_alike`, they all
    start from one seed.
    """

    def __init__(
        self,
        composes: Sequence[Compose],
        batch: BatchSpec,
        sizes: RowSizes | None,
        size: Size | None = None,
        *,
        draw_alike: bool = False,
    ) -> None:
        self._sizes = sizes
        self._draw_alike = draw_alike
        if sizes is None:
            super().__init__([View(compose, batch) for compose in composes])
            return
        croppers = sizes.croppers(composes, batch.fields, size)
        if draw_alike and len({cropper.only_crops for cropper in croppers}) > 1:
            raise UsageError("These views cannot share one augment. Let augment bring the samples to one size.")
        super().__init__([View(cropper.rest, replace(batch, fields=cropper.fields), cropper) for cropper in croppers])

    def draw(self, draw: Draw, seed: int, boxes: Boxes | None = None) -> Draw:
        with one_thread():
            views = tuple(self._drawn(number, draw, seed, boxes) for number in range(len(self.each)))
        return replace(draw, views=views)

    def _drawn(self, number: int, draw: Draw, seed: int, boxes: Boxes | None) -> DrawnView:
        view, key = self.each[number], (seed, 0 if self._draw_alike else number)
        batch, crops = view.batch_for(draw, boxes), None
        if view.cropper and self._sizes:
            crops, batch = view.cropper.draw(self._sizes.of(draw.rows), _seeded(derive_seed(*key, "crops")), batch)
        return view.drawn(len(draw.rows), batch, _seeded(derive_seed(*key)), crops)


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def _shared_size(fields: Mapping[str, Field]) -> tuple[int, int] | None:
    sizes = {field.size if field.has_size else None for field in fields.values() if not field.is_label}
    return sizes.pop() if len(sizes) == 1 else None
