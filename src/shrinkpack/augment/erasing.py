"""Random erasing."""

from collections.abc import Sequence

from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.canvas import Canvas
from shrinkpack.augment.draws import boxes, chance
from shrinkpack.augment.noise import draw_keys, normal
from shrinkpack.augment.pixels import as_float, box_mask, keep_inside
from shrinkpack.augment.scene import Params, Scene
from shrinkpack.augment.transform import Photometric


class RandomErasing(Photometric):
    """Overwrites a random box of each sample with probability p. `value="random"` fills it with normal noise."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        check = Check(self)
        self.p = float(check.number("p", p, 0, 1))
        self.scale = check.interval("scale", scale, 0, 1)
        self.ratio = check.positive_interval("ratio", ratio)
        self.value = (
            check.choice("value", value, ("random",)) if isinstance(value, str) else check.colour("value", value)
        )
        self.inplace = check.flag("inplace", inplace)  # accepted for pasted code; the caller's tensor never changes

    def after(self, scene: Scene) -> Scene:
        self.need_channels("value", self.value, scene.channels)
        return super().after(scene)

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        height, width = scene.size
        sides = (0, 0), (height - 1, width - 1)
        ratio = 1 / self.ratio[1], 1 / self.ratio[0]  # torchvision's is height to width here
        box = boxes(count, scene.size, self.scale, ratio, generator, sides=sides, fallback=(0, 0, 0, 0))
        return {"box": box * chance(count, self.p, generator)[:, None], "key": draw_keys(count, generator)}

    def change(self, x: Tensor, params: Params, scene: Scene) -> Tensor:
        kept = box_mask(params["box"], scene.size).bitwise_not_()
        if isinstance(self.value, str):
            x = as_float(x, scene.white(scene.main))
            return keep_inside(x, kept, normal(params["key"], x.shape[1:]).to(x.dtype))
        canvas = Canvas.of(scene, scene.main, self.value)
        return keep_inside(x, kept, canvas.paint(x) if any(canvas.fill) else None)
