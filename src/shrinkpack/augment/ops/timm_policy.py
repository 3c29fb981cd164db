"""timm's RandAugment has other operations and magnitudes than torchvision's, and takes each only by chance."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Params
from shrinkpack.augment.draws import chance, uniform, up_to
from shrinkpack.augment.ops.levels import posterize_amounts, solarize_threshold
from shrinkpack.augment.ops.steps import INVERT, Action, Stepwise, white_of
from shrinkpack.fields import Size

_FULL = 10  # At this magnitude an operation has its full strength.
_UNIFORM_FROM = 100  # A greater mstd stands for a magnitude that is uniform from 0.

_ACTIONS = {
    **dict.fromkeys(("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"), Action.WARP),
    "AutoContrast": Action.AUTOCONTRAST,
    "Equalize": Action.EQUALIZE,
    "Invert": Action.SOLARIZE,
    "SolarizeAdd": Action.LIFT,
    "Posterize": Action.POSTERIZE,
    "Solarize": Action.SOLARIZE,
    "Color": Action.SATURATE,
    "Contrast": Action.CONTRAST,
    "Brightness": Action.BRIGHTEN,
    "Sharpness": Action.SHARPEN,
    "Desaturate": Action.SATURATE,
    "GaussianBlur": Action.BLUR,
}
_ALWAYS, _TWO_WAYS = list(_ACTIONS)[:9], list(_ACTIONS)[9:15]


def _weighted(groups: Mapping[float, str]) -> dict[str, float]:
    """A + marks the form of an operation that grows stronger with the magnitude."""
    return {name.replace("+", "Increasing"): weight for weight, names in groups.items() for name in names.split()}


# The operations that each part of a config names. Those with unequal weights are drawn without replacement.
OPERATION_SETS: dict[str, dict[str, float]] = {
    "inc0": dict.fromkeys(_ALWAYS + _TWO_WAYS, 1),
    "inc1": dict.fromkeys(_ALWAYS + [f"{name}Increasing" for name in _TWO_WAYS], 1),
    "t3a": _weighted({1: "Solarize+ Desaturate GaussianBlur"}),
    "t3aw": _weighted(
        {
            6: "Solarize+ Desaturate GaussianBlur",
            3: "Rotate",
            2: "ShearX ShearY",
            1: "Posterize+ AutoContrast Color+ Sharpness+ Contrast+ Brightness+ Equalize Invert",
        }
    ),
    "tweights": _weighted(
        {
            3: "Rotate",
            2: "ShearX ShearY",
            1: "TranslateXRel TranslateYRel",
            0.25: "Color+ Sharpness+ AutoContrast",
            0.05: "Solarize+ SolarizeAdd Contrast+ Brightness+ Equalize Posterize+ Invert",
        }
    ),
}


class _Settings(NamedTuple):
    m: float = _FULL
    n: float = 2
    p: float = 0.5
    mstd: float = 0
    mmax: float = _FULL
    inc: float = 0
    operations: str = ""


class TimmRandAugment(Stepwise):
    """Give each sample timm's version of RandAugment.

    Args:
        config: timm's string, such as "rand-m9-mstd0.5-inc1".
        interpolation: "nearest", "bilinear", "bicubic", or "random" for one of the last two.
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    moves = True

    def __init__(
        self, config: str, interpolation: object = "random", fill: float | Sequence[float] | None = 128
    ) -> None:
        check = Check(self)
        self.config = config
        self.interpolation = check.interpolation(interpolation, ("nearest", "bilinear", "bicubic", "random"))
        self.fill = check.colour("fill", fill)
        self._settings = self._parsed(config)

    def _parsed(self, config: object) -> _Settings:
        check, settings = Check(self), _Settings()
        kind, *parts = str(config).split("-")
        for part in parts:
            if part.startswith("t") and part in OPERATION_SETS:
                settings = settings._replace(operations=part)
            elif number := re.fullmatch(r"(m|n|p|mstd|mmax|inc)(\d+\.?\d*)", part):
                settings = settings._replace(**{number[1]: float(number[2])})  # type: ignore[arg-type]
            else:
                kind = ""
        if kind != "rand":
            check.refuse("config", "'rand' and parts such as -m9, -n2, -p0.5, -mstd0.5, -mmax20, -inc1 or -t3a", config)
        settings = settings._replace(operations=settings.operations or f"inc{int(settings.inc > 0)}")
        weights = OPERATION_SETS[settings.operations]
        check.whole("n", int(settings.n), 0, len(weights) if len(set(weights.values())) > 1 else 100)
        return settings

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        names, layers = list(OPERATION_SETS[self._settings.operations]), int(self._settings.n)
        operation = self._operations(count, layers, generator).reshape(-1)
        strength = self._magnitudes(len(operation), generator).double() / _FULL
        sign = 1 - 2 * chance(len(operation), 0.5, generator)
        amounts = torch.zeros(len(operation), 6, dtype=torch.float32, device="cpu")
        for number, name in enumerate(names):
            rows = (operation == number).nonzero()[:, 0]
            own = _amounts(name, strength[rows], sign[rows], batch)
            amounts[rows, : own.shape[1]] = own.float()
        action = operation.new_tensor([_ACTIONS[name.removesuffix("Increasing")] for name in names])[operation]
        action = torch.where(action == Action.WARP, self._warps(len(action), generator), action)
        action *= chance(len(action), self._settings.p, generator)
        drawn = {"operation": operation, "strength": strength.float(), "action": action, "amounts": amounts}
        return {name: values.view(count, layers, *values.shape[1:]) for name, values in drawn.items()}

    def _operations(self, count: int, layers: int, generator: Generator) -> Tensor:
        weights = list(OPERATION_SETS[self._settings.operations].values())
        if len(set(weights)) == 1 or not layers:
            return up_to(count * layers, len(weights) - 1, generator)
        return torch.multinomial(
            torch.tensor([weights], device="cpu").float().expand(count, -1), layers, generator=generator
        )

    def _magnitudes(self, count: int, generator: Generator) -> Tensor:
        settings = self._settings
        if settings.mstd > _UNIFORM_FROM:
            magnitudes = uniform(count, (0, settings.m), generator)
        else:
            noise = torch.randn(count, generator=generator, dtype=torch.float32, device="cpu")
            magnitudes = noise * settings.mstd + settings.m
        return magnitudes.clamp_(0, settings.mmax or _FULL)

    def _warps(self, count: int, generator: Generator) -> Tensor:
        if self.interpolation == "nearest":
            return torch.full((count,), Action.WARP, device="cpu")
        p = {"bilinear": 0, "bicubic": 1, "random": 0.5}[self.interpolation]
        return torch.where(chance(count, p, generator) > 0, Action.WARP_AS_PILLOW_BICUBIC, Action.WARP_AS_PILLOW)


