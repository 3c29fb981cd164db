"""The transforms that go by the boxes themselves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Generator

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.crops import CropChain, Table
from shrinkpack.augment.draws import up_to
from shrinkpack.augment.ops.framing import Varying, uniform_column
from shrinkpack.augment.transform import Transform
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Size

_MOST_ROUNDS = 50  # after which a sample stays whole, where torchvision would try for ever


class SanitizeBoundingBoxes(Transform):
    """Drops the boxes that have a side below `min_size` or an area below `min_area`, with all that belongs to them."""

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0) -> None:
        check = Check(self)
        self.min_size = float(check.number("min_size", min_size, 0))
        self.min_area = float(check.number("min_area", min_area, 0))

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return boxes.only((boxes.sides.min(1) >= self.min_size) & (boxes.sides.prod(1) >= self.min_area))

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        if chain.batch.boxes is not None:
            chain.batch = replace(chain.batch, boxes=self.follow(chain.batch.boxes, {}, chain.batch))


class RandomIoUCrop(Varying):
    """SSD's crop. It overlaps some box by one of `sampler_options`, and keeps the boxes whose middles it holds."""

    crops = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        check = Check(self)
        self.min_scale, self.max_scale = check.interval("the scales", (min_scale, max_scale), 0, 1)
        self.min_aspect_ratio, self.max_aspect_ratio = check.positive_interval(
            "the aspect ratios", (min_aspect_ratio, max_aspect_ratio)
        )
        options = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0) if sampler_options is None else sampler_options
        self.sampler_options = check.numbers("sampler_options", options, low=0)
        self.trials = check.whole("trials", trials, 1, 1000)

    def largest(self, size: Size) -> Size:
        return size

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        if (boxes := chain.batch.boxes) is None:
            raise self.refusal("it needs boxes, and these samples have none. Use RandomResizedCrop instead.")
        windows = np.concatenate([0 * chain.sizes, chain.sizes], 1)
        pending = np.flatnonzero(np.diff(boxes.offsets))
        for _ in range(_MOST_ROUNDS):
            overlaps = np.take(self.sampler_options, up_to(len(pending), len(self.sampler_options) - 1, generator))
            pending, overlaps = pending[overlaps < 1], overlaps[overlaps < 1]
            if not len(pending):
                break
            tried, fits = self._trials(boxes.of_samples(pending), chain.sizes[pending], overlaps, generator)
            is_done = fits.any(1)
            windows[pending[is_done]] = tried[is_done, fits[is_done].argmax(1)]
            pending = pending[~is_done]
        chain.batch = replace(chain.batch, boxes=boxes.only(_holds_middle(windows[boxes.owners, None], boxes)[:, 0]))
        chain.crop(windows[:, :2], windows[:, 2:])

    def _trials(
        self, boxes: Boxes, sizes: Table, overlaps: NDArray[np.float64], generator: Generator
    ) -> tuple[Table, NDArray[np.bool_]]:
        """For each sample, `trials` windows and whether each will do. Every sample has a box."""
        shape = len(sizes), self.trials, 2
        scales = uniform_column(2 * len(sizes) * self.trials, (self.min_scale, self.max_scale), generator)
        sides = np.maximum(sizes[:, None] * scales.reshape(shape), 1).astype(np.int64)
        corners = (sizes[:, None] - sides) * uniform_column(sides.size, (0, 1), generator).reshape(shape)
        windows = np.concatenate([corners.astype(np.int64), sides], 2)
        own = windows[boxes.owners]
        low, high = boxes.corners[:, None, 1::-1], boxes.corners[:, None, :1:-1]  # down first, as windows are
        shared = (np.minimum(high, own[..., :2] + own[..., 2:]) - np.maximum(low, own[..., :2])).clip(0).prod(2)
        ious = shared / (boxes.sides.prod(1)[:, None] + own[..., 2:].prod(2) - shared)
        best = np.maximum.reduceat(np.where(_holds_middle(own, boxes), ious, -1), boxes.offsets[:-1])
        ratios = sides[..., 1] / sides[..., 0]
        is_shapely = (self.min_aspect_ratio <= ratios) & (ratios <= self.max_aspect_ratio)
        return windows, (best >= overlaps[:, None]) & is_shapely


def _holds_middle(windows: Table, boxes: Boxes) -> NDArray[np.bool_]:
    """Some windows for each box."""
    middles = (boxes.corners[:, None, 1::-1] + boxes.corners[:, None, :1:-1]) / 2 - windows[..., :2]
    return np.asarray(((middles > 0) & (middles < windows[..., 2:])).all(2))
