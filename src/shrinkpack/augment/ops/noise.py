"""These transforms add Gaussian noise, or erase a box and may fill it with noise.

The noise is a function of a sample's key, so it is the same in any block and on any device.
"""

from collections.abc import Sequence
from math import pi, prod

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.draws import bits, boxes, chance
from shrinkpack.augment.pixels import as_float, box_mask, keep_inside
from shrinkpack.augment.transform import Photometric


def draw_keys(count: int, generator: Generator) -> Tensor:
    return torch.from_numpy(bits(count, generator).view(np.int32))


def _scramble(x: Tensor) -> Tensor:
    """Apply MurmurHash3's finaliser in place to int32. The masks make the shifts unsigned."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32)):
        x.bitwise_xor_((x >> shift).bitwise_and_(2 ** (32 - shift) - 1)).mul_(factor)
    return x.bitwise_xor_((x >> 16).bitwise_and_(0xFFFF))


def evenly(keys: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return float32 from -1 to 1 of that shape for each key."""
    counters = _scramble(torch.arange(prod(shape), device=keys.device, dtype=torch.int32))
    return _scramble(keys[:, None] ^ counters).float().mul_(2.0**-31).view(-1, *shape)


def normal(keys: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return standard normal float32 of that shape for each key, by Box and Muller's method from hashed counters."""
    length = prod(shape)
    counters = _scramble(torch.arange(length + length % 2, device=keys.device, dtype=torch.int32))
    first, second = (_scramble(keys[:, None] ^ half).float() for half in counters.chunk(2))
    radius = first.abs_().add_(0.5).mul_(2.0**-31).log_().mul_(-2).sqrt_()
    angle = second.mul_(pi * 2.0**-31)
    pairs = torch.cat([angle.cos().mul_(radius), angle.sin().mul_(radius)], 1)
    return pairs[:, :length].reshape(-1, *shape)


class GaussianNoise(Photometric):
    """Add normal noise to every value.

    Args:
        mean: The mean of the noise, on the scale 0..1.
        sigma: Its standard deviation, on that scale.
        clip: Keep the result from 0 to 1.
    """

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        check = Check(self)
        self.mean = float(check.number("mean", mean))
        self.sigma = float(check.number("sigma", sigma, 0))
        self.clip = check.flag("clip", clip)

    @property
    def clamps(self) -> bool:
        return self.clip

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"key": draw_keys(count, generator)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        x = as_float(x, batch.white(batch.main)).add_(normal(params["key"], x.shape[1:]), alpha=self.sigma)
        if self.mean:
            x.add_(self.mean)
        return x.clamp_(0, 1) if self.clip else x


class RandomErasing(Photometric):
    """Overwrite a random box of a sample.

    Args:
        p: The chance that a sample gets it.
        scale: The (min, max) of the box's share of the area.
        ratio: The (min, max) of its height over its width.
        value: One value or one for each channel, "random" for noise, or "random-color" for a random colour.
        inplace: This is accepted and ignored.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        check = Check(self)
        self.p = check.probability(p)
        self.scale = check.interval("scale", scale, 0, 1)
        self.ratio = check.positive_interval("ratio", ratio)
        self.value = (
            check.choice("value", value, ("random", "random-color"))
            if isinstance(value, str)
            else check.colour("value", value)
        )
        self.inplace = check.flag("inplace", inplace)  # Pasted code passes it, and it is ignored.

    def after(self, batch: BatchSpec) -> BatchSpec:
        self.need_channels("value", self.value, batch.channels)
        return super().after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        ratio = 1 / self.ratio[1], 1 / self.ratio[0]  # torchvision's is height to width here.
        chosen = np.flatnonzero(chance(count, self.p, generator).numpy() == 1)
        box = np.zeros((4, count), np.int64)
        box[:, chosen], _ = boxes(len(chosen), batch.size, self.scale, ratio, generator, is_inner=True)
        return {"box": torch.from_numpy(box.T), "key": draw_keys(count, generator)}

    @staticmethod
    def noise_scale(batch: BatchSpec) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the mean and spread that make the noise standard normal once the Loader has normalised the batch."""
        mean, spread = batch.stats if len(batch.stats[0]) in (1, batch.channels) else BatchSpec.stats
        return mean, tuple(each or 1.0 for each in spread)

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        kept = box_mask(params["box"], batch.size).bitwise_not_()
        if isinstance(self.value, str):
            x = as_float(x, batch.white(batch.main))
            noise = normal(params["key"], x.shape[1:]).to(x.dtype)
            if self.value == "random-color":
                noise = noise[..., :1, :1]
            if batch.stats != BatchSpec.stats:
                mean, spread = (FieldSpec(False, 1, False, values).paint(x) for values in self.noise_scale(batch))
                noise.mul_(spread).add_(mean)
            return keep_inside(x, kept, noise)
        field = FieldSpec.of(batch, batch.main, self.value)
        return keep_inside(x, kept, field.paint(x) if any(field.fill) else None)
