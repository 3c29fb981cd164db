"""The first transforms of a pipeline bring encoded samples of different sizes to one.

The usual ones crop and resize, which the decoders do themselves. Any others are left to the workers for slow steps.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec
from shrinkpack.augment.compose import Compose, steps_to_one_size
from shrinkpack.augment.crops import ANY_SIZES, ResizedCrop, Table
from shrinkpack.augment.grouping import in_parts
from shrinkpack.augment.ops.crop import CenterCrop
from shrinkpack.augment.ops.reframe import are_crops, crop_sample, draw_chain, waiting
from shrinkpack.augment.pixels import as_stored, planes
from shrinkpack.augment.transform import Transform
from shrinkpack.errors import UsageError, some
from shrinkpack.fields import Field, Size


class SizeError(UsageError):
    """Samples of this size cannot take the transforms. Whoever knows their ids adds one."""

    def __init__(self, message: str, size: Size) -> None:
        super().__init__(message)
        self.size = size


class NotCropsError(UsageError):
    """A step that is no crop or resize comes before the samples have one size."""


class Cropper:
    """Take the transforms up to the first that gives all the `sizes` one size. `rest` is what remains to be done.

    `fields` are the samples as it leaves them, which are still in their stored dtypes.
    """

    def __init__(self, compose: Compose, fields: Mapping[str, Field], sizes: Sequence[Size], ignore_index: int) -> None:
        self._ignore_index = ignore_index
        self._stored = {n: _widened(f, ignore_index) for n, f in fields.items() if not f.is_label}
        transforms = in_parts(compose.transforms)
        count = _leading(transforms, set(sizes))
        leading, rest = transforms[:count], transforms[count:]
        self._leading = Compose(leading)
        if mixing := [inner for inner in self._leading.walk() if inner.mixes]:
            raise UsageError(f"{type(mixing[0]).__name__} needs samples of one size. Put it after {leading[-1]!r}.")
        self._refuse_enlarging_too_far(sizes)
        self._before = self._batch(sizes[0])
        after = self._leading.after(self._before)
        if not are_crops(leading):
            raise NotCropsError(f"The decoders cannot apply all of {self._leading!r}.")
        self.fields = {name: after.fields.get(name, field) for name, field in fields.items()}
        self.rest = Compose([*waiting(leading), *rest])

    def _refuse_enlarging_too_far(self, sizes: Sequence[Size]) -> None:
        """The smallest, the largest and the thinnest stand for all."""
        real = sorted(set(sizes) - set(ANY_SIZES), key=np.prod) or [(256, 256)]
        channels = max(field.planes for field in self._stored.values())
        for size in {real[0], real[-1], max(real, key=lambda size: max(size) / min(size))}:
            try:
                self._made_steps(size).most_pixels(size, channels, is_least=True)
            except UsageError as error:
                raise SizeError(str(error), size) from None

    def _made_steps(self, size: Size) -> Compose:
        """Leave out a resize that a crop follows, since little more than the window of it is ever made."""
        steps = [step for step in self._leading.transforms if not step.keeps_pixels]
        is_pair = len(steps) == 2 and steps[0].resizes and steps[1].crops and not steps[1].resizes
        if is_pair and are_crops(steps) and not steps[0].varies:
            return Compose([CenterCrop(self._leading.output_size(size) or size)])
        return self._leading

    def _batch(self, size: Size) -> BatchSpec:
        fields = {name: field.resized(size) for name, field in self._stored.items()}
        return BatchSpec(fields, 1, torch.device("cpu"), ignore_index=self._ignore_index)

    def draw(self, sizes: Table, generator: Generator, batch: BatchSpec) -> tuple[list[ResizedCrop], BatchSpec]:
        """Draw for samples of these N x 2 sizes. `batch` has their boxes, and is returned as the crops leave those."""
        chain = draw_chain(self._leading.transforms, sizes, replace(self._before, boxes=batch.boxes), generator)
        return chain.crops, replace(batch, boxes=chain.batch.boxes, contents=chain.batch.contents)


def apply_crop(
    pixels: NDArray[Any], row: Sequence[int], mode: str, antialias: bool, field: FieldSpec, out: NDArray[Any]
) -> None:
    """This is the reference for the kernels' `resized_crop`."""
    x = torch.from_numpy(np.array(pixels[None], np.uint8 if out.dtype == np.uint8 else np.int32))
    x = crop_sample(planes(x), row, mode, antialias, field)
    out[...] = as_stored(x, getattr(torch, out.dtype.name), field.white).numpy().reshape(out.shape)


def _widened(field: Field, ignore_index: int) -> Field:
    """A mask's type must hold the id that pads it."""
    fits = not field.is_mask or 0 <= ignore_index <= np.iinfo(field.dtype).max
    return Field(field.kind, field.dtype if fits else "int32", field.shape)


def _leading(transforms: Sequence[Transform], sizes: set[Size]) -> int:
    """Return how many it takes to leave one size. Where there is one already, a first resize is quicker as a crop."""
    if len(sizes) == 1 and not (transforms and transforms[0].varies):
        return int(bool(transforms) and transforms[0].resizes and are_crops(transforms[:1]))
    if count := steps_to_one_size(transforms, sizes):
        return count
    Compose(transforms).output_size(min(sizes))  # This has its own message for a size that varies to the end.
    shown = some((f"{height}x{width}" for height, width in sorted(sizes)), 3)
    raise UsageError(
        f"The samples have different sizes ({shown}), so they cannot share a batch. Add RandomResizedCrop(224) to "
        "augment for training, or Resize(256), CenterCrop(224) for evaluation, before any function of your own. "
        "For boxes, add Letterbox(640). Or keep their shapes, with buckets=[...] or batch_size=1."
    )


def gives_one_size(compose: Compose, sizes: Sequence[Size]) -> bool:
    with suppress(UsageError):
        _leading(compose.transforms, set(sizes))
        return True
    return False
