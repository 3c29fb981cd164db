"""Steps between which the samples of a batch differ in size are grouped, and each group runs as one step.

A group of crops and resizes is a `Reframe`, which is drawn for all samples together and runs in the kernels. Any other
is drawn and applied for one sample at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec, Block, Step
from shrinkpack.augment.crops import ANY_SIZES
from shrinkpack.augment.ops.reframe import (
    Choosing,
    DifferentSizesError,
    Group,
    Reframe,
    Reframing,
    are_crops,
    draw_chain,
    fixed_size,
    is_crop,
    waiting,
)
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.transform import Operation, Operations, Transform
from shrinkpack.boxes import Boxes
from shrinkpack.fields import Size


def in_parts(transforms: Sequence[Transform]) -> list[Transform]:
    return [part for transform in transforms for part in transform.parts()]


def grouped(transforms: Sequence[Transform], size: Size | None = None) -> list[Transform]:
    """Group the steps from each one that varies the sizes up to the one that makes them alike again.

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


class OneByOne(Group):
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
        each = [alone] * count
        if boxes is not None:
            each = [replace(alone, boxes=boxes.of_samples(np.array([at]))) for at in range(count)]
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
    for are_cropping, group in groupby(
        chosen_steps(transforms, generator), lambda step: is_crop(step) and not step.keeps_pixels
    ):
        steps = list(group)
        if are_cropping and any(step.varies for step in steps):  # One chain makes only the pixels that are kept.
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


def chosen_steps(transforms: Sequence[Transform], generator: Generator) -> Iterator[Transform]:
    """Yield the steps that one sample gets, with every choice made."""
    for transform in in_parts(transforms):
        if isinstance(transform, Choosing) and (alternatives := transform.alternatives()):
            yield from chosen_steps(alternatives[transform.choices(1, generator)[0]][1], generator)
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
