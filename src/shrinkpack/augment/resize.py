"""Resizing."""

from collections.abc import Sequence

from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.canvas import Canvas
from shrinkpack.augment.draws import boxes
from shrinkpack.augment.resampling import MODES, resize, resize_boxes
from shrinkpack.augment.scene import Params, Scene, Size
from shrinkpack.augment.transform import Geometric


class Resize(Geometric):
    """Resizes to (height, width). One number is the shorter side, and `max_size` then bounds the longer."""

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: object = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.max_size = None if max_size is None else check.whole("max_size", max_size)
        self.size: int | Size | None = None
        if size is not None or max_size is None:
            sides = check.size("size", size)
            self.size = sides if len(check.items("size", size)) == 2 else sides[0]
        if self.max_size and self.size and (isinstance(self.size, tuple) or self.max_size <= self.size):
            check.refuse("max_size", "above size, which must then be one number", max_size)
        self.interpolation = check.interpolation(interpolation, MODES)
        self.antialias = antialias is not None and check.flag("antialias", antialias)

    def output_size(self, size: Size) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = sorted(size)
        if self.size:
            short, long = self.size, int(self.size * long / short)
        if self.max_size and (long > self.max_size or not self.size):
            short, long = max(int(self.max_size * short / long), 1), self.max_size
        return (long, short) if size[1] <= size[0] else (short, long)

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        return resize(x, self.output_size((x.shape[2], x.shape[3])), self.interpolation, self.antialias, canvas)


class RandomResizedCrop(Geometric):
    """Cuts from each sample a box of random area and shape, and resizes it."""

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: object = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        check = Check(self)
        self.size = check.size("size", size)
        self.scale = check.interval("scale", scale, 0)
        self.ratio = check.positive_interval("ratio", ratio)
        self.interpolation = check.interpolation(interpolation, MODES)
        self.antialias = antialias is not None and check.flag("antialias", antialias)

    def output_size(self, size: Size) -> Size:
        return self.size

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        size = scene.size
        # Where no draw fits: the largest central box of an allowed shape.
        height = max(min(size[0], round(size[1] / self.ratio[0])), 1)
        width = max(min(size[1], round(size[0] * self.ratio[1])), 1)
        central = (size[0] - height) // 2, (size[1] - width) // 2, height, width
        return {"box": boxes(count, size, self.scale, self.ratio, generator, sides=((1, 1), size), fallback=central)}

    def move(self, x: Tensor, params: Params, canvas: Canvas) -> Tensor:
        return resize_boxes(x, params["box"], self.size, self.interpolation, self.antialias, canvas)
