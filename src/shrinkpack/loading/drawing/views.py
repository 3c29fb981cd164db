"""Each view of a Loader has its own augmentation, whose parameters are drawn here. Without `views=` there is one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import torch

from shrinkpack.augment import Compose
from shrinkpack.augment.batch_spec import BatchSpec
from shrinkpack.augment.cropper import Cropper
from shrinkpack.augment.crops import CropRange, ResizedCrop
from shrinkpack.augment.transform import Augmentation, Operations
from shrinkpack.boxes import Boxes, scaling
from shrinkpack.fields import Field
from shrinkpack.loading.common.draws import Draw, DrawnView, Windows
from shrinkpack.loading.common.seeds import derive_seed
from shrinkpack.loading.common.torch_threads import one_thread
from shrinkpack.loading.rows.sizes import RowSizes

_WINDOW_FROM = 1 << 14  # An image with fewer pixels is quicker to read whole and to crop afterwards.


class View(NamedTuple):
    """`compose` is what is left to do once the rows are read and decoded, and `batch` describes them then."""

    compose: Compose
    batch: BatchSpec
    cropper: Cropper | None = None

    def most_values(self) -> int | None:
        """Return the values of a sample at its largest step, or None if the user's code may make anything of it."""
        compose, fields = self.compose, self.batch.fields.values()
        values = sum(f.planes * compose.most_pixels(f.size, f.planes) if f.has_size else f.numel for f in fields)
        return values if all(compose.output_size(f.size) for f in fields if f.has_size) else None


class Views:
    """Draw for each view apart, though all share one reading. A single view's first crop is made while reading.

    Args:
        composes: The augmentation of each view.
        batch: The samples as they are stored.
        croppers: For encoded rows, what brings them to one size in each view.
        sizes: The sizes of those rows.
        draw_alike: Start all views from one seed, since they begin with the same steps.
        is_slow: Leave the steps to the workers for slow steps, which draw as they go.
    """

    def __init__(
        self,
        composes: Sequence[Compose],
        batch: BatchSpec,
        croppers: Sequence[Cropper] = (),
        sizes: RowSizes | None = None,
        *,
        draw_alike: bool = False,
        is_slow: bool = False,
    ) -> None:
        self._sizes = sizes
        self._draw_alike = draw_alike
        self._is_slow = is_slow
        self.window: CropRange | None = None
        self.each = [View(compose, batch) for compose in composes]
        if croppers:
            self.each = [View(cropper.rest, replace(batch, fields=cropper.fields), cropper) for cropper in croppers]
        elif sizes is None and len(composes) == 1 and (found := _first_window(composes[0], batch.fields)):
            self.window, rest = found
            cropped = {name: field.resized(self.window.size) for name, field in batch.fields.items()}
            self.each = [View(rest, replace(batch, fields=cropped))]
        values = [None] if self._is_slow else [view.most_values() for view in self.each]
        self.most_values = None if None in values else sum(filter(None, values))

    def seed(self, draw: Draw, view: int, purpose: object) -> int:
        return derive_seed(draw.seed, 0 if self._draw_alike else view, purpose)

    def draw(self, draw: Draw, boxes: Boxes | None = None) -> Draw:
        """Return the draw with the parameters of all its samples, and with their `boxes` as those leave them."""
        with one_thread():
            if self.window:
                corners = self.window.draw(len(draw.rows), _seeded(self.seed(draw, 0, "crops")))
                draw = replace(draw, windows=Windows(self.window.size, corners, draw.device))
                if boxes is not None:
                    boxes = boxes.moved(scaling(1, -corners.numpy())).clipped(self.window.size)
            return replace(draw, views=tuple(self._drawn(number, draw, boxes) for number in range(len(self.each))))

    def _drawn(self, number: int, draw: Draw, boxes: Boxes | None) -> DrawnView:
        """With a slow step only the first crops can be drawn ahead, since the rest depends on its result."""
        compose, batch, cropper = self.each[number]
        crops: list[ResizedCrop] = []
        if draw.batch_size != batch.batch_size or boxes is not None:
            batch = replace(batch, batch_size=draw.batch_size, boxes=boxes)
        if cropper and self._sizes:
            crops, batch = cropper.draw(self._sizes.of(draw.rows), _seeded(self.seed(draw, number, "crops")), batch)
        generator = _seeded(self.seed(draw, number, "steps"))
        operations = Operations() if self._is_slow else compose.prepare(len(draw.rows), batch, generator)
        augmentation = Augmentation(operations, batch)
        return DrawnView(augmentation, crops, cropper, augmentation.result.boxes)


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def _first_window(compose: Compose, fields: Mapping[str, Field]) -> tuple[CropRange, Compose] | None:
    """Return the crop that can be made while reading, if all fields have one large size, and the other steps."""
    sizes = {field.size if field.has_size else None for field in fields.values() if not field.is_label}
    size = sizes.pop() if len(sizes) == 1 else None
    return compose.split_window(size) if size and prod(size) >= _WINDOW_FROM else None
