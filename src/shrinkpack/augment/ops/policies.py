"""These policies have the operations and the magnitudes that they have in torchvision."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.augment.arguments import Check
from shrinkpack.augment.batch_spec import BatchSpec, Block, Params
from shrinkpack.augment.draws import chance, dirichlet, uniform, up_to
from shrinkpack.augment.ops.affine import inverse_matrices
from shrinkpack.augment.ops.levels import posterize_amounts, solarize_threshold
from shrinkpack.augment.ops.steps import INVERT, Action, Steps, Stepwise, white_of
from shrinkpack.errors import some
from shrinkpack.fields import Size

Fill = float | Sequence[float] | None

# In this order, each policy draws from a run of them.
OPERATIONS = {
    "Identity": Action.NOTHING,
    **dict.fromkeys(("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"), Action.WARP),
    "Posterize": Action.POSTERIZE,
    "Solarize": Action.SOLARIZE,
    "AutoContrast": Action.AUTOCONTRAST,
    "Equalize": Action.EQUALIZE,
    "Brightness": Action.BRIGHTEN,
    "Color": Action.SATURATE,
    "Contrast": Action.CONTRAST,
    "Sharpness": Action.SHARPEN,
    "Invert": Action.SOLARIZE,
}
_NUMBERS = {name: number for number, name in enumerate(OPERATIONS)}

# The policies that Cubuk et al. found ("AutoAugment", CVPR 2019): 25 pairs, each of OPERATION:CHANCE[:MAGNITUDE].
_LEARNT = {
    "imagenet": """
        Posterize:0.4:8 Rotate:0.6:9, Solarize:0.6:5 AutoContrast:0.6, Equalize:0.8 Equalize:0.6,
        Posterize:0.6:7 Posterize:0.6:6, Equalize:0.4 Solarize:0.2:4, Equalize:0.4 Rotate:0.8:8,
        Solarize:0.6:3 Equalize:0.6, Posterize:0.8:5 Equalize:1, Rotate:0.2:3 Solarize:0.6:8,
        Equalize:0.6 Posterize:0.4:6, Rotate:0.8:8 Color:0.4:0, Rotate:0.4:9 Equalize:0.6,
        Equalize:0 Equalize:0.8, Invert:0.6 Equalize:1, Color:0.6:4 Contrast:1:8, Rotate:0.8:8 Color:1:2,
        Color:0.8:8 Solarize:0.8:7, Sharpness:0.4:7 Invert:0.6, ShearX:0.6:5 Equalize:1,
        Color:0.4:0 Equalize:0.6, Equalize:0.4 Solarize:0.2:4, Solarize:0.6:5 AutoContrast:0.6,
        Invert:0.6 Equalize:1, Color:0.6:4 Contrast:1:8, Equalize:0.8 Equalize:0.6
    """,
    "cifar10": """
        Invert:0.1 Contrast:0.2:6, Rotate:0.7:2 TranslateX:0.3:9, Sharpness:0.8:1 Sharpness:0.9:3,
        ShearY:0.5:8 TranslateY:0.7:9, AutoContrast:0.5 Equalize:0.9, ShearY:0.2:7 Posterize:0.3:7,
        Color:0.4:3 Brightness:0.6:7, Sharpness:0.3:9 Brightness:0.7:9, Equalize:0.6 Equalize:0.5,
        Contrast:0.6:7 Sharpness:0.6:5, Color:0.7:7 TranslateX:0.5:8, Equalize:0.3 AutoContrast:0.4,
        TranslateY:0.4:3 Sharpness:0.2:6, Brightness:0.9:6 Color:0.2:8, Solarize:0.5:2 Invert:0,
        Equalize:0.2 AutoContrast:0.6, Equalize:0.2 Equalize:0.6, Color:0.9:9 Equalize:0.6,
        AutoContrast:0.8 Solarize:0.2:8, Brightness:0.1:3 Color:0.7:0, Solarize:0.4:5 AutoContrast:0.9,
        TranslateY:0.9:9 TranslateY:0.7:9, AutoContrast:0.9 Solarize:0.8:3, Equalize:0.8 Invert:0.1,
        TranslateY:0.7:9 AutoContrast:0.9
    """,
    "svhn": """
        ShearX:0.9:4 Invert:0.2, ShearY:0.9:8 Invert:0.7, Equalize:0.6 Solarize:0.6:6, Invert:0.9 Equalize:0.6,
        Equalize:0.6 Rotate:0.9:3, ShearX:0.9:4 AutoContrast:0.8, ShearY:0.9:8 Invert:0.4,
        ShearY:0.9:5 Solarize:0.2:6, Invert:0.9 AutoContrast:0.8, Equalize:0.6 Rotate:0.9:3,
        ShearX:0.9:4 Solarize:0.3:3, ShearY:0.8:8 Invert:0.7, Equalize:0.9 TranslateY:0.6:6,
        Invert:0.9 Equalize:0.6, Contrast:0.3:3 Rotate:0.8:4, Invert:0.8 TranslateY:0:2,
        ShearY:0.7:6 Solarize:0.4:8, Invert:0.6 Rotate:0.8:4, ShearY:0.3:7 TranslateX:0.9:3,
        ShearX:0.1:6 Invert:0.6, Solarize:0.7:2 TranslateY:0.6:7, ShearY:0.8:4 Invert:0.8,
        ShearX:0.7:9 TranslateY:0.8:3, ShearY:0.8:5 AutoContrast:0.7, ShearX:0.7:2 Invert:0.1
    """,
}


class Strongest(NamedTuple):
    """These are the amounts that the last bin of magnitudes stands for."""

    shift: tuple[float, float]  # These are pixels across and down.
    shear: float = 0.3
    angle: float = 30
    factor: float = 0.9  # A factor lies this far either side of 1.
    bits: tuple[int, int] = (8, 4)  # Posterizing keeps these in the first bin and in the last.


class Policy(Stepwise):
    moves = True

    def __init__(self, interpolation: object, fill: Fill) -> None:
        check = Check(self)
        self.interpolation = check.interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = None if fill is None else check.colour("fill", fill)

    def strongest(self, size: Size) -> Strongest:
        return Strongest((150 / 331 * size[1], 150 / 331 * size[0]))

    def steps_for(self, operation: Tensor, level: Tensor, bins: int, batch: BatchSpec, generator: Generator) -> Params:
        """Return the steps, given each one's number in OPERATIONS and its bin. Half of the signed ones are negative."""
        each = _every_step(self.strongest(batch.size), bins, batch.size, white_of(batch))
        which = chance(operation.numel(), 0.5, generator).numpy().reshape(operation.shape)
        which *= len(OPERATIONS) * bins
        which += operation.numpy() * bins + level.numpy().reshape(operation.shape)
        return {"operation": operation} | {name: torch.from_numpy(x.take(which, 0)) for name, x in each.items()}


