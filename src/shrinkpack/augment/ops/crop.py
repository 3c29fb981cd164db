"""These transforms crop and pad."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import PADDING_MODES, Check
from shrinkpack.augment.batch_spec import BatchSpec, FieldSpec, Params
from shrinkpack.augment.crops import CropChain, CropRange, Table
from shrinkpack.augment.draws import up_to
from shrinkpack.augment.pixels import keep_inside
from shrinkpack.augment.transform import Geometric
from shrinkpack.boxes import Floats, scaling
from shrinkpack.fields import Size

Padding = tuple[int, int, int, int]  # left, top, right, bottom
_TABLE_BYTES = 2**20


def sides(padding: int | tuple[int, ...] | None) -> Padding:
    left, top, right, bottom = padding if isinstance(padding, tuple) else (padding or 0,) * 4
    return left, top, right, bottom


class Crop(Geometric):
    """Show a window of each sample, which may reach outside it. A subclass says only where that window can lie."""

    padding_mode = "constant"

    def reach(self, size: Size) -> CropRange:
        """Return the window's size, and its least and greatest corner, in an image of this size."""
        raise NotImplementedError

    def corners(self, params: Params, size: Size) -> tuple[Tensor | int, Tensor | int]:
        """Return the top and the left of each sample's window, or of the one that all have."""
        top, left = self.reach(size).first
        return params.get("top", 0) + top, params.get("left", 0) + left

    def output_size(self, size: Size) -> Size:
        return self.reach(size).size

    def window(self, size: Size, *, flipped: bool) -> CropRange | None:
        """Earlier flips may come after it only if every place is as likely as its mirror image."""
        window = self.reach(size)
        return None if any(_overhang(window, size)) or (flipped and not _is_centred(window, size)) else window

    def matrices(self, params: Params, size: Size) -> Floats:
        if self.padding_mode in ("reflect", "symmetric") and any(_overhang(self.reach(size), size)):
            raise self.cannot_follow(f", since padding_mode='{self.padding_mode}' shows objects a second time")
        return scaling(1, -np.stack(np.broadcast_arrays(*map(np.asarray, self.corners(params, size))), -1))

    def draw_crops(self, chain: CropChain, generator: Generator) -> None:
        sizes, first, last = np.split(chain.for_each(lambda size: sum(self.reach(size), ())), 3, 1)
        chain.crop(self._corners_between(first, last, generator), sizes, self.fill)

    def _corners_between(self, first: Table, last: Table, generator: Generator) -> Table:
        return first

    def move(self, x: Tensor, params: Params, field: FieldSpec) -> Tensor:
        size = x.shape[2], x.shape[3]
        window = self.reach(size)
        padding = _overhang(window, size)
        if params:
            return _padded_windows(x, params["top"], params["left"], window.size, padding, self.padding_mode, field)
        top, left = (max(corner, 0) for corner in window.first)
        height, width = window.size
        return _pad(x, padding, self.padding_mode, field)[:, :, top : top + height, left : left + width].contiguous()


def _margins(window: CropRange, size: Size) -> Padding:
    """Return how far the window stays from each edge of the image, which is negative where it can reach outside."""
    top, left = window.first
    bottom, right = (side - last - kept for side, last, kept in zip(size, window.last, window.size, strict=True))
    return left, top, right, bottom


def _overhang(window: CropRange, size: Size) -> Padding:
    left, top, right, bottom = (max(-margin, 0) for margin in _margins(window, size))
    return left, top, right, bottom


def _is_centred(window: CropRange, size: Size) -> bool:
    left, top, right, bottom = _margins(window, size)
    return (left, top) == (right, bottom)


class Pad(Crop):
    """Pad every sample alike.

    Args:
        padding: One number, (x, y) or (left, top, right, bottom).
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    pads = True

    def __init__(
        self, padding: int | Sequence[int], fill: float | Sequence[float] = 0, padding_mode: str = "constant"
    ) -> None:
        check = Check(self)
        self.padding = check.padding(padding)
        self.fill = check.colour("fill", fill)
        self.padding_mode = check.choice("padding_mode", padding_mode, PADDING_MODES)

    def reach(self, size: Size) -> CropRange:
        left, top, right, bottom = sides(self.padding)
        return CropRange((top + size[0] + bottom, left + size[1] + right), (-top, -left), (-top, -left))

    def window(self, size: Size, *, flipped: bool) -> None:
        """It keeps every pixel, so there is nothing to spare."""


class RandomCrop(Crop):
    """Pad each sample, and then crop it at its own random place.

    Args:
        size: One number, or (height, width).
        padding: One number, (x, y) or (left, top, right, bottom).
        pad_if_needed: Pad an image that is smaller than `size`, instead of refusing it.
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    crops = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.padding = None if padding is None else check.padding(padding) or None
        self.pad_if_needed = check.flag("pad_if_needed", pad_if_needed)
        self.fill = check.colour("fill", fill)
        self.padding_mode = check.choice("padding_mode", padding_mode, PADDING_MODES)

    @property
    def pads(self) -> bool:  # type: ignore[override]
        return self.padding is not None

    def layout(self, size: Size) -> tuple[Padding, tuple[int, int]]:
        """Return the padding, and the greatest (top, left) in the padded image."""
        left, top, right, bottom = sides(self.padding)
        down, across = top + size[0] + bottom - self.size[0], left + size[1] + right - self.size[1]
        if min(down, across) < 0 and not self.pad_if_needed:
            raise self.refusal(
                f"a {self.size[0]}x{self.size[1]} crop does not fit in {size[0]}x{size[1]} images"
                f"{' and their padding' if self.padding else ''}. Crop less, or pass pad_if_needed=True."
            )
        rows, columns = max(-down, 0), max(-across, 0)
        return (left + columns, top + rows, right + columns, bottom + rows), (abs(down), abs(across))

    def reach(self, size: Size) -> CropRange:
        (left, top, _, _), (down, across) = self.layout(size)
        return CropRange(self.size, (-top, -left), (down - top, across - left))

    def inner_sizes(self, size: Size) -> Iterator[Size]:
        (left, top, right, bottom), _ = self.layout(size)
        if left + top + right + bottom > sum(size):
            yield top + size[0] + bottom, left + size[1] + right

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        """The corners count from that of the padded image."""
        _, (down, across) = self.layout(batch.size)
        return {"top": up_to(count, down, generator), "left": up_to(count, across, generator)}

    def _corners_between(self, first: Table, last: Table, generator: Generator) -> Table:
        room = torch.from_numpy(last - first)
        return first + np.stack([up_to(len(room), room[:, axis], generator).numpy() for axis in (0, 1)], 1)


