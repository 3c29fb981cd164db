"""A Gaussian blur runs across and then down, with weights of its own for each sample."""

from collections.abc import Sequence
from math import ceil

import torch
from torch import Generator, Tensor
from torch.nn.functional import conv2d, pad

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.draws import uniform
from shrinkpack.augment.ops.crop import extend
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.transform import Photometric

_REACH = 5.5  # The taps beyond this many sigmas weigh less than float32 can add to 1.


def _taps(sigma: Tensor, radius: int, reach: Tensor | None) -> Tensor:
    steps = torch.arange(-radius, radius + 1, device=sigma.device, dtype=sigma.dtype)
    exponents = (steps / sigma[:, None]).square_().mul_(-0.5)
    if reach is not None:
        exponents.masked_fill_(steps.abs() > reach[:, None], -torch.inf)
    weights = exponents.softmax(1)
    return weights.masked_fill_(weights < 1e-12, 0)  # Denormal numbers would slow the CPU many times over.


def blur(x: Tensor, sigmas: tuple[Tensor, Tensor], radii: tuple[int, int], reach: Tensor | None = None) -> Tensor:
    """Blur each sample by its own sigmas, across and down. `reach` gives each a smaller radius of its own."""
    (count, channels, height, width), (across, down) = x.shape, radii
    if across < width and down < height:
        padded = pad(x, (across, across, down, down), mode="reflect")
    else:
        padded = extend(x, (across, down, across, down), "reflect")
    # Every plane is a group of one convolution, and so has a kernel of its own.
    groups = count * channels
    sigma_x, sigma_y = (sigma.to(x.dtype)[:, None].expand(-1, channels).reshape(-1) for sigma in sigmas)
    reach = None if reach is None else reach.repeat_interleave(channels)
    blurred = padded.reshape(1, groups, *padded.shape[2:])
    blurred = conv2d(blurred, _taps(sigma_y, down, reach).view(groups, 1, -1, 1), groups=groups)
    blurred = conv2d(blurred, _taps(sigma_x, across, reach).view(groups, 1, 1, -1), groups=groups)
    return blurred.reshape(x.shape)


class GaussianBlur(Photometric):
    """Blur each sample with its own sigma.

    Args:
        kernel_size: One odd number, or (width, height).
        sigma: One number of pixels, or its (min, max).
    """

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        check = Check(self)
        self.kernel_size = check.size("kernel_size", kernel_size)
        if not all(side % 2 for side in self.kernel_size):
            check.refuse("kernel_size", "odd", kernel_size)
        ends = check.items("sigma", sigma, (1, 2))
        self.sigma = check.positive_interval("sigma", (ends[0], ends[-1]))

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return {"sigma": uniform(count, self.sigma, generator).clamp_(min=1e-6)}

    @property
    def radii(self) -> tuple[int, int]:
        """Return the kernel's radius across and its radius down."""
        reach = ceil(_REACH * self.sigma[1])
        return min(self.kernel_size[0] // 2, reach), min(self.kernel_size[1] // 2, reach)

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        return blur(as_float(x, batch.white(batch.main)), (params["sigma"], params["sigma"]), self.radii)
