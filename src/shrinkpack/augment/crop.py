"""Crops and padding."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import PADDING_MODES, Check
from shrinkpack.augment.canvas import Canvas
from shrinkpack.augment.draws import up_to
from shrinkpack.augment.scene import Params, Scene, Size
from shrinkpack.augment.transform import Geometric
from shrinkpack.augment.windows import Padding, cut, pad


class Window(NamedTuple):
    """A crop that needs no padding, so that only its pixels need be read."""

    size: Size
    first: tuple[int, int]  # the least (top, left)
    last: tuple[int, int]

    def draw(self, count: int, generator: Generator) -> Tensor:
        """Each sample's (top, left), as int64 on the CPU."""
        ends = zip(self.first, self.last, strict=True)
        return torch.stack([up_to(count, last - first, generator) + first for first, last in ends], 1)


def sides(padding: int | tuple[int, ...] | None) -> Padding:
    left, top, right, bottom = padding if isinstance(padding, tuple) else (padding or 0,) * 4
    return left, top, right, bottom


class Pad(Geometric):
    """Pads every sample alike."""

    def __init__(
        self, padding: int | Sequence[int], fill: float | Sequence[float] = 0, padding_mode: str = "constant"
    ) -> None:
        check = Check(self)
        self.padding = check.padding(padding)
        self.fill = check.colour("fill", fill)
        self.padding_mode = check.choice("padding_mode", padding_mode, PADDING_MODES)

    def output_size(self, size: Size) -> Size:
        left, top, right, bottom = sides(self.padding)
        return top + size[0] + bottom, left + size[1] + right

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        return pad(x, sides(self.padding), self.padding_mode, canvas)


class RandomCrop(Geometric):
    """Pads, then cuts each sample at its own random place."""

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

    def layout(self, size: Size) -> tuple[Padding, tuple[int, int]]:
        """The padding, and the greatest (top, left) in the padded image."""
        left, top, right, bottom = sides(self.padding)
        down, across = top + size[0] + bottom - self.size[0], left + size[1] + right - self.size[1]
        if min(down, across) < 0 and not self.pad_if_needed:
            raise self.refusal(
                f"a {self.size[0]}x{self.size[1]} crop does not fit in {size[0]}x{size[1]} images"
                f"{' and their padding' if self.padding else ''}. Crop less, or pass pad_if_needed=True."
            )
        rows, columns = max(-down, 0), max(-across, 0)
        return (left + columns, top + rows, right + columns, bottom + rows), (abs(down), abs(across))

    def output_size(self, size: Size) -> Size:
        self.layout(size)
        return self.size

    def window(self, size: Size, *, flipped: bool) -> Window | None:
        """The crop as a window. Every place is as likely as its mirror image, so earlier flips may come after it."""
        padding, last = self.layout(size)
        return None if any(padding) else Window(self.size, (0, 0), last)

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        _, (down, across) = self.layout(scene.size)
        return {"top": up_to(count, down, generator), "left": up_to(count, across, generator)}

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        padding, _ = self.layout((x.shape[2], x.shape[3]))
        return cut(x, params["top"], params["left"], self.size, padding, self.padding_mode, canvas)


class CenterCrop(Geometric):
    """Cuts out the middle, padding a side that is too short."""

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = Check(self).size("size", size)

    def output_size(self, size: Size) -> Size:
        return self.size

    def window(self, size: Size, *, flipped: bool) -> Window | None:
        """The crop as a window. With an odd margin it is off centre, and earlier flips cannot come after it."""
        margins = size[0] - self.size[0], size[1] - self.size[1]
        if any(margin < 0 or (flipped and margin % 2) for margin in margins):
            return None
        corner = round(margins[0] / 2), round(margins[1] / 2)
        return Window(self.size, corner, corner)

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        rows, columns = max(self.size[0] - x.shape[2], 0), max(self.size[1] - x.shape[3], 0)
        x = pad(x, (columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2), "constant", canvas)
        top, left = round((x.shape[2] - self.size[0]) / 2), round((x.shape[3] - self.size[1]) / 2)
        return x[:, :, top : top + self.size[0], left : left + self.size[1]].contiguous()