def _amounts(name: str, strength: Tensor, sign: Tensor, batch: BatchSpec) -> Tensor:
    """Return a row of amounts for each sample. `strength` is 1 at the full magnitude."""
    is_increasing, white = name.endswith("Increasing"), white_of(batch)
    name = name.removesuffix("Increasing")
    if _ACTIONS[name] == Action.WARP:
        return _matrices(name, strength * sign, batch.size)
    match name:
        case "Posterize":
            bits = (4 * strength).floor()
            return posterize_amounts((4 - bits if is_increasing else bits).clamp(0, 8), white)
        case "SolarizeAdd":
            threshold = solarize_threshold(torch.full_like(strength, 128 / 255), white)
            return torch.stack([threshold, (110 * strength).floor().clamp(max=128) / 255], 1)
        case "Solarize":
            level = (256 * strength).floor().clamp(max=256)
            amount = solarize_threshold((256 - level if is_increasing else level) / 255, white)
        case "Invert":
            amount = torch.full_like(strength, INVERT)
        case "Desaturate":
            amount = 0.5 - 0.5 * strength.clamp(max=1)
        case "GaussianBlur":
            amount = 0.1 + 1.9 * strength.clamp(max=1)
        case _:
            amount = (1 + 0.9 * strength * sign).clamp(min=0.1) if is_increasing else 0.1 + 1.8 * strength
    return amount[:, None]


def _matrices(name: str, strength: Tensor, size: Size) -> Tensor:
    """Return the matrices from each pixel to its source, both from the middle. A shear keeps the top left still."""
    height, width = size
    matrices = strength.new_tensor([1, 0, 0, 0, 1, 0]).repeat(len(strength), 1)
    match name:
        case "Rotate":
            angle = (30 * strength).deg2rad()
            matrices[:, [0, 1, 3, 4]] = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1)
        case "ShearX":
            matrices[:, 1], matrices[:, 2] = 0.3 * strength, 0.3 * strength * height / 2
        case "ShearY":
            matrices[:, 3], matrices[:, 5] = 0.3 * strength, 0.3 * strength * width / 2
        case "TranslateXRel":
            matrices[:, 2] = 0.45 * strength * width
        case "TranslateYRel":
            matrices[:, 5] = 0.45 * strength * height
    return matrices