@lru_cache(maxsize=64)
def _every_step(most: Strongest, bins: int, size: Size, white: int) -> Mapping[str, NDArray[Any]]:
    """Work out each of the few steps that a policy can take: by sign, then operation, then bin."""

    def rising(first: float, last: float) -> Tensor:
        return torch.linspace(first, last, bins, dtype=torch.float32, device="cpu")

    bins_a_bit = max(bins - 1, 1) / (most.bits[0] - most.bits[1])
    bits = (most.bits[0] - torch.arange(bins, dtype=torch.float32, device="cpu") / bins_a_bit).round()
    scales = {"ShearX": most.shear, "ShearY": most.shear, "TranslateX": most.shift[0], "TranslateY": most.shift[1]}
    scales |= {"Rotate": most.angle, **dict.fromkeys(("Brightness", "Color", "Contrast", "Sharpness"), most.factor)}
    unsigned = {"Posterize": bits, "Solarize": rising(1, 0)}
    table = torch.stack([unsigned.get(name, rising(0, scales.get(name, 0))) for name in OPERATIONS])
    is_signed = torch.tensor([name in scales for name in OPERATIONS], device="cpu")
    magnitudes = torch.stack([table, table * (1 - 2 * is_signed[:, None])]).view(-1)
    operations = torch.arange(len(magnitudes), device="cpu") // bins % len(OPERATIONS)
    actions = torch.tensor(list(OPERATIONS.values()), dtype=torch.uint8, device="cpu")[operations]
    amounts = _amounts(operations, actions, magnitudes, size, white)
    return {"magnitude": magnitudes.numpy(), "action": actions.numpy(), "amounts": amounts.numpy()}


