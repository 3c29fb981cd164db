"""These transforms change the scale of the values."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Params
from shrinkpack.augment.pixels import as_float, planes
from shrinkpack.augment.transform import Transform


class ToTensor(Transform):
    """Mark where values become floats from 0 to 1. It costs nothing, since the conversion waits until it is needed."""

    keeps_pixels = True

    def after(self, batch: BatchSpec) -> BatchSpec:
        return replace(batch, scaled=True)


def can_normalize(mean: Sequence[float], std: Sequence[float]) -> bool:
    return min(map(abs, std)) * 1e37 > max(1, *map(abs, mean))


class Normalize(Transform):
    """Subtract a mean and divide by a standard deviation, in the main image and in paired images.

    Args:
        mean: One value, or one for each channel, on the scale 0..1.
        std: One value, or one for each channel, on that scale.
        inplace: This is accepted and ignored.
    """

    normalizes = True

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False) -> None:
        check = Check(self)
        self.mean = check.numbers("mean", mean)
        self.std = check.numbers("std", std)
        if not can_normalize(self.mean, self.std):
            check.refuse("std", "other than 0, and large enough to divide by in float32", std)
        self.inplace = check.flag("inplace", inplace)  # Pasted code passes it, and it is ignored.

    @staticmethod
    def targets(batch: BatchSpec) -> list[str]:
        return [name for name in batch.aligned if name == batch.main or batch.fields[name].is_image]

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_planes(batch)
        for name in self.targets(batch):
            channels = batch.fields[name].planes
            self.need_channels(f"mean, for '{name}',", self.mean, channels)
            self.need_channels(f"std, for '{name}',", self.std, channels)
        return replace(batch, scaled=True, normalized=True)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        mean, std = (torch.tensor(values, dtype=torch.float64, device="cpu") for values in (self.mean, self.std))
        constants = {"gain": 1 / std, "offset": -mean / std}
        return {name: values.float().view(-1, 1, 1).expand(count, -1, 1, 1) for name, values in constants.items()}

    def apply(self, block: Block, params: Params, batch: BatchSpec) -> Block:
        result = dict(block)
        for name in self.targets(batch):
            x = planes(block[name])
            gain = params["gain"] if x.is_floating_point() else params["gain"] / batch.white(name)
            result[name] = as_float(x, 1).mul_(gain).add_(params["offset"]).reshape(block[name].shape)
        return result
