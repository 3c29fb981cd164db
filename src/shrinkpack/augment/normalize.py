"""Changes of scale."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Generator

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.pixels import as_float, planes
from shrinkpack.augment.scene import Block, Params, Scene
from shrinkpack.augment.transform import Transform


class ToTensor(Transform):
    """Marks where values become floats from 0 to 1. It costs nothing: the conversion waits until it is needed."""

    def after(self, scene: Scene) -> Scene:
        return replace(scene, scaled=True)


class Normalize(Transform):
    """Subtracts `mean` and divides by `std`, on the scale 0..1, in the main image and in paired images."""

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False) -> None:
        check = Check(self)
        self.mean = check.numbers("mean", mean)
        self.std = check.numbers("std", std)
        if not all(self.std):
            check.refuse("std", "other than 0", std)
        self.inplace = check.flag("inplace", inplace)  # accepted for pasted code; the caller's tensor never changes

    @staticmethod
    def targets(scene: Scene) -> list[str]:
        return [name for name in scene.aligned if name == scene.main or scene.fields[name].kind == "image"]

    def after(self, scene: Scene) -> Scene:
        self.need_planes(scene)
        for name in self.targets(scene):
            channels = prod(scene.fields[name].shape[:-2])
            self.need_channels(f"mean, for '{name}',", self.mean, channels)
            self.need_channels(f"std, for '{name}',", self.std, channels)
        return replace(scene, scaled=True, normalized=True)

    def draw(self, count: int, scene: Scene, generator: Generator) -> Params:
        mean, std = (torch.tensor(values, dtype=torch.float64, device="cpu") for values in (self.mean, self.std))
        constants = {"gain": 1 / std, "offset": -mean / std}
        return {name: values.float().view(-1, 1, 1).expand(count, -1, 1, 1) for name, values in constants.items()}

    def apply(self, block: Block, params: Params, scene: Scene) -> Block:
        result = dict(block)
        for name in self.targets(scene):
            x = planes(block[name])
            gain = params["gain"] if x.is_floating_point() else params["gain"] / scene.white(name)
            result[name] = as_float(x, 1).mul_(gain).add_(params["offset"]).reshape(block[name].shape)
        return result
