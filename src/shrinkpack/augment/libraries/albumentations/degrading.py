"""These transforms add noise, blur and cut holes by Albumentations' rules."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Fill, Params
from shrinkpack.augment.draws import uniform, up_to
from shrinkpack.augment.ops.blur import blur
from shrinkpack.augment.ops.noise import draw_keys, normal
from shrinkpack.augment.pixels import as_float, box_mask, keep_inside, per_sample
from shrinkpack.augment.transform import Photometric

Interval = tuple[float, float]

_BLUR_REACH = 3.5  # A kernel that has no size of its own reaches this many sigmas.


@dataclass(eq=False, repr=False)
class Noise(Photometric):
    """Add normal noise, whose `mean` and `std` each sample draws. If it `is_colourless`, all channels get the same."""

    mean: Interval
    std: Interval
    is_colourless: bool

    clamps = True

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        mean, std = uniform(count, self.mean, generator), uniform(count, self.std, generator)
        return {"key": draw_keys(count, generator), "mean": mean, "std": std}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        noise = normal(params["key"], (1 if self.is_colourless else x.shape[1], *x.shape[2:]))
        noise = noise * per_sample(params["std"], x) + per_sample(params["mean"], x)
        return as_float(x, batch.white(batch.main)).add_(noise).clamp_(0, 1)


@dataclass(eq=False, repr=False)
class Blur(Photometric):
    """Blur each sample with its own sigma and `kernel_size`. An even size grows by one, and 0 follows the sigma."""

    sigma: Interval
    kernel_size: tuple[int, int]

    @property
    def largest_radius(self) -> int:
        return max(self.kernel_size[1] // 2, 0 if self.kernel_size[0] else int(self.sigma[1] * _BLUR_REACH))

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        sigma = uniform(count, self.sigma, generator).clamp_(min=1e-6)
        sizes = self.kernel_size[0] + up_to(count, self.kernel_size[1] - self.kernel_size[0], generator)
        radius = torch.where(sizes > 0, sizes // 2, (sigma * _BLUR_REACH).long())
        return {"sigma": sigma, "radius": radius.clamp_(max=self.largest_radius)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        sigmas, radii = (params["sigma"], params["sigma"]), (self.largest_radius, self.largest_radius)
        return blur(as_float(x, batch.white(batch.main)), sigmas, radii, params["radius"])


@dataclass(eq=False, repr=False)
class Holes(Photometric):
    """Fill a `number` of boxes in each sample. Their sides are shares of the sample's, if all heights are below 1."""

    number: tuple[int, int]
    height: Interval
    width: Interval
    fill: Fill

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        least, most = self.number
        is_hole = torch.arange(most, device="cpu") < least + up_to(count, most - least, generator)[:, None]
        starts, lengths = [], []
        for (low, high), side in zip((self.height, self.width), batch.size, strict=True):
            if self.height[1] < 1:
                length = uniform(count * most, (low * side, high * side), generator).long().clamp_(max=side)
            else:
                low, high = min(int(low), side), min(int(high), side)
                length = low + up_to(count * most, high - low, generator)
            starts.append(up_to(count * most, side - length, generator))
            lengths.append(length * is_hole.view(-1))
        return {"boxes": torch.stack(starts + lengths, 1).view(count, most, 4)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        holes = x.new_zeros(len(x), 1, *batch.size, dtype=torch.int8)
        for boxes in params["boxes"].unbind(1):
            holes |= box_mask(boxes, batch.size)
        return keep_inside(x, holes.bitwise_not_(), FieldSpec.of(batch, batch.main, self.fill).paint(x))
