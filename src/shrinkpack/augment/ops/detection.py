"""These transforms go by the boxes themselves."""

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

_MOST_ROUNDS = 50  # After these a sample stays whole, where torchvision would try for ever.
_ROUNDING = 1e-4  # A box that touches the edge may lose this share of itself to rounding alone.


class OnBoxes(Transform):
    """Change only the boxes. Such a step may stand among crops and resizes."""

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        if chain.batch.boxes is not None:
            chain.batch = replace(chain.batch, boxes=self.follow(chain.batch.boxes, {}, chain.batch))


class ClampBoundingBoxes(OnBoxes):
    """Do nothing, since every step that moves boxes clips them. This lets a pipeline of torchvision's be pasted."""


class ConvertBoundingBoxFormat(OnBoxes):
    """Have the batches give their boxes in the format "XYXY", "XYWH" or "CXCYWH", in pixels."""

    def __init__(self, format: object) -> None:
        name = str(getattr(format, "name", format)).upper()
        self.format = Check(self).choice("format", name, ("XYXY", "XYWH", "CXCYWH"))

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        return replace(boxes, format=self.format.lower())


class SanitizeBoundingBoxes(OnBoxes):
    """Drop the boxes that are too small or too much cut off, along with their labels and keypoints.

    Args:
        min_size: The least width and height, in pixels.
        min_area: The least area, in pixels.
        min_visibility: The least share of a box that must be left after all the earlier steps have clipped it.
    """

    min_visibility = 0.0  # One that version 1.2.0 pickled has no value of its own.

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, min_visibility: float = 0.0) -> None:
        check = Check(self)
        self.min_size = float(check.number("min_size", min_size, 0))
        self.min_area = float(check.number("min_area", min_area, 0))
        self.min_visibility = float(check.number("min_visibility", min_visibility, 0, 1))

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        is_large = (boxes.sides.min(1) >= self.min_size) & (boxes.sides.prod(1) >= self.min_area)
        return boxes.only(is_large & (boxes.visibility >= self.min_visibility - _ROUNDING))


class RandomIoUCrop(Varying):
    """Crop as SSD does: to a window that overlaps some box enough, keeping the boxes whose middles it holds.

    Args:
        min_scale: The least share of the image's height, and of its width, that a window has.
        max_scale: The greatest such share.
        min_aspect_ratio: The least ratio of a window's width to its height.
        max_aspect_ratio: The greatest such ratio.
        sampler_options: The least overlaps, as IoU, of which each sample draws one. With 1, it stays whole.
        trials: How many windows are tried before another overlap is drawn.
    """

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
        """Return `trials` windows for each sample, and whether each will do. Every sample must have a box."""
        shape = len(sizes), self.trials, 2
        scales = uniform_column(2 * len(sizes) * self.trials, (self.min_scale, self.max_scale), generator)
        sides = np.maximum(sizes[:, None] * scales.reshape(shape), 1).astype(np.int64)
        corners = (sizes[:, None] - sides) * uniform_column(sides.size, (0, 1), generator).reshape(shape)
        windows = np.concatenate([corners.astype(np.int64), sides], 2)
        own = windows[boxes.owners]
        low, high = boxes.corners[:, None, 1::-1], boxes.corners[:, None, :1:-1]  # These have y first, as windows do.
        shared = (np.minimum(high, own[..., :2] + own[..., 2:]) - np.maximum(low, own[..., :2])).clip(0).prod(2)
        ious = shared / (boxes.sides.prod(1)[:, None] + own[..., 2:].prod(2) - shared)
        best = np.maximum.reduceat(np.where(_holds_middle(own, boxes), ious, -1), boxes.offsets[:-1])
        ratios = sides[..., 1] / sides[..., 0]
        is_shapely = (self.min_aspect_ratio <= ratios) & (ratios <= self.max_aspect_ratio)
        return windows, (best >= overlaps[:, None]) & is_shapely


def _holds_middle(windows: Table, boxes: Boxes) -> NDArray[np.bool_]:
    """Say for each box which of its windows hold its middle."""
    middles = (boxes.corners[:, None, 1::-1] + boxes.corners[:, None, :1:-1]) / 2 - windows[..., :2]
    return np.asarray(((middles > 0) & (middles < windows[..., 2:])).all(2))
