"""These functions convert between stored and float values, and combine tensors without arithmetic."""

from importlib import import_module
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """Send a host tensor that nobody will change. A copy from pageable memory may wait for the GPU, so it is pinned."""
    if device.type != "cuda":
        return x.to(device)
    with torch.cuda.device(device):  # A new thread starts on GPU 0, and pinning would open a context there.
        return torch.empty_like(x, pin_memory=True).copy_(x).to(device, non_blocking=True)


def planes(x: Tensor) -> Tensor:
    """View any field with two axes or more as N x C x H x W."""
    return x if x.ndim == 4 else x.reshape(len(x), -1, *x.shape[-2:])


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value for each sample to broadcast over `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def as_float(x: Tensor, white: int) -> Tensor:
    """Return integers as float32 with `white` at 1. Floats are already on that scale, and only gain precision."""
    if x.is_floating_point():
        return x if x.dtype == torch.float64 else x.float()
    return x.float() if white == 1 else x.float().mul_(1 / white)


def as_stored(x: Tensor, dtype: torch.dtype, white: int) -> Tensor:
    """Undo `as_float`, with rounding. This may overwrite `x`."""
    if dtype.is_floating_point or not x.is_floating_point():
        return x.to(dtype)
    if dtype == torch.bool:
        return x >= 0.5
    x = x.mul_(white).round_().clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    # On the CPU only the conversion to int32 is vectorised, so two steps are quicker than one.
    return (x.int() if dtype.itemsize < 4 else x).to(dtype)


def holds(dtype: torch.dtype, value: int) -> bool:
    return dtype != torch.bool and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Return float32 rows. Unlike torch's function, this never looks at the values on the host."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def has_pillow_mode(dtype: str, channels: int) -> bool:
    return channels <= 4 if dtype == "uint8" else channels == 1 and dtype in ("uint16", "float32")


def as_pillow(pixels: NDArray[Any]) -> Any:
    """Return C x H x W pixels as a Pillow image. Only then is Pillow imported."""
    image = import_module("PIL.Image")
    if len(pixels) == 3 and pixels[0].flags.c_contiguous:  # Pillow interleaves planes far more quickly than numpy.
        return image.merge("RGB", [image.fromarray(plane) for plane in pixels])
    return image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def pick(options: list[Tensor], choice: Tensor) -> Tensor:
    """Take sample i from `options[choice[i]]`. Copying whole samples is many times quicker than `where`."""
    count = len(choice)
    return torch.cat(options).index_select(0, torch.arange(count, device=choice.device).add_(choice, alpha=count))


def box_mask(box: Tensor, size: tuple[int, int]) -> Tensor:
    """Return N x 1 x H x W of int8, with every bit set inside each (top, left, height, width) and none outside."""
    top, left, height, width = box[:, :, None].unbind(1)
    y, x = (torch.arange(side, device=box.device) for side in size)
    rows, columns = (y >= top) & (y < top + height), (x >= left) & (x < left + width)
    # Each line of a mask is either blank or its sample's columns, so lines can be copied whole.
    lines = torch.cat([torch.zeros_like(columns[:1]), columns]).to(torch.int8).neg_()
    line = torch.arange(1, len(box) + 1, device=box.device)[:, None] * rows
    return lines.index_select(0, line.view(-1)).view(len(box), 1, *size)


def keep_inside(x: Tensor, mask: Tensor, outside: Tensor | None) -> Tensor:
    """Keep `x` where the int8 mask has its bits set, and elsewhere take `outside`, or zero. Overwrites `x`.

    Bitwise operations are exact for every dtype and, unlike `where`, vectorised on the CPU.
    """
    bits = x.view(_BITS[x.element_size()])
    if outside is None:
        return bits.bitwise_and_(mask).view(x.dtype)
    other = outside.view(bits.dtype)
    return bits.bitwise_xor_(other).bitwise_and_(mask).bitwise_xor_(other).view(x.dtype)
