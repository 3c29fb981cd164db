"""Crops and resizes between which the samples of a batch differ in size are drawn as one step, a `Reframe`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, FieldSpec, Step
from shrinkpack.augment.crops import ANY_SIZES, BOX, RESIZED, WINDOW, CropChain, ResizedCrop, Table
from shrinkpack.augment.draws import uniform
from shrinkpack.augment.ops.crop import Pad, RandomCrop, sides
from shrinkpack.augment.ops.resize import mode_for, resizable, resize
from shrinkpack.augment.pixels import planes
from shrinkpack.augment.transform import Geometric, Operation, Transform
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

_THIN_SIZES = [(200_000, 9_001), (9_001, 200_000)]  # Between them, these are as high and as wide as any sample.


class DifferentSizesError(UsageError):
    """A step would leave the samples of a batch with different sizes. A later resize or crop may still mend that."""

    @classmethod
    def of(cls, transform: Transform, reason: str) -> "DifferentSizesError":
        return cls(f"{type(transform).__name__}: {reason}")


class Choosing(Transform):
    """Give each sample one of several lists of steps, which may leave it with different sizes."""

    def alternatives(self) -> list[tuple[float, list[Transform]]]:
        """Return each list of steps after its weight, or nothing if it has no choice to make."""
        raise NotImplementedError

    def choices(self, count: int, generator: Generator) -> Table:
        """Draw the number of each sample's alternative."""
        *edges, total = accumulate(weight for weight, _ in self.alternatives())
        shares, choices = uniform(count, (0, 1), generator).numpy(), np.zeros(count, np.int64)
        for edge in edges:
            choices += shares >= np.float32(edge / total)
        return choices

    def largest(self, size: Size) -> Size:
        sizes = [_largest(steps, size) for _, steps in self.alternatives()] or [super().largest(size)]
        heights, widths = zip(*sizes, strict=True)
        return max(heights), max(widths)

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        choices = self.choices(len(chain.sizes), generator)
        for number, (_, steps) in enumerate(self.alternatives()):
            if steps and len(chosen := np.flatnonzero(choices == number)):
                with chain.of_samples(chosen) as own:
                    for step in steps:
                        step.draw_crops(own, generator)


def fixed_size(steps: Sequence[Transform]) -> Size | None:
    """Return the size that the last step gives to samples of any size, if there is one.

    Padding does so too if the steps before it leave no sample larger than its result.
    """
    *earlier, last = steps
    given = ANY_SIZES
    try:
        if last.pads and not last.crops:
            given = [(1, 1), *(_largest(earlier, size) for size in _THIN_SIZES)]
        sizes = set(map(last.output_size, given))
    except DifferentSizesError:
        return None
    return sizes.pop() if len(sizes) == 1 else None


def _largest(transforms: Sequence[Transform], size: Size) -> Size:
    return reduce(lambda size, transform: transform.largest(size), transforms, size)


def waiting(transforms: Sequence[Transform]) -> list[Transform]:
    """Return the flips, which wait until the samples are alike, since every crop is as likely as its mirror image."""
    return [transform for transform in transforms if transform.keeps_pixels]


def are_crops(transforms: Sequence[Transform]) -> bool:
    """Say whether the steps can be drawn as one chain of crops, after which any flips among them follow."""
    is_mirrored = False
    for transform in transforms:
        if not is_crop(transform) or (is_mirrored and not _is_symmetric(transform)):
            return False
        is_mirrored |= transform.mirrors
    return True


def is_crop(transform: Transform) -> bool:
    """Say whether it can be drawn for samples of different sizes together, or can wait until they are alike."""
    kind = type(transform)
    if not kind.__module__.startswith("shrinkpack."):  # A subclass of the user's may do anything.
        return False
    if isinstance(transform, Choosing):
        inner = [step for _, steps in transform.alternatives() for step in steps]
        return bool(inner) and all(is_crop(step) and not step.keeps_pixels for step in inner)
    if getattr(transform, "padding_mode", "constant") != "constant":
        return False
    return transform.keeps_pixels or kind.draw_crops is not Transform.draw_crops


