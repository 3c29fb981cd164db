"""These transforms give each sample a scale of its own, or fit it to a frame. Each is defined by its crops."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np
from numpy.typing import NDArray
from torch import Generator

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Step
from shrinkpack.augment.crops import CropChain, Table
from shrinkpack.augment.draws import chance, uniform, up_to
from shrinkpack.augment.ops.reframe import DifferentSizesError, Reframe
from shrinkpack.augment.ops.resize import MODES
from shrinkpack.augment.transform import Geometric
from shrinkpack.fields import Size


def uniform_column(count: int, interval: tuple[float, float], generator: Generator) -> NDArray[np.float64]:
    """Draw a column of `count` numbers, evenly from the interval."""
    return uniform(count, interval, generator).double().numpy()[:, None]


class Varying(Geometric):
    """Give each sample another size. They can share a tensor only after a later crop or resize."""

    varies = True

    def output_size(self, size: Size) -> Size:
        raise DifferentSizesError.of(
            self,
            "it gives each sample another size, and those cannot share a batch. Follow it with a crop or a resize to "
            "one size, such as RandomCrop(512, pad_if_needed=True). With boxes, and without Mosaic or MixUp, "
            "targets='torchvision' and targets='transformers' take any sizes.",
        )


class _Rescaling(Varying):
    resizes = True

    def __init__(self, interpolation: object, antialias: bool | None) -> None:
        check = Check(self)
        self.interpolation = check.interpolation(interpolation, MODES)
        self.antialias = check.antialias(antialias)

    def new_sizes(self, sizes: Table, generator: Generator) -> NDArray[np.float64]:
        """Return each sample's new height and width, before they are rounded down."""
        raise NotImplementedError

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        chain.resize(self.new_sizes(chain.sizes, generator).astype(np.int64), self.interpolation, self.antialias)


