"""In these transforms each sample takes its own few steps, and pays for no others.

The steps are drawn on the host, so the host knows how many samples of a block take each. A device is never asked.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import permutations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Colour, FieldSpec, Params, Step
from shrinkpack.augment.draws import chance, uniform, up_to
from shrinkpack.augment.ops import levels
from shrinkpack.augment.ops.affine import warp, warp_as_pillow
from shrinkpack.augment.pixels import as_float, planes
from shrinkpack.augment.transform import Operation, Transform
from shrinkpack.boxes import Boxes, undoing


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
    LIFT = 10
    BLUR = 11
    TURN_HUE = 12
    PERMUTE = 13
    WARP_AS_PILLOW = 14
    WARP_AS_PILLOW_BICUBIC = 15


WARPS = (Action.WARP, Action.WARP_AS_PILLOW, Action.WARP_AS_PILLOW_BICUBIC)


_CHANGES: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    Action.BRIGHTEN: levels.brighten,
    Action.SATURATE: levels.saturate,
    Action.CONTRAST: levels.change_contrast,
    Action.SHARPEN: levels.sharpen,
    Action.POSTERIZE: levels.posterize,
    Action.SOLARIZE: levels.solarize,
    Action.AUTOCONTRAST: levels.autocontrast,
    Action.EQUALIZE: levels.equalize,
    Action.LIFT: levels.lift,
    Action.BLUR: levels.soften,
    Action.TURN_HUE: levels.change_hue,
    Action.PERMUTE: levels.permute,
}

INVERT = -1e30  # Solarizing from this threshold inverts every value.


class Stepwise(Transform):
    """`draw` gives "action", of N x steps, and "amounts", of N x steps x 6, which hold a warp's matrix too."""

    interpolation = "nearest"
    fill: Colour | None = None

    @property
    def clamps(self) -> bool:
        return True

    def after(self, batch: BatchSpec) -> BatchSpec:
        if self.moves:
            self.need_one_size(batch)
        else:
            self.need_planes(batch)
        self.need_channels("fill", self.fill, batch.channels)
        return batch

    def prepare(self, count: int, batch: BatchSpec, generator: Generator) -> Step:
        return Steps(self, self.draw(count, batch, generator), batch)

    def follow(self, boxes: Boxes, params: Params, batch: BatchSpec) -> Boxes:
        for actions, amounts in zip(params["action"].numpy().T, params["amounts"].numpy().swapaxes(0, 1), strict=True):
            if (is_warp := np.isin(actions, WARPS)).any():
                sources = np.where(is_warp[:, None, None], amounts.reshape(-1, 2, 3), np.eye(2, 3))
                boxes = boxes.moved(undoing(sources, batch.size)).clipped(batch.size)
        return boxes

    def take_all(self, block: Block, steps: "Steps", start: int) -> Block:
        """Take every step. The block's fields are N x C x H x W, and are floats where a step would make them so."""
        for number in range(steps.params["action"].shape[1]):
            steps.take(number, block, start)
        return block


def white_of(batch: BatchSpec) -> int:
    """Return what torchvision would take for white at this point, which is 1 once the values are floats."""
    return 1 if batch.scaled else batch.white(batch.main)


@dataclass(frozen=True)
class Steps(Operation):
    transform: Stepwise

    @cached_property
    def _actions(self) -> NDArray[np.int64]:
        return self.params["action"].numpy().astype(np.int64)

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """Return the samples of each step in the order of their actions."""
        return np.argsort(self._actions.astype(np.uint8), axis=0, kind="stable")

    @cached_property
    def _ranks(self) -> NDArray[np.int64]:
        """Return action x N + sample for each entry of `_order`."""
        return np.take_along_axis(self._actions, self._order, 0) * len(self._order) + self._order

    @cached_property
    def on_device(self) -> Params:
        return self.transform.upload(self.params | {"order": torch.from_numpy(self._order)}, self.batch.device)

    def __call__(self, block: Block, start: int) -> Block:
        batch, is_smooth = self.batch, self.transform.interpolation != "nearest"
        own = {}
        for name in batch.aligned if self.transform.moves else [batch.main]:
            is_changed = name == batch.main or (is_smooth and not batch.fields[name].is_mask)
            own[name] = planes(as_float(block[name], batch.white(name)) if is_changed else block[name]).contiguous()
        return block | {
            name: x.view(block[name].shape) for name, x in self.transform.take_all(own, self, start).items()
        }

    def take(self, number: int, block: Block, start: int) -> None:
        """Take one step of each sample, in place."""
        batch = self.batch
        for action, drawn in self._groups(number, start, start + len(block[batch.main])):
            index, amounts = drawn - start, self.on_device["amounts"][:, number].index_select(0, drawn)
            for name in block if action in WARPS else [batch.main]:
                x = block[name]
                chosen = x.index_select(0, index)
                if action in WARPS:
                    chosen = self._warp(chosen, name, action, amounts.view(-1, 2, 3))
                else:
                    chosen = _CHANGES[action](chosen, amounts[:, :4, None, None])
                x.index_copy_(0, index, chosen)

    def _warp(self, x: Tensor, name: str, action: Action, matrices: Tensor) -> Tensor:
        transform = self.transform
        field = FieldSpec.of(self.batch, name, transform.fill or 0)
        if action == Action.WARP or field.is_mask:
            return warp(x, matrices, transform.interpolation, field, fades=transform.fill is not None)
        return warp_as_pillow(x, matrices, field, is_bicubic=action == Action.WARP_AS_PILLOW_BICUBIC)

    def _groups(self, number: int, start: int, stop: int) -> Iterator[tuple[Action, Tensor]]:
        for action in list(Action)[1:]:
            first, last = self._ranks[:, number].searchsorted(action * len(self._ranks) + np.array([start, stop]))
            if first < last:
                yield action, self.on_device["order"][first:last, number]