def _is_symmetric(transform: Transform) -> bool:
    """Say whether it treats opposite sides of an image alike, so that a flip may change places with it."""
    if isinstance(transform, Choosing):
        return all(_is_symmetric(step) for _, steps in transform.alternatives() for step in steps)
    if isinstance(transform, Pad | RandomCrop):
        left, top, right, bottom = sides(transform.padding)
        return (left, top) == (right, bottom)
    return getattr(transform, "is_symmetric", True) and getattr(transform, "interpolation", None) != "nearest"


def draw_chain(transforms: Sequence[Transform], sizes: Table, batch: BatchSpec, generator: Generator) -> CropChain:
    chain = CropChain(sizes, batch)
    for transform in transforms:
        transform.draw_crops(chain, generator)
        if transform.keeps_pixels:
            chain.batch = transform.after(chain.batch)
    return chain


class Group(Geometric):
    """Run several steps as one. If the last does not fix the size, `output_size` gives the largest that is possible."""

    def __init__(self, transforms: Sequence[Transform], size: Size | None = None) -> None:
        self.transforms = list(transforms)
        self._size = size or fixed_size(self.transforms)

    def __repr__(self) -> str:
        return ", ".join(map(repr, self.transforms))

    def output_size(self, size: Size) -> Size:
        return self._size or _largest(self.transforms, size)

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        for transform in self.transforms[:-1]:
            yield (size := transform.largest(size))


class Reframe(Group):
    """Run crops and resizes as one step, of which the last gives all samples one size."""

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.transforms[0].need_one_size(batch)
        for transform in (inner for outer in self.transforms for inner in outer.walk()):
            transform.need_channels("fill", getattr(transform, "fill", 0), batch.channels)
        return super().after(batch)

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        chain = draw_chain(self.transforms, np.tile(batch.size, (count, 1)), batch, generator)
        return Reframing(self, {}, batch, chain.crops, chain.batch)


@dataclass(frozen=True)
class Reframing(Operation):
    crops: Sequence[ResizedCrop]
    result: BatchSpec  # This has the boxes and the contents as the crops leave them.

    def carried(self, batch: BatchSpec) -> BatchSpec:
        return replace(batch, boxes=self.result.boxes, contents=self.result.contents)

    def is_smooth(self, name: str) -> bool:
        """Say whether the field gets values that it did not have."""
        modes = (mode_for(crop.fields[name], str(crop.modes[0])) for crop in self.crops if crop.resizes)
        return any(not mode.startswith("nearest") for mode in modes)

    def __call__(self, block: Block, start: int) -> Block:
        result = dict(block)
        for name in self.batch.aligned:
            x = planes(block[name])
            if self.is_smooth(name):
                x = resizable(x, self.batch.white(name))
            samples = x.split(1)
            for crop in self.crops:
                own = crop.only(slice(start, start + len(x)))
                samples = tuple(
                    crop_sample(sample, row, mode, crop.antialias, crop.fields[name])
                    for sample, row, mode in zip(samples, own.table.tolist(), own.modes.tolist(), strict=True)
                )
            result[name] = torch.cat(samples).reshape(*block[name].shape[:-2], *samples[0].shape[-2:])
        return result


def crop_sample(x: Tensor, row: Sequence[int], mode: str, antialias: bool, field: FieldSpec) -> Tensor:
    """Crop one sample of 1 x C x H x W. This is the reference for the kernels."""
    top, left, height, width = row[BOX]
    rows, columns = row[RESIZED]
    x = resize(x[..., top : top + height, left : left + width], (rows, columns), mode, antialias, field)
    top, left, height, width = row[WINDOW]
    inside = x[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[-2:] == (height, width):
        return inside
    window = x.new_empty(*x.shape[:2], height, width).copy_(field.paint(x))
    first_row, first_column = max(-top, 0), max(-left, 0)
    window[..., first_row : first_row + inside.shape[-2], first_column : first_column + inside.shape[-1]] = inside
    return window
