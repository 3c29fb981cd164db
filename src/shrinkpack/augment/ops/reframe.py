"""Several crops and resizes as one step, between which the samples of a batch may differ in size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, FieldSpec, Step
from shrinkpack.augment.crops import ANY_SIZES, BOX, RESIZED, WINDOW, CropChain, ResizedCrop, Table
from shrinkpack.augment.ops.crop import Pad, RandomCrop, sides
from shrinkpack.augment.ops.resize import mode_for, resizable, resize
from shrinkpack.augment.pixels import planes
from shrinkpack.augment.transform import Geometric, Operation, Transform
from shrinkpack.fields import Size


def in_parts(transforms: Sequence[Transform]) -> list[Transform]:
    return [part for transform in transforms for part in transform.parts()]


def grouped(transforms: Sequence[Transform]) -> list[Transform]:
    """With a `Reframe` from each that varies the sizes up to the one that makes them alike again."""
    stages: list[Transform] = []
    run: list[Transform] = []
    for transform in in_parts(transforms):
        if not (run or transform.varies):
            stages.append(transform)
            continue
        run.append(transform)
        if not are_crops(run):
            raise run[0].refusal(
                f"it gives each sample another size, so {transform!r} cannot come before the crop or the resize that "
                "makes them alike again. Move it after that."
            )
        if not transform.varies and len(set(map(transform.output_size, ANY_SIZES))) == 1:
            stages += [Reframe(run), *waiting(run)]
            run = []
    return stages + run


def waiting(transforms: Sequence[Transform]) -> list[Transform]:
    """Flips wait until the samples are alike, since every box is as likely as its mirror image."""
    return [transform for transform in transforms if transform.keeps_pixels]


def are_crops(transforms: Sequence[Transform]) -> bool:
    """A subclass of the user's may do anything, so only our own classes can."""
    is_mirrored = False
    for transform in transforms:
        kind = type(transform)
        if not kind.__module__.startswith("shrinkpack.") or (
            kind.draw_crops is Transform.draw_crops and not transform.keeps_pixels
        ):
            return False
        is_even = getattr(transform, "interpolation", None) != "nearest"
        if isinstance(transform, Pad | RandomCrop):
            left, top, right, bottom = sides(transform.padding)
            is_even = (left, top) == (right, bottom)
        if (is_mirrored and not is_even) or getattr(transform, "padding_mode", "constant") != "constant":
            return False
        is_mirrored |= transform.mirrors
    return True


def draw_chain(transforms: Sequence[Transform], sizes: Table, batch: BatchSpec, generator: Generator) -> CropChain:
    chain = CropChain(sizes, batch)
    for transform in transforms:
        transform.draw_crops(chain, generator)
        if transform.keeps_pixels:
            chain.batch = transform.after(chain.batch)
    return chain


class Reframe(Geometric):
    """The last of its transforms gives all samples one size."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = list(transforms)

    def __repr__(self) -> str:
        return ", ".join(map(repr, self.transforms))

    def output_size(self, size: Size) -> Size:
        final = self.transforms[-1].output_size(ANY_SIZES[0])
        assert final
        return final

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        for transform in self.transforms[:-1]:
            yield (size := transform.largest(size))

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.transforms[0].need_one_size(batch)
        for transform in self.transforms:
            transform.need_channels("fill", getattr(transform, "fill", 0), batch.channels)
        return super().after(batch)

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        chain = draw_chain(self.transforms, np.tile(batch.size, (count, 1)), batch, generator)
        return Reframing(self, {}, batch, chain.crops, chain.batch)


@dataclass(frozen=True)
class Reframing(Operation):
    crops: Sequence[ResizedCrop]
    result: BatchSpec  # for what is known of each sample

    def carried(self, batch: BatchSpec) -> BatchSpec:
        return replace(batch, boxes=self.result.boxes, contents=self.result.contents)

    def is_smooth(self, name: str) -> bool:
        """Whether the field gets values that it did not have."""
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
    """One of 1 x C x H x W. This is the reference for the kernels."""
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