class OneStep(Stepwise):
    """Take the same step with probability `p`."""

    _action: Action

    def __init__(self, p: float = 0.5) -> None:
        self.p = Check(self).probability(p)

    def amounts(self, batch: BatchSpec) -> list[float]:
        return []

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        own = self.amounts(batch)
        amounts = torch.zeros(count, 1, 6, dtype=torch.float32, device="cpu")
        amounts[..., : len(own)] = amounts.new_tensor(own)
        return {"action": chance(count, self.p, generator)[:, None] * self._action, "amounts": amounts}


class RandomSolarize(OneStep):
    """With probability `p`, invert the values from `threshold` up. That is a stored level, or a float up to 1.0."""

    _action = Action.SOLARIZE

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = Check(self).number("threshold", threshold, 0)
        super().__init__(p)

    def amounts(self, batch: BatchSpec) -> list[float]:
        share = torch.tensor(FieldSpec.of(batch, batch.main, self.threshold).fill, dtype=torch.float64, device="cpu")
        return levels.solarize_threshold(share, white_of(batch)).tolist()


class RandomPosterize(OneStep):
    """With probability `p`, keep only the highest `bits` of each value."""

    _action = Action.POSTERIZE

    def __init__(self, bits: int, p: float = 0.5) -> None:
        self.bits = Check(self).whole("bits", bits, 0, 8)
        super().__init__(p)

    def amounts(self, batch: BatchSpec) -> list[float]:
        return levels.posterize_amounts(torch.tensor(self.bits, device="cpu"), white_of(batch)).tolist()


class RandomAdjustSharpness(OneStep):
    """With probability `p`, blur a sample for a `sharpness_factor` below 1, or sharpen it for one above."""

    _action = Action.SHARPEN

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        self.sharpness_factor = float(Check(self).number("sharpness_factor", sharpness_factor, 0))
        super().__init__(p)

    def amounts(self, batch: BatchSpec) -> list[float]:
        return [self.sharpness_factor]


class RandomInvert(OneStep):
    """With probability `p`, make a sample its negative."""

    _action = Action.SOLARIZE

    def amounts(self, batch: BatchSpec) -> list[float]:
        return [INVERT]


class RandomAutocontrast(OneStep):
    """With probability `p`, stretch each channel of a sample from black to white."""

    _action = Action.AUTOCONTRAST


class RandomEqualize(OneStep):
    """With probability `p`, even out the histogram of each channel of a sample."""

    _action = Action.EQUALIZE


class RandomPhotometricDistort(Stepwise):
    """Change a sample's brightness, contrast, saturation, hue and order of channels, as SSD does.

    Args:
        brightness: The (min, max) of its factor.
        contrast: The (min, max) of its factor.
        saturation: The (min, max) of its factor.
        hue: The (min, max) of its shift, in turns.
        p: The chance of each of the five changes.
    """

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        check = Check(self)
        self.brightness = check.interval("brightness", brightness, 0)
        self.contrast = check.interval("contrast", contrast, 0)
        self.saturation = check.interval("saturation", saturation, 0)
        self.hue = check.interval("hue", hue, -0.5, 0.5)
        self.p = check.probability(p)

    def after(self, batch: BatchSpec) -> BatchSpec:
        if batch.channels not in (1, 3):
            raise self.refusal(f"images of {batch.channels} channels have no hue. Use ColorJitter without it.")
        return super().after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        """Contrast comes either second or fifth."""
        steps = (Action.BRIGHTEN, Action.CONTRAST, Action.SATURATE, Action.TURN_HUE, Action.CONTRAST, Action.PERMUTE)
        is_taken = chance(count * len(steps), self.p, generator).view(count, -1)
        is_early = chance(count, 0.5, generator)
        is_taken[:, 4] = is_taken[:, 1] * (1 - is_early)
        is_taken[:, 1] *= is_early
        if batch.channels == 1:
            is_taken[:, [2, 3, 5]] = 0
        amounts = torch.zeros(count, len(steps), 6, dtype=torch.float32, device="cpu")
        for step, interval in enumerate((self.brightness, self.contrast, self.saturation, self.hue, self.contrast)):
            amounts[:, step, 0] = uniform(count, interval, generator)
        amounts[:, -1, :3] = amounts.new_tensor(list(permutations(range(3))))[up_to(count, 5, generator)]
        return {"action": is_taken * is_taken.new_tensor(steps), "amounts": amounts}