def _amounts(operation: Tensor, action: Tensor, magnitude: Tensor, size: Size, white: int) -> Tensor:
    amounts = magnitude.new_zeros(len(operation), 6)
    amounts[:, 0] = torch.where(operation == _NUMBERS["Invert"], INVERT, 1 + magnitude)
    rows = (operation == _NUMBERS["Solarize"]).nonzero()[:, 0]
    amounts[rows, 0] = solarize_threshold(magnitude[rows], white)
    rows = (action == Action.POSTERIZE).nonzero()[:, 0]
    amounts[rows, :4] = posterize_amounts(magnitude[rows], white)
    rows = (action == Action.WARP).nonzero()[:, 0]
    operation, magnitude = operation[rows], magnitude[rows].double()

    def of(*names: str) -> Tensor:
        return torch.stack([magnitude * (operation == _NUMBERS[name]) for name in names], 1)

    shear = of("ShearX", "ShearY")
    corner = shear.new_tensor(size[::-1]) * -0.5 * shear.any(1, keepdim=True)  # A shear keeps it still.
    shift, angle = of("TranslateX", "TranslateY").trunc(), -of("Rotate")[:, 0]
    amounts[rows] = inverse_matrices(corner, angle, shift, torch.ones_like(angle), shear.atan().rad2deg()).view(-1, 6)
    return amounts


def _among(first: str, last: str, shape: tuple[int, int], generator: Generator) -> Tensor:
    return up_to(shape[0] * shape[1], _NUMBERS[last] - _NUMBERS[first], generator).view(shape) + _NUMBERS[first]


class RandAugment(Policy):
    """Give each sample some random operations, all of one magnitude.

    Args:
        num_ops: How many operations a sample gets.
        magnitude: Their strength, which is below `num_magnitude_bins`.
        num_magnitude_bins: The number of magnitudes, from none to the strongest.
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: object = "nearest",
        fill: Fill = None,
    ) -> None:
        check = Check(self)
        self.num_ops = check.whole("num_ops", num_ops, 0, 100)
        self.num_magnitude_bins = check.whole("num_magnitude_bins", num_magnitude_bins)
        self.magnitude = check.whole("magnitude", magnitude, 0, self.num_magnitude_bins - 1)
        super().__init__(interpolation, fill)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        operation = _among("Identity", "Sharpness", (count, self.num_ops), generator)
        level = torch.full_like(operation, self.magnitude)
        return self.steps_for(operation, level, self.num_magnitude_bins, batch, generator)


class TrivialAugmentWide(Policy):
    """Give each sample one random operation, of a random magnitude.

    Args:
        num_magnitude_bins: The number of magnitudes, from none to the strongest.
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(self, num_magnitude_bins: int = 31, interpolation: object = "nearest", fill: Fill = None) -> None:
        self.num_magnitude_bins = Check(self).whole("num_magnitude_bins", num_magnitude_bins)
        super().__init__(interpolation, fill)

    def strongest(self, size: Size) -> Strongest:
        return Strongest((32, 32), 0.99, 135, 0.99, (8, 2))

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        operation, bins = _among("Identity", "Sharpness", (count, 1), generator), self.num_magnitude_bins
        return self.steps_for(operation, up_to(count, bins - 1, generator), bins, batch, generator)