class ScaleJitter(_Rescaling):
    """Resize each sample to fit in `target_size`, times a scale of its own.

    Args:
        target_size: One number, or (width, height), which is how torchvision applies it.
        scale_range: The (min, max) of the scale.
        interpolation: One of Resize's.
        antialias: Smooth an image before it is made smaller.
    """

    def __init__(
        self,
        target_size: int | Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: object = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.target_size = check.size("target_size", target_size)
        self.scale_range = check.positive_interval("scale_range", scale_range)
        super().__init__(interpolation, antialias)

    def largest(self, size: Size) -> Size:
        width, height = (ceil(side * self.scale_range[1]) for side in self.target_size)
        return height, width

    def new_sizes(self, sizes: Table, generator: Generator) -> NDArray[np.float64]:
        fit = (self.target_size[::-1] / sizes).min(1, keepdims=True)
        return sizes * fit * uniform_column(len(sizes), self.scale_range, generator)


class RandomResize(_Rescaling):
    """Resize each sample's shorter side to a length of its own.

    Args:
        min_size: The least length.
        max_size: One more than the greatest.
        interpolation: One of Resize's.
        antialias: Smooth an image before it is made smaller.
    """

    def __init__(
        self, min_size: int, max_size: int, interpolation: object = "bilinear", antialias: bool | None = True
    ) -> None:
        check = Check(self)
        self.min_size = check.whole("min_size", min_size)
        self.max_size = check.whole("max_size", max_size, self.min_size + 1)
        super().__init__(interpolation, antialias)

    def largest(self, size: Size) -> Size:
        return size[0] * self.max_size // min(size), size[1] * self.max_size // min(size)

    def new_sizes(self, sizes: Table, generator: Generator) -> NDArray[np.float64]:
        shorter = up_to(len(sizes), self.max_size - self.min_size - 1, generator).numpy() + self.min_size
        return shorter[:, None] * sizes / sizes.min(1, keepdims=True)


class RandomShortestSize(_Rescaling):
    """Resize each sample's shorter side to one of several lengths.

    Args:
        min_size: One length, or a list of them.
        max_size: The most that the longer side may have.
        interpolation: One of Resize's.
        antialias: Smooth an image before it is made smaller.
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: object = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.min_size = tuple(check.whole("min_size", item) for item in check.items("min_size", min_size))
        self.max_size = None if max_size is None else check.whole("max_size", max_size)
        super().__init__(interpolation, antialias)

    def largest(self, size: Size) -> Size:
        height, width = self._scaled(np.array([size]), np.array([max(self.min_size)]))[0].tolist()
        return ceil(height), ceil(width)

    def new_sizes(self, sizes: Table, generator: Generator) -> NDArray[np.float64]:
        return self._scaled(sizes, np.take(self.min_size, up_to(len(sizes), len(self.min_size) - 1, generator).numpy()))

    def _scaled(self, sizes: Table, shorter: Table) -> NDArray[np.float64]:
        return sizes * np.minimum(shorter / sizes.min(1), (self.max_size or np.inf) / sizes.max(1))[:, None]


class RandomZoomOut(Varying):
    """Put a sample at a random place in a larger frame.

    Args:
        fill: The level of the padding, or one for each channel.
        side_range: The (min, max) of how many times as large the frame's sides are.
        p: The probability that a sample gets a frame.
    """

    pads = True

    def __init__(
        self, fill: float | Sequence[float] = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5
    ) -> None:
        check = Check(self)
        self.fill = check.colour("fill", fill)
        self.side_range = check.interval("side_range", side_range, 1)
        self.p = check.probability(p)

    def largest(self, size: Size) -> Size:
        return ceil(size[0] * self.side_range[1]), ceil(size[1] * self.side_range[1])

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        count = len(chain.sizes)
        is_chosen = chance(count, self.p, generator).numpy()[:, None]
        factors = np.where(is_chosen, uniform_column(count, self.side_range, generator), 1)
        sizes = (chain.sizes * factors).astype(np.int64)
        shares = uniform_column(2 * count, (0, 1), generator).reshape(count, 2)
        chain.crop(-((sizes - chain.sizes) * shares).astype(np.int64), sizes, self.fill)


class Fitting(Geometric):
    """Bring a sample of any shape to `size` without stretching it."""

    resizes = True
    size: Size

    def output_size(self, size: Size) -> Size:
        return self.size

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        return Reframe([self]).prepare(count, batch, generator)


class Letterbox(Fitting):
    """Resize each sample to fit in `size`, and pad it evenly.

    Args:
        size: One number, or (height, width).
        fill: The level of the padding, or one for each channel.
    """

    pads = True

    def __init__(self, size: int | Sequence[int], fill: float | Sequence[float] = 114) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.fill = check.colour("fill", fill)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        scale = (self.size / chain.sizes).min(1, keepdims=True)
        chain.resize(np.rint(chain.sizes * scale).astype(np.int64), "bilinear", antialias=True)
        chain.batch = replace(chain.batch, contents=chain.sizes)
        chain.crop(-((self.size - chain.sizes) // 2), self.size, self.fill)


class FixedSizeCrop(Fitting):
    """Crop each sample at a random place, and pad a smaller one at its bottom and its right.

    This is the crop of large-scale jitter in torchvision's references, which draws one share for both axes.

    Args:
        size: One number, or (height, width).
        fill: The level of the padding, or one for each channel.
    """

    resizes = is_symmetric = False
    crops = pads = True

    def __init__(self, size: int | Sequence[int], fill: float | Sequence[float] = 0) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.fill = check.colour("fill", fill)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        room = np.maximum(chain.sizes - self.size, 0)
        chain.crop((room * uniform_column(len(room), (0, 1), generator)).astype(np.int64), self.size, self.fill)


class Cover(Fitting):
    """Resize each sample to cover `size`, and crop it. This is how a sample enters its bucket."""

    crops = True

    def __init__(self, size: Size, at_random: bool) -> None:
        self.size = size
        self.at_random = at_random

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        scale = (self.size / chain.sizes).max(1, keepdims=True)
        chain.resize(np.rint(chain.sizes * scale).astype(np.int64), "bilinear", antialias=True)
        room = chain.sizes - self.size
        if self.at_random:
            corners = uniform_column(room.size, (0, 1), generator).reshape(-1, 2) * (room + 1)
        else:
            corners = np.rint(room / 2)
        chain.crop(corners.astype(np.int64), self.size)
