"""Padding, and cutting a different window out of each sample."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from shrinkpack.augment.canvas import Canvas
from shrinkpack.augment.pixels import keep_inside
from shrinkpack.augment.scene import Size

Padding = tuple[int, int, int, int]  # left, top, right, bottom
_TABLE_BYTES = 2**20


def fold(index: Tensor, side: int, mode: str) -> Tensor:
    """The pixel that a padding mode shows at each position, however far outside 0..side it lies."""
    if mode == "edge" or side == 1:
        return index.clamp(0, side - 1)
    period = 2 * side - 2 if mode == "reflect" else 2 * side
    index = index.remainder(period)
    return torch.minimum(index, period - (mode == "symmetric") - index)


def extend(x: Tensor, padding: Padding, mode: str) -> Tensor:
    """Pad with the image's own pixels: by edge, reflect or symmetric."""
    left, top, right, bottom = padding
    height, width = x.shape[-2:]
    if left or right:
        columns = fold(torch.arange(-left, width + right, device=x.device), width, mode)
        before, after = (
            x.gather(3, part.expand(*x.shape[:3], -1)) for part in (columns[:left], columns[left + width :])
        )
        x = torch.cat([before, x, after], 3)
    if top or bottom:
        x = x.index_select(2, fold(torch.arange(-top, height + bottom, device=x.device), height, mode))
    return x


def pad(x: Tensor, padding: Padding, mode: str, canvas: Canvas) -> Tensor:
    if mode != "constant" or not any(padding):
        return extend(x, padding, mode)
    left, top, right, bottom = padding
    count, channels, height, width = x.shape
    padded = x.new_empty(count, channels, top + height + bottom, left + width + right).copy_(canvas.paint(x))
    padded[:, :, top : top + height, left : left + width] = x
    return padded


def take(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each sample's own rows and columns. The indices are expanded, never built at full size."""
    count, channels, _, width = x.shape
    x = x.gather(2, rows[:, None, :, None].expand(count, channels, -1, width))
    return x.gather(3, columns[:, None, None, :].expand(count, channels, x.shape[2], -1))


def cut(x: Tensor, top: Tensor, left: Tensor, size: Size, padding: Padding, mode: str, canvas: Canvas) -> Tensor:
    """A window of each padded sample."""
    if not x.is_cpu:
        y_steps, x_steps = (torch.arange(side, device=x.device) for side in size)
        return take(pad(x, padding, mode, canvas), top[:, None] + y_steps, left[:, None] + x_steps)
    if mode == "constant" and any(padding):
        return _cut_and_blank(x, top, left, size, padding, canvas)
    x = extend(x, padding, mode).contiguous()
    return _copy_windows(x.view(-1), x.shape, top, left, size)


def _windows(flat: Tensor, shape: Sequence[int], size: Size) -> Tensor:
    """A view of a buffer of C x H x W samples, with a window at every offset. The CPU copies its items in runs."""
    channels, height, width = shape
    span = (channels - 1) * height * width + (size[0] - 1) * width + size[1]
    return flat.as_strided((flat.numel() - span + 1, channels, *size), (1, height * width, width, 1))


def _copy_windows(flat: Tensor, shape: torch.Size, top: Tensor, left: Tensor, size: Size) -> Tensor:
    samples = torch.arange(0, shape.numel(), shape[1:].numel(), device="cpu")
    return _windows(flat, shape[1:], size).index_select(0, samples.add_(top, alpha=shape[3]).add_(left))


def _cut_and_blank(x: Tensor, top: Tensor, left: Tensor, size: Size, padding: Padding, canvas: Canvas) -> Tensor:
    """Constant padding without making it: let windows run over into their neighbours, then blank what did.

    A window as large as its image is then a single run of memory.
    """
    height, width = x.shape[-2:]
    before, after = padding[1] * width + padding[0], padding[3] * width + padding[2]
    guarded = x.new_empty(before + x.numel() + after)
    guarded[before : before + x.numel()] = x.reshape(-1)
    windows = _copy_windows(guarded, x.shape, top, left, size)

    inside = _inside((height, width), padding)
    tops, lefts = inside.shape[0] - size[0] + 1, inside.shape[1] - size[1] + 1
    if tops * lefts * size[0] * size[1] <= _TABLE_BYTES:
        mask = _mask_table((height, width), padding, size).index_select(0, left.add(top, alpha=lefts))
    else:
        mask = _windows(inside.view(-1), (1, *inside.shape), size).index_select(0, left.add(top, alpha=inside.shape[1]))
    return keep_inside(windows, mask, canvas.paint(x) if any(canvas.fill) else None)


@lru_cache(4)
def _inside(image: Size, padding: Padding) -> Tensor:
    """The padded image as int8, with every bit set in the image and none in the padding."""
    left, top, right, bottom = padding
    return torch.constant_pad_nd(torch.full(image, -1, dtype=torch.int8, device="cpu"), (left, right, top, bottom))


@lru_cache(4)
def _mask_table(image: Size, padding: Padding, size: Size) -> Tensor:
    """The mask of every window, each in one run of memory."""
    return _inside(image, padding).unfold(0, size[0], 1).unfold(1, size[1], 1).reshape(-1, 1, *size).contiguous()
