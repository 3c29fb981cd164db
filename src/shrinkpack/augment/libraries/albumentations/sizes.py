"""These transforms crop, pad and resize by Albumentations' rules. As in OpenCV, no resize antialiases."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Fill, Params
from shrinkpack.augment.crops import CropChain, CropRange, Table
from shrinkpack.augment.draws import Sizes, uniform, up_to
from shrinkpack.augment.libraries.albumentations.boxes import MIRRORS, with_mirror_images
from shrinkpack.augment.ops.crop import Crop
from shrinkpack.augment.ops.framing import Varying
from shrinkpack.augment.ops.resize import RandomResizedCrop, Resize
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Boxes, Floats, scaling
from shrinkpack.fields import Size

Interval = tuple[float, float]


class Transposing(Geometric):
    """Swap the rows and the columns of every sample."""

    def output_size(self, size: Size) -> Size:
        return size[1], size[0]

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        return x.transpose(2, 3).contiguous()

    def matrices(self, params: Params, size: Size) -> Floats:
        return np.eye(3)[[1, 0, 2]]


@dataclass(eq=False, repr=False)
class FixedCrop(Crop):
    """Keep the window whose top left is `corner`, or else the one in the middle. It must lie within the sample."""

    size: Size
    corner: tuple[int, int] | None = None

    crops = True

    @property
    def is_symmetric(self) -> bool:
        return self.corner is None

    def reach(self, size: Size) -> CropRange:
        down, across = size[0] - self.size[0], size[1] - self.size[1]
        top, left = self.corner or (down // 2, across // 2)
        if not (0 <= top <= down and 0 <= left <= across):
            raise self.refusal(
                f"a {self.size[0]}x{self.size[1]} crop does not fit in {size[0]}x{size[1]} images. "
                "Crop less, or pass pad_if_needed=True."
            )
        return CropRange(self.size, (top, left), (top, left))


@dataclass(eq=False, repr=False)
class Padding(Crop):
    """Add `margins` (left, top, right and bottom), or what brings the sides to `least` and to a `multiple`.

    `position` says where the sample then lies: "center", "random" or a corner such as "top_left".
    """

    fill: Fill
    padding_mode: str = "constant"
    margins: tuple[int, int, int, int] | None = None
    least: Size = (1, 1)
    multiple: Size = (1, 1)
    position: str = "center"

    pads = True

    @property
    def is_symmetric(self) -> bool:
        return self.margins[:2] == self.margins[2:] if self.margins else self.position in ("center", "random")

    def reach(self, size: Size) -> CropRange:
        if self.margins:
            left, top, right, bottom = self.margins
            return CropRange((top + size[0] + bottom, left + size[1] + right), (-top, -left), (-top, -left))
        height, width = (ceil(max(size[i], self.least[i]) / self.multiple[i]) * self.multiple[i] for i in (0, 1))
        down, across = height - size[0], width - size[1]
        if self.position == "random":
            return CropRange((height, width), (-down, -across), (0, 0))
        top, left = down // 2, across // 2
        if self.position != "center":
            top, left = down * self.position.startswith("bottom"), across * self.position.endswith("right")
        return CropRange((height, width), (-top, -left), (-top, -left))

    def window(self, size: Size, *, flipped: bool) -> None:
        """Return None, since it keeps every pixel."""

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        if self.position != "random":
            return {}
        top, left = self.reach(batch.size).first
        return {"top": up_to(count, -top, generator), "left": up_to(count, -left, generator)}

    def _corners_between(self, first: Table, last: Table, generator: Generator) -> Table:
        return first + _up_to_each(last - first, generator)

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        if self.padding_mode not in MIRRORS:
            return super().follow(boxes, params, batch)
        corners = np.stack(np.broadcast_arrays(*map(np.asarray, self.corners(params, batch.size))), -1)
        size, matrices = self.output_size(batch.size), scaling(1, -corners)
        return with_mirror_images(boxes, matrices, batch.size, size).moved(matrices).clipped(size)


def _up_to_each(most: Table, generator: Generator) -> Table:
    """Draw a whole number from 0 to each entry of a table."""
    return up_to(most.size, torch.from_numpy(most.flatten()), generator).numpy().reshape(most.shape)


@dataclass(eq=False, repr=False)
class PlainResize(Resize):
    """Resize every sample to `size`."""

    size: Size
    interpolation: str
    mask_interpolation: str

    antialias = False

    def output_size(self, size: Size) -> Size:
        return self.size


def _fitted(sizes: ArrayLike, frames: ArrayLike, covers: bool) -> NDArray[np.int64]:
    """Scale sizes until they just fit in their frames, or just cover them. A frame's side of NaN is open."""
    scales = (np.nanmax if covers else np.nanmin)(np.divide(frames, sizes), -1, keepdims=True)
    return np.maximum(np.rint(scales * sizes), 1).astype(np.int64)


