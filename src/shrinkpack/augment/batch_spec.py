"""A transform draws its parameters from these descriptions, before it sees any sample."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from shrinkpack.boxes import Boxes, Numbers
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field, Size

Block = dict[str, Tensor]
Params = dict[str, Tensor]
# Transforms a block, given the position of its first sample among those that were drawn for.
Step = Callable[[Block, int], Block]

Colour = float | tuple[float, ...]


@dataclass(frozen=True)
class BatchSpec:
    """Describe the fields at one point of a pipeline.

    Their shapes follow the steps, and their dtypes stay as stored.
    """

    fields: Mapping[str, Field]
    batch_size: int
    device: torch.device
    num_classes: int = 0
    ignore_index: int = 255
    scaled: bool = False  # After ToTensor or Normalize, fill values are no longer stored levels.
    normalized: bool = False
    stats: tuple[tuple[float, ...], tuple[float, ...]] = ((0.0,), (1.0,))  # The Loader normalises by these.
    # What is known of each sample of a draw.
    boxes: Boxes | None = dataclasses.field(default=None, compare=False)
    # The size that the last Letterbox gave it.
    contents: Numbers | None = dataclasses.field(default=None, compare=False)

    @cached_property
    def main(self) -> str:
        """Return the name of the field that a network takes as its input."""
        return next(iter(self.fields))

    @cached_property
    def size(self) -> Size:
        return self.fields[self.main].size

    @cached_property
    def channels(self) -> int:
        return self.fields[self.main].planes

    @cached_property
    def aligned(self) -> list[str]:
        """Return the fields that have a height and a width, and so share one geometry."""
        return [name for name, field in self.fields.items() if field.has_size]

    @property
    def partners(self) -> list[str]:
        """Return what must move with the pixels of the main field."""
        names = [name for name in self.aligned if name != self.main]
        return names if self.boxes is None else [*names, "boxes"]

    def white(self, name: str) -> int:
        """Return the stored value that becomes 1.0. Only uint8 and uint16 pixels are scaled."""
        return self.fields[name].white

    def of_samples(self, samples: Numbers) -> "BatchSpec":
        """Keep what is known of these samples, in this order."""
        boxes = None if self.boxes is None else self.boxes.of_samples(samples)
        return replace(self, boxes=boxes, contents=None if self.contents is None else self.contents[samples])

    def reshaped(self, shapes: Mapping[str, tuple[int, ...]]) -> "BatchSpec":
        fields = {name: field._replace(shape=shapes.get(name, field.shape)) for name, field in self.fields.items()}
        return replace(self, fields=fields)


@dataclass(frozen=True)
class Fill:
    """Fill as OpenCV does: an image with values in the units that it has at that step, and a mask with an id."""

    image: tuple[float, ...]
    mask: int | None  # None stands for the ignore index.


class FieldSpec(NamedTuple):
    """Describe one field as a geometric transform sees it."""

    is_mask: bool
    white: int
    bounded: bool  # Its values must stay between black and white.
    fill: tuple[float, ...]  # This is one value, or one for each channel, on the scale of floats.
    nearest: str = "nearest-exact"  # A mask is resized in this way while its image is resized smoothly.

    @classmethod
    def of(cls, batch: BatchSpec, name: str, colour: Colour | Fill) -> "FieldSpec":
        field = batch.fields[name]
        if isinstance(colour, Fill):
            return cls._filled(batch, name, colour)
        if field.is_mask:
            return cls(True, 1, False, (batch.ignore_index,))
        fill = colour if isinstance(colour, tuple) else (colour,)
        if len(fill) > 1 and name != batch.main and field.shape[:-2] != (len(fill),):
            fill = (0,)
        fractions = any(isinstance(value, float) for value in fill) and all(abs(value) <= 1 for value in fill)
        if not batch.scaled and not fractions:
            fill = tuple(value / batch.white(batch.main) for value in fill)
        white = batch.white(name)
        return cls(False, white, white > 1 and not batch.normalized, fill)

    @classmethod
    def _filled(cls, batch: BatchSpec, name: str, fill: Fill) -> "FieldSpec":
        field, spec = batch.fields[name], cls.of(batch, name, 0)
        if not field.is_mask:
            values = fill.image if len(fill.image) == 1 else (fill.image + (0,) * field.planes)[: field.planes]
            return spec._replace(fill=tuple(value / (1 if batch.scaled else spec.white) for value in values))
        if fill.mask is None or fill.mask == batch.ignore_index:
            return spec
        limits = torch.iinfo(getattr(torch, field.dtype))
        if not limits.min <= fill.mask <= limits.max:
            raise UsageError(
                f"fill_mask={fill.mask} does not fit these {field.dtype} masks. Pack with --ignore-index {fill.mask}."
            )
        return spec._replace(fill=(fill.mask,))

    def values(self, dtype: torch.dtype) -> tuple[float, ...]:
        """Return the fill for values of this dtype."""
        if dtype.is_floating_point:
            return self.fill
        limits = torch.iinfo(dtype)
        low, high = (0, self.white) if self.white > 1 else (limits.min, limits.max)
        return tuple(min(max(round(value * self.white), low), high) for value in self.fill)

    def paint(self, like: Tensor) -> Tensor:
        """Return the fill as C x 1 x 1 in the dtype of `like`. It is made on that device, so nothing is copied."""
        return torch.stack([like.new_full((1, 1), value) for value in self.values(like.dtype)])
