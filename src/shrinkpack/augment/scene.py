"""What a transform may know about the samples before it sees them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import torch
from torch import Tensor

from shrinkpack.fields import WHITE, Field

Size = tuple[int, int]
Block = dict[str, Tensor]
Params = dict[str, Tensor]
# Transforms a block, given the position of its first sample among those that were drawn for.
Step = Callable[[Block, int], Block]


@dataclass(frozen=True)
class Scene:
    """The fields at one point of a pipeline. Their shapes follow the transforms; their dtypes stay as stored."""

    fields: Mapping[str, Field]
    batch_size: int
    device: torch.device
    num_classes: int = 0
    ignore_index: int = 255
    scaled: bool = False  # past ToTensor or Normalize, so fill values are no longer stored levels
    normalized: bool = False

    @cached_property
    def main(self) -> str:
        """The name of the field that a network takes as its input."""
        return next(iter(self.fields))

    @cached_property
    def size(self) -> Size:
        height, width = self.fields[self.main].shape[-2:]
        return height, width

    @cached_property
    def channels(self) -> int:
        return prod(self.fields[self.main].shape[:-2])

    @cached_property
    def aligned(self) -> list[str]:
        """The fields that have a height and a width, and so share one geometry."""
        return [name for name, field in self.fields.items() if field.kind != "label" and len(field.shape) >= 2]

    def white(self, name: str) -> int:
        """The stored value that becomes 1.0. As in the loader, only uint8 and uint16 pixels are scaled."""
        field = self.fields[name]
        return WHITE.get(field.dtype, 1) if field.kind in ("image", "array") else 1

    def reshaped(self, shapes: Mapping[str, tuple[int, ...]]) -> "Scene":
        fields = {name: field._replace(shape=shapes.get(name, field.shape)) for name, field in self.fields.items()}
        return replace(self, fields=fields)