@dataclass(eq=False, repr=False)
class ResizeToFit(Resize):
    """Scale each sample until it just fits in `frame`, or just `covers` it. A side of None is open."""

    frame: tuple[int | None, int | None]
    covers: bool
    interpolation: str
    mask_interpolation: str

    antialias = False

    def output_size(self, size: Size) -> Size:
        height, width = _fitted(size, np.array(self.frame, float), self.covers).tolist()
        return height, width


@dataclass(eq=False, repr=False)
class ResizeToAnyFit(Varying):
    """Scale each sample until it just fits in a square of one of the `sides`, or just `covers` it."""

    sides: tuple[int, ...]
    covers: bool
    interpolation: str
    mask_interpolation: str

    resizes = True

    def largest(self, size: Size) -> Size:
        height, width = _fitted(size, max(self.sides), self.covers).tolist()
        return height, width

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        sides = np.take(self.sides, up_to(len(chain.sizes), len(self.sides) - 1, generator).numpy())
        sizes = _fitted(chain.sizes, sides[:, None], self.covers)
        chain.resize(sizes, self.interpolation, antialias=False, for_masks=self.mask_interpolation)


@dataclass(eq=False, repr=False)
class Rescale(Varying):
    """Multiply the sides of each sample by its own factor."""

    factor: Interval
    interpolation: str
    mask_interpolation: str

    resizes = True

    def largest(self, size: Size) -> Size:
        return ceil(size[0] * self.factor[1]), ceil(size[1] * self.factor[1])

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        shares = uniform(len(chain.sizes), (0, 1), generator).double().numpy()[:, None]
        sizes = (chain.sizes * (self.factor[0] + shares * (self.factor[1] - self.factor[0]))).astype(np.int64)
        chain.resize(sizes, self.interpolation, antialias=False, for_masks=self.mask_interpolation)


@dataclass(eq=False, repr=False)
class CropByArea(RandomResizedCrop):
    """Cut from each sample a box of random area and shape, and resize it."""

    size: Size
    scale: Interval
    ratio: Interval
    interpolation: str
    mask_interpolation: str

    antialias = False


@dataclass(eq=False, repr=False)
class CropByHeight(RandomResizedCrop):
    """Cut from each sample a box of random height, whose width is `width_ratio` times that, and resize it."""

    size: Size
    heights: tuple[int, int]
    width_ratio: float
    interpolation: str
    mask_interpolation: str

    antialias = False

    def boxes(self, count: int, size: Sizes, generator: Generator) -> Tensor:
        heights = self.heights[0] + up_to(count, self.heights[1] - self.heights[0], generator).numpy()
        whole = np.stack([np.broadcast_to(side, count) for side in size], 1)
        sides = np.stack([heights, (heights * self.width_ratio).astype(np.int64)], 1).clip(1, whole)
        return torch.from_numpy(np.concatenate([_up_to_each(whole - sides, generator), sides], 1))