class AutoAugment(Policy):
    """Give each sample one of the 25 pairs of operations that were learnt for a data set.

    Args:
        policy: "imagenet", "cifar10" or "svhn".
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel. A mask gets the ignore index.
    """

    def __init__(self, policy: object = "imagenet", interpolation: object = "nearest", fill: Fill = None) -> None:
        self.policy = Check(self).choice("policy", getattr(policy, "value", policy), tuple(_LEARNT))
        super().__init__(interpolation, fill)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        steps = [f"{step}:0".split(":") for step in _LEARNT[self.policy].replace(",", " ").split()]
        table = torch.tensor([[_NUMBERS[name], float(p), int(level)] for name, p, level, *_ in steps], device="cpu")
        operation, p, level = table.view(-1, 2, 3)[up_to(count, len(steps) // 2 - 1, generator)].unbind(2)
        is_taken = uniform(2 * count, (0, 1), generator).view(count, 2) < p
        return self.steps_for(operation.long() * is_taken, level.long(), 10, batch, generator)


class AugMix(Policy):
    """Blend each sample with versions of itself, each of which has had a chain of operations.

    Args:
        severity: The greatest strength of an operation, from 1 to 10.
        mixture_width: The number of versions.
        chain_depth: The operations in a chain, or -1 for one to three.
        alpha: The shares are drawn from Dirichlet and Beta distributions with this parameter.
        all_ops: Include brightness, contrast, colour and sharpness.
        interpolation: "nearest" or "bilinear".
        fill: What lies outside the image: one value, or one for each channel.
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: object = "bilinear",
        fill: Fill = None,
    ) -> None:
        check = Check(self)
        self.severity = check.whole("severity", severity, 1, 10)
        self.mixture_width = check.whole("mixture_width", mixture_width, 1, 30)
        self.chain_depth = check.whole("chain_depth", chain_depth, -1, 30)
        self.alpha = check.positive_interval("alpha", (alpha, alpha))[0]
        self.all_ops = check.flag("all_ops", all_ops)
        super().__init__(interpolation, fill)

    @property
    def depth(self) -> int:
        """Return the most steps that a chain can have."""
        return self.chain_depth if self.chain_depth > 0 else 3

    def strongest(self, size: Size) -> Strongest:
        return Strongest((size[1] / 3, size[0] / 3), bits=(4, 0))

    def after(self, batch: BatchSpec) -> BatchSpec:
        if batch.partners:
            raise self.refusal(
                f"it blends several geometries, which {some(batch.partners)} cannot follow. Use RandAugment instead."
            )
        return super().after(batch)

    def draw(self, count: int, batch: BatchSpec, generator: Generator) -> Params:
        chains = count * self.mixture_width
        operation = _among("ShearX", "Sharpness" if self.all_ops else "Equalize", (chains, self.depth), generator)
        if self.chain_depth <= 0:
            operation *= torch.arange(3, device="cpu") <= up_to(chains, 2, generator)[:, None]
        level = up_to(operation.numel(), self.severity - 1, generator)
        own, others = dirichlet(count, 2, self.alpha, generator).split(1, 1)
        weights = torch.cat([own, dirichlet(count, self.mixture_width, self.alpha, generator) * others], 1)
        return self.steps_for(operation.view(count, -1), level, 10, batch, generator) | {"weights": weights}

    def take_all(self, block: Block, steps: Steps, start: int) -> Block:
        ((name, x),) = block.items()
        own, *weights = steps.on_device["weights"][start : start + len(x), :, None, None].split(1, 1)
        total = x * own
        for chain, weight in enumerate(weights):
            version = {name: x.clone()}
            for number in range(chain * self.depth, (chain + 1) * self.depth):
                steps.take(number, version, start)
            total.add_(version[name].mul_(weight))
        return {name: total}