class CenterCrop(Crop):
    """Keep the middle of each sample. `size` is one number or (height, width), and a shorter side is padded."""

    crops = True

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = Check(self).size("size", size)

    def reach(self, size: Size) -> CropRange:
        margins = (side - kept for side, kept in zip(size, self.size, strict=True))
        top, left = (round(margin / 2) if margin >= 0 else -(-margin // 2) for margin in margins)
        return CropRange(self.size, (top, left), (top, left))


def _fold(index: Tensor, side: int, mode: str) -> Tensor:
    """Return the pixel that a padding mode shows at each position, however far outside the image that lies."""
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
        columns = _fold(torch.arange(-left, width + right, device=x.device), width, mode)
        before, after = (
            x.gather(3, part.expand(*x.shape[:3], -1)) for part in (columns[:left], columns[left + width :])
        )
        x = torch.cat([before, x, after], 3)
    if top or bottom:
        x = x.index_select(2, _fold(torch.arange(-top, height + bottom, device=x.device), height, mode))
    return x


def _pad(x: Tensor, padding: Padding, mode: str, field: FieldSpec) -> Tensor:
    if mode != "constant" or not any(padding):
        return extend(x, padding, mode)
    left, top, right, bottom = padding
    count, channels, height, width = x.shape
    padded = x.new_empty(count, channels, top + height + bottom, left + width + right).copy_(field.paint(x))
    padded[:, :, top : top + height, left : left + width] = x
    return padded


def take(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return each sample's own rows and columns. The indices are expanded, and never built at full size."""
    count, channels, _, width = x.shape
    x = x.gather(2, rows[:, None, :, None].expand(count, channels, -1, width))
    return x.gather(3, columns[:, None, None, :].expand(count, channels, x.shape[2], -1))


def _padded_windows(
    x: Tensor, top: Tensor, left: Tensor, size: Size, padding: Padding, mode: str, field: FieldSpec
) -> Tensor:
    if not x.is_cpu:
        y_steps, x_steps = (torch.arange(side, device=x.device) for side in size)
        return take(_pad(x, padding, mode, field), top[:, None] + y_steps, left[:, None] + x_steps)
    if mode == "constant" and any(padding):
        return _copy_and_blank(x, top, left, size, padding, field)
    x = extend(x, padding, mode).contiguous()
    return _copy_windows(x.view(-1), x.shape, top, left, size)


def _windows(flat: Tensor, shape: Sequence[int], size: Size) -> Tensor:
    """View a buffer of C x H x W samples as a window at every offset. The CPU copies such windows in runs."""
    channels, height, width = shape
    span = (channels - 1) * height * width + (size[0] - 1) * width + size[1]
    return flat.as_strided((flat.numel() - span + 1, channels, *size), (1, height * width, width, 1))


def _copy_windows(flat: Tensor, shape: torch.Size, top: Tensor, left: Tensor, size: Size) -> Tensor:
    samples = torch.arange(0, shape.numel(), shape[1:].numel(), device="cpu")
    return _windows(flat, shape[1:], size).index_select(0, samples.add_(top, alpha=shape[3]).add_(left))


def _copy_and_blank(x: Tensor, top: Tensor, left: Tensor, size: Size, padding: Padding, field: FieldSpec) -> Tensor:
    """Pad without making the padding: let windows run over into their neighbours, and then blank what did.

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
    return keep_inside(windows, mask, field.paint(x) if any(field.fill) else None)


@lru_cache(4)
def _inside(image: Size, padding: Padding) -> Tensor:
    """Return the padded image as int8, with every bit set in the image and none in the padding."""
    left, top, right, bottom = padding
    return torch.constant_pad_nd(torch.full(image, -1, dtype=torch.int8, device="cpu"), (left, right, top, bottom))


@lru_cache(4)
def _mask_table(image: Size, padding: Padding, size: Size) -> Tensor:
    """Return the mask of every window, each in one run of memory."""
    return _inside(image, padding).unfold(0, size[0], 1).unfold(1, size[1], 1).reshape(-1, 1, *size).contiguous()
