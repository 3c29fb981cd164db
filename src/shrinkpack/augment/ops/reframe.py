"""Steps between which the samples of a batch differ in size are run here as one step.

If they are all crops and resizes, `Reframe` draws them for all samples together, and the kernels apply them. Any others
are drawn and applied for one sample at a time, by `OneByOne`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Block, FieldSpec, Step
from shrinkpack.augment.crops import ANY_SIZES, BOX, RESIZED, WINDOW, CropChain, ResizedCrop, Table
from shrinkpack.augment.draws import uniform
from shrinkpack.augment.ops.crop import Pad, RandomCrop, sides
from shrinkpack.augment.ops.resize import mode_for, resizable, resize
from shrinkpack.augment.pixels import as_float, planes
from shrinkpack.augment.transform import Geometric, Operation, Operations, Transform
from shrinkpack.boxes import Boxes
from shrinkpack.errors import UsageError
from shrinkpack.fields import Size

_THIN_SIZES = [(200_000, 9_001), (9_001, 200_000)]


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


def in_parts(transforms: Sequence[Transform]) -> list[Transform]:
    return [part for transform in transforms for part in transform.parts()]


def grouped(transforms: Sequence[Transform], size: Size | None = None) -> list[Transform]:
    """Make one step of all from a step that varies the sizes up to the one that makes them alike again.

    `size` is that of the samples, if it is known. Steps that nothing makes alike again stay as they are.
    """
    stages, unfinished = _grouped(in_parts(transforms), size)
    return stages + unfinished


def for_one_sample(transforms: Sequence[Transform], size: Size | None) -> list[Transform]:
    """Return steps that a sample of this size can take by itself, even if they end with a size that varies."""
    parts = in_parts(transforms)
    _, unfinished = _grouped(parts, size)
    return [*parts[: -len(unfinished)], OneByOne(unfinished)] if unfinished else list(transforms)


def ends_with_any_size(transforms: Sequence[Transform], size: Size | None) -> bool:
    return bool(_grouped(in_parts(transforms), size)[1])


def _grouped(transforms: Sequence[Transform], size: Size | None) -> tuple[list[Transform], list[Transform]]:
    """Return the stages, and the last steps if those leave the samples with different sizes."""
    stages: list[Transform] = []
    run: list[Transform] = []
    for transform in transforms:
        if not (run or transform.varies):
            try:
                size = size and transform.output_size(size)
                stages.append(transform)
                continue
            except DifferentSizesError:
                pass
        run.append(transform)
        if size := fixed_size(run):
            stages += [Reframe(run), *waiting(run)] if are_crops(run) else [OneByOne(run)]
            run = []
    return stages, run


def fixed_size(steps: Sequence[Transform]) -> Size | None:
    """Return the size that the last step gives to samples of any size, if there is one.

    Padding does so too if the steps before it leave no sample larger than its result.
    """
    *earlier, last = steps
    try:
        given = (
            [(1, 1), *(_largest(earlier, size) for size in _THIN_SIZES)] if last.pads and not last.crops else ANY_SIZES
        )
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
        if not _is_crop(transform) or (is_mirrored and not _is_symmetric(transform)):
            return False
        is_mirrored |= transform.mirrors
    return True


def _is_crop(transform: Transform) -> bool:
    kind = type(transform)
    if not kind.__module__.startswith("shrinkpack."):  # A subclass of the user's may do anything.
        return False
    if isinstance(transform, Choosing):
        inner = [step for _, steps in transform.alternatives() for step in steps]
        return bool(inner) and all(_is_crop(step) and not step.keeps_pixels for step in inner)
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


class _Group(Geometric):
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


class Reframe(_Group):
    """Run crops and resizes as one step, of which the last gives all samples one size."""

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.transforms[0].need_one_size(batch)
        for transform in (inner for outer in self.transforms for inner in outer.walk()):
            transform.need_channels("fill", getattr(transform, "fill", 0), batch.channels)
        return super().after(batch)

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        chain = draw_chain(self.transforms, np.tile(batch.size, (count, 1)), batch, generator)
        return Reframing(self, {}, batch, chain.crops, chain.batch)


class OneByOne(_Group):
    """Draw and apply any steps for each sample by itself. Only a single sample may end with any size."""

    def walk(self) -> Iterator[Transform]:
        yield self
        for transform in self.transforms:
            yield from transform.walk()

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.transforms[0].need_one_size(batch)
        for inner in self.walk():
            if inner.mixes or not _has_known_size(inner):
                raise self.transforms[0].refusal(
                    f"it gives each sample another size, so {inner!r} cannot come before the crop or the resize that "
                    "makes them alike again. Move it after that."
                )
        return _resized(_after_any(self.transforms, batch), self.output_size(batch.size))

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        if count == 1:
            return draw_alone(self.transforms, batch, generator)
        alone, boxes = replace(batch, batch_size=1, contents=None), batch.boxes
        each = [
            alone if boxes is None else replace(alone, boxes=boxes.of_samples(at)) for at in np.arange(count)[:, None]
        ]
        return _EachAlone(self, {}, batch, [(own, draw_alone(self.transforms, own, generator)) for own in each])


def _has_known_size(transform: Transform) -> bool:
    try:
        return transform.output_size(ANY_SIZES[0]) is not None
    except DifferentSizesError:
        return True


def _resized(batch: BatchSpec, size: Size) -> BatchSpec:
    return batch.reshaped({name: batch.fields[name].resized(size).shape for name in batch.aligned})


def _after_any(transforms: Sequence[Transform], batch: BatchSpec) -> BatchSpec:
    """Return the fields as the steps leave the largest sample, so that what they cannot take is refused."""
    for transform in transforms:
        size = transform.largest(batch.size)
        try:
            batch = transform.after(batch)
        except DifferentSizesError:
            if isinstance(transform, Choosing):
                batch, *others = (_resized(_after_any(steps, batch), size) for _, steps in transform.alternatives())
                if any(other.fields != batch.fields for other in others):
                    raise
            batch = _resized(batch, size)
    return batch


def draw_alone(transforms: Sequence[Transform], batch: BatchSpec, generator: Generator) -> Operations:
    """Draw any steps for one sample. Its size is then known at every step, so the operations are ordinary ones."""
    operations: list[Step] = []
    for is_crop, group in groupby(
        _chosen(transforms, generator), lambda step: _is_crop(step) and not step.keeps_pixels
    ):
        steps = list(group)
        if is_crop and any(step.varies for step in steps):  # As one chain, they make only the pixels that are kept.
            chain = draw_chain(steps, np.array([batch.size]), batch, generator)
            height, width = chain.sizes[0].tolist()
            operations.append(Reframing(Reframe(steps, (height, width)), {}, batch, chain.crops, chain.batch))
            batch = _resized(chain.batch, (height, width))
            continue
        for step in steps:
            following = step.after(batch)
            own = Operations.of(step.prepare(1, batch, generator))
            operations += own
            batch = own.carried(following)
    return Operations(operations)


def _chosen(transforms: Sequence[Transform], generator: Generator) -> Iterator[Transform]:
    """Yield the steps that one sample gets, with every choice made."""
    for transform in in_parts(transforms):
        if isinstance(transform, Choosing) and (alternatives := transform.alternatives()):
            yield from _chosen(alternatives[transform.choices(1, generator)[0]][1], generator)
        else:
            yield transform


@dataclass(frozen=True)
class _EachAlone(Operation):
    each: Sequence[tuple[BatchSpec, Operations]]  # These are each sample as it arrives, and what is done to it.

    @cached_property
    def boxes(self) -> Boxes | None:
        parts = [boxes for own, operations in self.each if (boxes := operations.carried(own).boxes) is not None]
        return Boxes.end_to_end(parts) if parts else None

    def carried(self, batch: BatchSpec) -> BatchSpec:
        return replace(batch, boxes=self.boxes, contents=None)

    def __call__(self, block: Block, start: int) -> Block:
        batch = self.batch
        samples = [
            operations({name: block[name][at : at + 1].clone() for name in batch.aligned}, 0)
            for at, (_, operations) in enumerate(self.each[start : start + len(block[batch.main])])
        ]
        result = dict(block)
        for name in batch.aligned:
            has_values = batch.fields[name].has_values  # Some samples may have become floats, so all do.
            result[name] = torch.cat([as_float(x[name], batch.white(name)) if has_values else x[name] for x in samples])
        return result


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
