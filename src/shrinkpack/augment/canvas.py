"""One field as a geometric transform sees it."""

from typing import NamedTuple

import torch
from torch import Tensor

from shrinkpack.augment.scene import Scene

Colour = float | tuple[float, ...]


class Canvas(NamedTuple):
    is_mask: bool
    white: int
    bounded: bool  # whether values must stay between black and white
    fill: tuple[float, ...]  # on the float scale: one value, or one for each channel

    @classmethod
    def of(cls, scene: Scene, name: str, colour: Colour) -> "Canvas":
        field = scene.fields[name]
        if field.kind == "mask":
            return cls(True, 1, False, (scene.ignore_index,))
        fill = colour if isinstance(colour, tuple) else (colour,)
        if len(fill) > 1 and name != scene.main and field.shape[:-2] != (len(fill),):
            fill = (0,)
        fractions = any(isinstance(value, float) for value in fill) and all(abs(value) <= 1 for value in fill)
        if not scene.scaled and not fractions:
            fill = tuple(value / scene.white(scene.main) for value in fill)
        white = scene.white(name)
        return cls(False, white, white > 1 and not scene.normalized, fill)

    def values(self, dtype: torch.dtype) -> tuple[float, ...]:
        """The fill for values of this dtype."""
        if dtype.is_floating_point:
            return self.fill
        limits = torch.iinfo(dtype)
        low, high = (0, self.white) if self.white > 1 else (limits.min, limits.max)
        return tuple(min(max(round(value * self.white), low), high) for value in self.fill)

    def paint(self, like: Tensor) -> Tensor:
        """The fill as C x 1 x 1, in the dtype and on the device of `like`, made there so that nothing is copied."""
        return torch.stack([like.new_full((1, 1), value) for value in self.values(like.dtype)])
