"""Random numbers for many samples at once, always from the generator that is passed in."""

from math import log
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from shrinkpack.fields import Size

Sizes = Size | tuple[Tensor, Tensor]  # of all samples, or the height and the width of each

_ATTEMPTS = 10  # as in torchvision


def uniform(count: int, interval: tuple[float, float], generator: Generator) -> Tensor:
    return torch.empty(count, dtype=torch.float32, device="cpu").uniform_(*interval, generator=generator)


def chance(count: int, p: float, generator: Generator) -> Tensor:
    """1 with probability p, or else 0."""
    return (uniform(count, (0, 1), generator) < p).long()


def up_to(count: int, most: int | Tensor, generator: Generator) -> Tensor:
    """Whole numbers from 0 to `most` inclusive, which may differ between samples."""
    return torch.randint(2**31, (count,), generator=generator, device="cpu").mul_(most + 1).bitwise_right_shift_(31)


def beta(count: int, alpha: float, generator: Generator) -> Tensor:
    """Beta(alpha, alpha). torch.distributions takes no generator, so this calls the kernel behind it."""
    gamma = torch._standard_gamma(torch.full((2, count), alpha, dtype=torch.float64, device="cpu"), generator)
    return (gamma[0] / gamma.sum(0)).float()


def dirichlet(count: int, parts: int, alpha: float, generator: Generator) -> Tensor:
    """N x parts of shares that add up to 1."""
    gamma = torch._standard_gamma(torch.full((count, parts), alpha, dtype=torch.float64, device="cpu"), generator)
    return (gamma / gamma.sum(1, keepdim=True)).float()


def seeds(count: int, generator: Generator) -> list[int]:
    return torch.randint(2**32, (count,), generator=generator, device="cpu").tolist()


def boxes(
    count: int,
    size: Sizes,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    generator: Generator,
    *,
    sides: tuple[Size, Sizes],
    fallback: tuple[int, int, int, int] | Tensor,
) -> Tensor:
    """(top, left, height, width) with a share `scale` of the area, and a log-uniform `ratio` of width to height.

    A box that is not within `sides`, the least and the greatest size, is drawn again a few times, and then gives
    way to `fallback`.
    """
    least, most = sides
    area = uniform(_ATTEMPTS * count, scale, generator).view(_ATTEMPTS, count) * (size[0] * size[1])
    aspect = uniform(_ATTEMPTS * count, (log(ratio[0]), log(ratio[1])), generator).view(_ATTEMPTS, count).exp_()
    height, width = (area / aspect).sqrt_().round_(), (area * aspect).sqrt_().round_()
    fits = (height >= least[0]) & (height <= most[0]) & (width >= least[1]) & (width <= most[1])
    found, attempt = fits.max(0, keepdim=True)
    height, width = (side.gather(0, attempt).where(found, 0)[0].long() for side in (height, width))
    top, left = up_to(count, size[0] - height, generator), up_to(count, size[1] - width, generator)
    return torch.stack([top, left, height, width], 1).where(found.T, torch.as_tensor(fallback, device="cpu"))


class Window(NamedTuple):
    """The part of an image that a crop keeps. Where that lies inside the image, only its pixels need be read."""

    size: Size
    first: tuple[int, int]  # the least (top, left)
    last: tuple[int, int]

    def draw(self, count: int, generator: Generator) -> Tensor:
        """Each sample's (top, left), as int64 on the CPU."""
        ends = zip(self.first, self.last, strict=True)
        return torch.stack([up_to(count, last - first, generator) + first for first, last in ends], 1)
