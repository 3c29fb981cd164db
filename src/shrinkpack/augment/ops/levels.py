"""Policies choose among these changes of value.

Each takes N x C x H x W floats from 0 to 1, which it may overwrite, and a row of amounts for each sample.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from shrinkpack.augment.ops.blur import blur
from shrinkpack.augment.ops.colour import blend, gray_of, turn_hue

SOFTENING_RADIUS = 11  # This is enough for a sigma of 2.


def brighten(x: Tensor, amounts: Tensor) -> Tensor:
    return x.mul_(amounts[:, :1]).clamp_(0, 1)


def saturate(x: Tensor, amounts: Tensor) -> Tensor:
    return blend(x, gray_of(x), amounts[:, :1]) if x.shape[1] > 1 else x


def change_contrast(x: Tensor, amounts: Tensor) -> Tensor:
    return blend(x, gray_of(x.mean((2, 3), keepdim=True)), amounts[:, :1])


def sharpen(x: Tensor, amounts: Tensor) -> Tensor:
    """Move away from, or towards, a mean of 3 x 3 pixels in which the middle counts five times. The border stays."""
    if min(x.shape[-2:]) < 3:
        return x
    inner = x[..., 1:-1, 1:-1]
    inner.add_(avg_pool2d(x, 3, 1).sub_(inner).mul_((1 - amounts[:, :1]) * (9 / 13)))
    return x.clamp_(0, 1)


def posterize(x: Tensor, amounts: Tensor) -> Tensor:
    gain, offset, last, height = amounts.split(1, 1)
    return x.mul_(gain).add_(offset).floor_().clamp_(min=0).clamp_(max=last).mul_(height)


def posterize_amounts(bits: Tensor, white: int) -> Tensor:
    """Levels lose their low bits. Floats fall to the lower end of one of 2^bits equal steps."""
    steps = 2 ** bits.float()
    levels = (white + 1) / steps  # A step has this many.
    amounts = (
        (white / levels, 0.5 / levels, steps - 1, levels / white)
        if white > 1
        else (steps, 0 * steps, steps - 1, 1 / steps)
    )
    return torch.stack(amounts, -1)


def solarize(x: Tensor, amounts: Tensor) -> Tensor:
    return torch.where(x >= amounts[:, :1], 1 - x, x)


def solarize_threshold(share: Tensor, white: int) -> Tensor:
    """Return a threshold half way between two levels, so that rounding decides nothing."""
    return ((share.double() * white).float().ceil() - 0.5) / white if white > 1 else share.float()


def autocontrast(x: Tensor, amounts: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    varies = high > low
    return x.sub_(low * varies).div_(torch.where(varies, high - low, 1)).clamp_(0, 1)


def equalize(x: Tensor, amounts: Tensor) -> Tensor:
    """Spread 256 levels by their counts, leaving out the count of the brightest, as Pillow does."""
    levels = x.flatten(2).mul(255.999).nan_to_num_().clamp_(0, 255).long()
    ones = torch.ones((), dtype=torch.int32, device=x.device).expand_as(levels)
    counts = ones.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, ones)
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    spread = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp_(max=255)
    table = torch.where(step > 0, spread, torch.arange(256, device=x.device)).to(x.dtype).mul_(1 / 255)
    return table.gather(2, levels).view(x.shape)


def lift(x: Tensor, amounts: Tensor) -> Tensor:
    """Add the second amount to the values below the first."""
    return torch.where(x < amounts[:, :1], (x + amounts[:, 1:2]).clamp_(0, 1), x)


def soften(x: Tensor, amounts: Tensor) -> Tensor:
    sigma = amounts[:, 0, 0, 0]
    return blur(x, (sigma, sigma), (SOFTENING_RADIUS, SOFTENING_RADIUS))


def change_hue(x: Tensor, amounts: Tensor) -> Tensor:
    return turn_hue(x, amounts[:, :1]) if x.shape[1] > 1 else x


def permute(x: Tensor, amounts: Tensor) -> Tensor:
    """The amounts say where each of three channels comes from."""
    return x.gather(1, amounts[:, :3].long().expand_as(x))
