"""These transforms change colours and scales by Albumentations' rules."""

from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Generator, Tensor

from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.draws import uniform, up_to
from shrinkpack.augment.ops.colour import turn_hue
from shrinkpack.augment.ops.normalize import Normalize
from shrinkpack.augment.ops.steps import Action, Stepwise
from shrinkpack.augment.pixels import as_float
from shrinkpack.augment.transform import Photometric, Transform

Interval = tuple[float, float]

_HUES = 180  # OpenCV's 8-bit images have this many, so a hue is only ever turned by whole ones.
_LEAST_CHROMA = 0.5 / 255  # A pixel whose channels differ by less is gray, and gains no saturation.


def _need_gray_or_colour(transform: Transform, batch: BatchSpec) -> None:
    if batch.channels not in (1, 3):
        raise transform.refusal(f"it needs gray or RGB images, and these have {batch.channels} channels. Leave it out.")


class GrayOrColour(Photometric):
    """Take images of one channel or three, with values from black to white."""

    clamps = True

    def after(self, batch: BatchSpec) -> BatchSpec:
        _need_gray_or_colour(self, batch)
        return super().after(batch)


class Curve(Photometric):
    """`draw` gives each sample a "curve": a gain and an offset, whose result is held to 0..1, and then a power."""

    clamps = True

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        gain, offset, _ = params["curve"][:, :, None, None, None].unbind(1)
        return as_float(x, batch.white(batch.main)).mul_(gain).add_(offset).clamp_(0, 1)


@dataclass(eq=False, repr=False)
class BrightnessContrast(Curve):
    """Multiply each sample by 1 plus its `contrast`, and add its `brightness`.

    With `stays_in_range`, both are cut back until no value can pass black or white.
    """

    brightness: Interval
    contrast: Interval
    stays_in_range: bool

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        gain, offset = 1 + uniform(count, self.contrast, generator), uniform(count, self.brightness, generator)
        if self.stays_in_range:
            offset = torch.where(gain > 0, offset.clamp(0, 1), offset.clamp(max=1))
            gain = torch.where(gain > 0, torch.minimum(gain, 1 - offset), torch.maximum(gain, -offset))
        return {"curve": torch.stack([gain, offset, torch.ones_like(gain)], 1)}


@dataclass(eq=False, repr=False)
class Gamma(Curve):
    """Raise each sample to its own `power`."""

    power: Interval

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        power = uniform(count, self.power, generator)
        return {"curve": torch.stack([torch.ones_like(power), torch.zeros_like(power), power], 1)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        return super().change(x, params, batch).pow_(params["curve"][:, 2, None, None, None])


@dataclass(eq=False, repr=False)
class ShiftHsv(GrayOrColour):
    """Add to each sample's hue, of 180 to the turn, and to its saturation and value, of 255. Gray has only a value."""

    hue: Interval
    saturation: Interval
    value: Interval

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        hue, saturation, value = (uniform(count, each, generator) for each in (self.hue, self.saturation, self.value))
        return {"shifts": torch.stack([hue.floor() / _HUES, saturation.trunc() / 255, value.trunc() / 255], 1)}

    def change(self, x: Tensor, params: Params, batch: BatchSpec) -> Tensor:
        x = as_float(x, batch.white(batch.main))
        turn, more_saturation, more_value = params["shifts"][:, :, None, None, None].unbind(1)
        if x.shape[1] == 1:
            return x.add_(more_value).clamp_(0, 1)
        value, least = x.amax(1, keepdim=True), x.amin(1, keepdim=True)
        chroma = value - least
        # The hue alone says how far below the value each channel lies, as a share of the chroma.
        depths = 1 - turn_hue((x - least) / chroma.clamp(min=1e-12), turn)
        saturation = (chroma / value.clamp(min=1e-12) + more_saturation).clamp_(0, 1) * (chroma > _LEAST_CHROMA)
        return (value + more_value).clamp_(0, 1) * (1 - saturation * depths)


@dataclass(eq=False, repr=False)
class ShuffledJitter(Stepwise):
    """Change each sample's brightness, contrast, saturation and hue by its own amounts, and in its own order."""

    brightness: Interval
    contrast: Interval
    saturation: Interval
    hue: Interval

    def after(self, batch: BatchSpec) -> BatchSpec:
        _need_gray_or_colour(self, batch)
        return super().after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        factors = [uniform(count, each, generator) for each in (self.brightness, self.contrast, self.saturation)]
        turns = uniform(count, (self.hue[0] * _HUES, self.hue[1] * _HUES), generator).floor_() / _HUES
        orders = torch.tensor(list(permutations(range(4))), device="cpu")[up_to(count, 23, generator)]
        amounts = turns.new_zeros(count, 4, 6)
        amounts[:, :, 0] = torch.stack([*factors, turns], 1).gather(1, orders)
        actions = orders.new_tensor([Action.BRIGHTEN, Action.CONTRAST, Action.SATURATE, Action.TURN_HUE])[orders]
        is_idle = amounts[:, :, 0] == (actions != Action.TURN_HUE)  # A factor of 1 and a turn of 0 change nothing.
        return {"action": actions.masked_fill_(is_idle, Action.NOTHING), "amounts": amounts}


@dataclass(eq=False, repr=False)
class NormalizeLevels(Normalize):
    """Normalise with a `mean` and a `std` that are shares of the stored value `white`, whatever the dtype."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    white: float

    def after(self, batch: BatchSpec) -> BatchSpec:
        return self._plain(batch).after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        return self._plain(batch).draw(count, batch, generator)

    def _plain(self, batch: BatchSpec) -> Normalize:
        """Return the same on our scale. As in Albumentations, values for channels that the images lack are not used."""
        unit = self.white / (1 if batch.scaled else batch.white(batch.main))
        mean, std = ([value * unit for value in values[: batch.channels]] for values in (self.mean, self.std))
        return Normalize(mean, std)
