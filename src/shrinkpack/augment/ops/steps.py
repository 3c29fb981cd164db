"""Transforms in which each sample takes its own few steps, and pays for no others.

The steps are drawn on the host, so the host knows how many samples of a block take each. A device is never asked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Colour, FieldSpec, Params, Step
from shrinkpack.augment.draws import chance
from shrinkpack.augment.ops import levels
from shrinkpack.augment.ops.affine import warp
from shrinkpack.augment.pixels import as_float, planes
from shrinkpack.augment.transform import Operation, Transform


class Action(IntEnum):
    NOTHING = 0
    WARP = 1
    BRIGHTEN = 2
    SATURATE = 3
    CONTRAST = 4
    SHARPEN = 5
    POSTERIZE = 6
    SOLARIZE = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9


_CHANGES: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    Action.BRIGHTEN: levels.brighten,
    Action.SATURATE: levels.saturate,
    Action.CONTRAST: levels.change_contrast,
    Action.SHARPEN: levels.sharpen,
    Action.POSTERIZE: levels.posterize,
    Action.SOLARIZE: levels.solarize,
    Action.AUTOCONTRAST: levels.autocontrast,
    Action.EQUALIZE: levels.equalize,
}

INVERT = -1e30  # as a threshold for solarizing


class Stepwise(Transform):
    """`draw` gives "action", of N x steps, and "amounts", of N x steps x 6, which hold a warp's matrix too."""

    interpolation = "nearest"
    fill: Colour | None = None

    def after(self, scene: BatchSpec) -> BatchSpec:
        self.need_one_size(scene) if self.moves else self.need_planes(scene)
        self.need_channels("fill", self.fill, scene.channels)
        return scene

    def prepare(self, count: int, scene: BatchSpec, generator: Generator) -> Step:
        return Steps(self, self.draw(count, scene, generator), scene)

    def run(self, block: Block, steps: "Steps", start: int) -> Block:
        """The block's fields are N x C x H x W, and are floats where a step would make them so."""
        for number in range(steps.params["action"].shape[1]):
            steps.take(number, block, start)
        return block


def white_of(scene: BatchSpec) -> int:
    """What torchvision would take for white at this point: 1 once the values are floats."""
    return 1 if scene.scaled else scene.white(scene.main)


@dataclass(frozen=True)
class Steps(Operation):
    transform: Stepwise

    @cached_property
    def _actions(self) -> NDArray[np.int64]:
        return self.params["action"].numpy()

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """For each step, the samples in the order of their actions."""
        return np.argsort(self._actions.astype(np.uint8), axis=0, kind="stable")

    @cached_property
    def _ranks(self) -> NDArray[np.int64]:
        """Action x N + sample, for each of those."""
        return np.take_along_axis(self._actions, self._order, 0) * len(self._order) + self._order

    @cached_property
    def on_device(self) -> Params:
        return self.transform.upload(self.params | {"order": torch.from_numpy(self._order)}, self.scene.device)

    def __call__(self, block: Block, start: int) -> Block:
        scene, is_smooth = self.scene, self.transform.interpolation != "nearest"
        own = {}
        for name in scene.aligned if self.transform.moves else [scene.main]:
            is_changed = name == scene.main or (is_smooth and not scene.fields[name].is_mask)
            own[name] = planes(as_float(block[name], scene.white(name)) if is_changed else block[name]).contiguous()
        return block | {name: x.view(block[name].shape) for name, x in self.transform.run(own, self, start).items()}

    def take(self, number: int, block: Block, start: int) -> None:
        """One step of each sample, in place."""
        scene, transform = self.scene, self.transform
        for action, drawn in self._groups(number, start, start + len(block[scene.main])):
            index, amounts = drawn - start, self.on_device["amounts"][:, number].index_select(0, drawn)
            for name, x in block.items() if action == Action.WARP else [(scene.main, block[scene.main])]:
                chosen = x.index_select(0, index)
                if action == Action.WARP:
                    canvas = FieldSpec.of(scene, name, transform.fill or 0)
                    chosen = warp(
                        chosen,
                        amounts.view(-1, 2, 3),
                        transform.interpolation,
                        canvas,
                        fades=transform.fill is not None,
                    )
                else:
                    chosen = _CHANGES[action](chosen, amounts[:, :4, None, None])
                x.index_copy_(0, index, chosen)

    def _groups(self, number: int, start: int, stop: int) -> Iterator[tuple[Action, Tensor]]:
        for action in list(Action)[1:]:
            first, last = self._ranks[:, number].searchsorted(action * len(self._ranks) + np.array([start, stop]))
            if first < last:
                yield action, self.on_device["order"][first:last, number]


class OneStep(Stepwise):
    """Takes the same step with probability p."""

    _action: Action

    def __init__(self, p: float = 0.5) -> None:
        self.p = float(Check(self).number("p", p, 0, 1))

    def amounts(self, scene: BatchSpec) -> list[float]:
        return []

    def draw(self, count: int, scene: BatchSpec, generator: Generator) -> Params:
        amounts = torch.tensor([*self.amounts(scene), *[0] * 6][:6], dtype=torch.float32, device="cpu")
        return {
            "action": chance(count, self.p, generator)[:, None] * self._action,
            "amounts": amounts.repeat(count, 1, 1),
        }


class RandomSolarize(OneStep):
    """With probability p, inverts the values from `threshold` up. That is a stored level, or a float up to 1.0."""

    _action = Action.SOLARIZE

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = Check(self).number("threshold", threshold, 0)
        super().__init__(p)

    def amounts(self, scene: BatchSpec) -> list[float]:
        share = torch.tensor(FieldSpec.of(scene, scene.main, self.threshold).fill, dtype=torch.float64, device="cpu")
        return levels.solarize_threshold(share, white_of(scene)).tolist()


class RandomPosterize(OneStep):
    """With probability p, keeps only that many bits of each value."""

    _action = Action.POSTERIZE

    def __init__(self, bits: int, p: float = 0.5) -> None:
        self.bits = Check(self).whole("bits", bits, 0, 8)
        super().__init__(p)

    def amounts(self, scene: BatchSpec) -> list[float]:
        return levels.posterize_amounts(torch.tensor(self.bits, device="cpu"), white_of(scene)).tolist()


class RandomAdjustSharpness(OneStep):
    """With probability p, blurs a sample for a factor below 1, and sharpens it for one above."""

    _action = Action.SHARPEN

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        self.sharpness_factor = float(Check(self).number("sharpness_factor", sharpness_factor, 0))
        super().__init__(p)

    def amounts(self, scene: BatchSpec) -> list[float]:
        return [self.sharpness_factor]


class RandomInvert(OneStep):
    """With probability p, makes a sample its negative."""

    _action = Action.SOLARIZE

    def amounts(self, scene: BatchSpec) -> list[float]:
        return [INVERT]


class RandomAutocontrast(OneStep):
    """With probability p, stretches each channel of a sample from black to white."""

    _action = Action.AUTOCONTRAST


class RandomEqualize(OneStep):
    """With probability p, evens out the histogram of each channel of a sample."""

    _action = Action.EQUALIZE
