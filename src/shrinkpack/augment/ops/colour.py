"""These transforms change brightness, contrast, saturation and hue, or make an image gray."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Params, Step
from shrinkpack.augment.draws import chance, uniform
from shrinkpack.augment.pixels import as_float, pick
from shrinkpack.augment.transform import Operation, Photometric

Amount = float | Sequence[float] | None

_LUMA = (0.2989, 0.587, 0.114)


def gray_of(x: Tensor) -> Tensor:
    """Return the luma of three channels, or the mean of any other number."""
    if x.shape[1] != 3:
        return x.mean(1, keepdim=True)
    red, green, blue = x.split(1, 1)
    return red.mul(_LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def blend(x: Tensor, other: Tensor, factor: Tensor) -> Tensor:
    # Two passes in place: lerp and addcmul are not vectorised on the CPU when two operands are broadcast.
    return x.mul_(factor).add_(other.mul_(1 - factor)).clamp_(0, 1)


def turn_hue(x: Tensor, shift: Tensor) -> Tensor:
    """Shift the hue of HSV, keeping each pixel's greatest and least value. Hues here are in sixths of a turn."""
    red, green, blue = x.split(1, 1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    # From red, either way round the hexagon, three edges follow one another: the greater of green and blue rises,
    # red falls, and the lesser rises. Adding up the way along each needs no case for each sector.
    way = (green + blue).sub_(value, alpha=2).add_(chroma, alpha=2).add_(value).sub_(red)
    hue = way.div_(chroma.clamp(min=1e-12)).copysign_(green - blue).add_(shift * 6)
    # Each channel falls from the greatest to the least value between one and two sixths from its own hue.
    away = torch.cat([hue, hue - 2, hue + 2], 1)
    away = away.sub_(away.mul(1 / 6).round_(), alpha=6).abs_()
    return away.sub_(1).clamp_(0, 1).mul_(chroma.neg_()).add_(value).clamp_(0, 1)


class Colouring(Photometric):
    def after(self, batch: BatchSpec) -> BatchSpec:
        if len(shape := batch.fields[batch.main].shape) != 3:
            raise self.refusal(f"it needs C x H x W images, and these samples have shape {shape}. Leave it out.")
        return super().after(batch)


class ColorJitter(Colouring):
    """Change each sample's brightness, contrast, saturation and hue by its own amounts, in that order.

    Args:
        brightness: The (min, max) of its factor, or one number for that far either side of 1.
        contrast: The (min, max) of its factor, or one number for that far either side of 1.
        saturation: The (min, max) of its factor, or one number for that far either side of 1.
        hue: The (min, max) of its shift, from -0.5 to 0.5 of a turn, or one number for that far either way.
    """

    def __init__(
        self, brightness: Amount = None, contrast: Amount = None, saturation: Amount = None, hue: Amount = None
    ) -> None:
        def interval(name: str, amount: Amount, centre: float, *bounds: float) -> tuple[float, float] | None:
            ends = Check(self).around(name, 0 if amount is None else amount, centre, *bounds)
            return None if ends == (centre, centre) else ends

        self.brightness = interval("brightness", brightness, 1, 0)
        self.contrast = interval("contrast", contrast, 1, 0)
        self.saturation = interval("saturation", saturation, 1, 0)
        self.hue = interval("hue", hue, 0, -0.5, 0.5)

    @property
    def clamps(self) -> bool:
        return any(vars(self).values())

    def after(self, batch: BatchSpec) -> BatchSpec:
        batch = super().after(batch)
        if self.hue and batch.channels not in (1, 3):
            raise self.refusal(f"images of {batch.channels} channels have no hue. Leave hue out.")
        return batch

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        intervals = vars(self).items()
        return {name: uniform(count, ends, generator).view(-1, 1, 1, 1) for name, ends in intervals if ends}

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        return _Jitter(self, self.draw(count, batch, generator), batch)

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        white = 1 if x.is_floating_point() else batch.white(batch.main)
        if "gain" in params and white > 1:
            # The usual case, in the fewest passes: cut off the levels that would pass white, and multiply only once.
            x = x.float().clamp_(max=params["ceiling"])
            offset = x.mean((2, 3), keepdim=True).mul_(params["pull"]).sum(1, keepdim=True)
            x = x.mul_(params["gain"]).add_(offset).clamp_(0, 1)
        else:
            x = as_float(x, white)
            if self.brightness:
                x = x.mul_(params["brightness"]).clamp_(0, 1)
            if self.contrast:
                x = blend(x, gray_of(x.mean((2, 3), keepdim=True)), params["contrast"])
        if self.saturation and x.shape[1] > 1:
            x = blend(x, gray_of(x), params["saturation"])
        if self.hue and x.shape[1] > 1:
            x = turn_hue(x, params["hue"])
        return x


class _Jitter(Operation):
    """Add the products that only torch needs, so that a kernel's draw does not pay for them."""

    @cached_property
    def on_device(self) -> Params:
        params, batch = self.params, self.batch
        if "brightness" in params and "contrast" in params:
            gain, contrast = params["brightness"] / batch.white(batch.main), params["contrast"]
            weights = gain.new_tensor(_LUMA).view(3, 1, 1) if batch.channels == 3 else 1 / batch.channels
            params = params | {"ceiling": 1 / gain, "gain": gain * contrast, "pull": gain * (1 - contrast) * weights}
        return self.transform.upload(params, batch.device)


class RandomGrayscale(Colouring):
    """Make each sample gray with probability `p`, keeping its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        self.p = Check(self).probability(p)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"chosen": chance(count, self.p, generator)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        if x.shape[1] == 1:
            return x
        x = as_float(x, batch.white(batch.main))
        return pick([x, gray_of(x).expand_as(x).contiguous()], params["chosen"])


class Grayscale(Colouring):
    """Make every sample gray, with `num_output_channels` equal channels, which is 1 or 3."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self.num_output_channels = Check(self).whole("num_output_channels", num_output_channels)
        if num_output_channels not in (1, 3):
            Check(self).refuse("num_output_channels", "1 or 3", num_output_channels)

    def after(self, batch: BatchSpec) -> BatchSpec:
        return super().after(batch).reshaped({batch.main: (self.num_output_channels, *batch.size)})

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        gray = x if x.shape[1] == 1 else gray_of(as_float(x, batch.white(batch.main)))
        return gray.expand(-1, self.num_output_channels, -1, -1).contiguous()
