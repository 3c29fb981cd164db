"""Gaussian noise that is a function of a sample's key, so it is the same in any block and on any device."""

from math import pi, prod

import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.scene import Params, Scene
from shrinkpack.augment.transform import Photometric


def draw_keys(count: int, generator: Generator) -> Tensor:
    return torch.randint(-(2**31), 2**31, (count,), generator=generator, dtype=torch.int32, device="cpu")


def _scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, in place on int32. The masks make the shifts unsigned."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32)):
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (32 - shift) - 1)).mul_(factor)
    return bits.bitwise_xor_((bits >> 16).bitwise_and_(0xFFFF))


def normal(keys: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Standard normal float32 of that shape for each key, by Box and Muller's method from hashed counters."""
    length = prod(shape)
    counters = _scramble(torch.arange(length + length % 2, device=keys.device, dtype=torch.int32))
    first, second = (_scramble(keys[:, None] ^ half).float() for half in counters.chunk(2))
    radius = first.abs_().add_(0.5).mul_(2.0**-31).log_().mul_(-2).sqrt_()
    angle = second.mul_(pi * 2.0**-31)
    pairs = torch.cat([angle.cos().mul_(radius), angle.sin().mul_(radius)], 1)
    return pairs[:, :length].reshape(-1, *shape)


class GaussianNoise(Photometric):
    """Adds noise to every value. `mean` and `sigma` are on the scale 0..1, which `clip` keeps the result within."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        check = Check(self)
        self.mean = float(check.number("mean", mean))
        self.sigma = float(check.number("sigma", sigma, 0))
        self.clip = check.flag("clip", clip)

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        return {"key": draw_keys(count, generator)}

    def change(self, x: Tensor, params: Params, scene: Scene) -> Tensor:
        x = as_float(x, scene.white(scene.main)).add_(normal(params["key"], x.shape[1:]), alpha=self.sigma)
        if self.mean:
            x.add_(self.mean)
        return x.clamp_(0, 1) if self.clip else x
