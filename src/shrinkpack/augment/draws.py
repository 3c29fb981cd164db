"""Random numbers are drawn here for many samples at once, always from the generator that is passed in.

A GPU can use up an epoch of small images in a few milliseconds, so the arithmetic is numpy's, whose calls cost less.
"""

import threading
from math import log, pi
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor

from shrinkpack.fields import Size

Wholes = NDArray[np.int64]
Sizes = Size | tuple[Wholes, Wholes]  # All samples share a size, or each has its own height and width.

_MANY = 1 << 9  # For this many numbers it pays to seed a generator that is ten times as quick as torch's.
_ATTEMPTS = (1, 2, 7)  # torchvision's ten tries for a box come in rounds, for the samples that have none yet.


class _Quick(threading.local):
    """Each thread keeps one generator, since making it takes ten times as long as giving it a new state."""

    def __init__(self) -> None:
        self.generator = np.random.SFC64(0)


_QUICK = _Quick()


def bits(count: int, generator: Generator) -> NDArray[np.uint32]:
    """Return 32 random bits for each sample."""
    if count < _MANY:
        return torch.randint(2**32, (count,), generator=generator, device="cpu").numpy().astype(np.uint32)
    quick, state = _QUICK.generator, torch.empty(4, dtype=torch.int64, device="cpu").random_(generator=generator)
    quick.state = {"bit_generator": "SFC64", "state": {"state": state.numpy()}, "has_uint32": 0, "uinteger": 0}
    return quick.random_raw((count + 1) // 2).view(np.uint32)[:count]


def uniform(count: int, interval: tuple[float, float], generator: Generator) -> Tensor:
    return torch.from_numpy(_within(bits(count, generator), *interval))


def chance(count: int, p: float, generator: Generator) -> Tensor:
    """Return 1 with probability p, or else 0."""
    return torch.from_numpy((bits(count, generator) < round(p * 2**32)).astype(np.int64))


def up_to(count: int, most: int | Tensor, generator: Generator) -> Tensor:
    """Return whole numbers from 0 to `most` inclusive, which may differ between samples."""
    return torch.from_numpy(_up_to(bits(count, generator), most.numpy() if isinstance(most, Tensor) else most))


def beta(count: int, alpha: float, generator: Generator) -> Tensor:
    """Draw from Beta(alpha, alpha), by way of Student's t, which Bailey's polar method gives without rejection."""
    if alpha == 1:
        return uniform(count, (0, 1), generator)
    radius, angle = bits(2 * count, generator).reshape(2, count)
    exponent = np.minimum(np.log(_within(radius, 1, 0)) * np.float32(-1 / max(alpha, 1e-30)), 80)
    t = np.sqrt(np.expm1(exponent)) * np.cos(_within(angle, 0, 2 * pi))
    return torch.from_numpy(np.clip(0.5 + 0.5 * t / np.sqrt(1 + t * t), 0, 1))


def dirichlet(count: int, parts: int, alpha: float, generator: Generator) -> Tensor:
    """Return N x parts of shares that add up to 1."""
    gamma = torch._standard_gamma(torch.full((count, parts), alpha, dtype=torch.float64, device="cpu"), generator)
    return (gamma / gamma.sum(1, keepdim=True)).float()


def seeds(count: int, generator: Generator) -> list[int]:
    return torch.randint(2**32, (count,), generator=generator, device="cpu").tolist()


def boxes(
    count: int,
    size: Sizes,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    generator: Generator,
    *,
    is_inner: bool = False,
) -> tuple[Wholes, NDArray[np.intp]]:
    """Draw boxes with a share `scale` of the area, and a log-uniform `ratio` of width to height.

    A box must lie within its sample and hold a pixel. One that `is_inner` may be empty, and is smaller than its sample.
    Return rows of tops, lefts, heights and widths, and the samples for which none was found, whose boxes are empty.
    """
    found = np.zeros((4, count), np.int64)
    missing = np.arange(count)
    for attempts in _ATTEMPTS:
        rows, columns = (np.float32(side if isinstance(side, int) else side[missing]) for side in size)
        shares, aspects = bits(2 * attempts * len(missing), generator).reshape(2, attempts, len(missing))
        side = np.sqrt(_within(shares, *scale) * (rows * columns))
        stretch = np.exp(_within(aspects, log(ratio[0]) / 2, log(ratio[1]) / 2))
        heights, widths = np.rint(side / stretch), np.rint(side * stretch)
        if is_inner:
            fits = (heights < rows) & (widths < columns)
        else:
            fits = (heights <= rows) & (widths <= columns) & (np.minimum(heights, widths) >= 1)
        is_missing = np.ones(len(missing), bool)
        for own in fits:  # Only the first that fits counts.
            own &= is_missing
            is_missing ^= own
        chosen = slice(None) if len(missing) == count else missing
        found[2, chosen], found[3, chosen] = (heights * fits).sum(0), (widths * fits).sum(0)
        if not len(missing := missing[np.flatnonzero(is_missing)]):
            break
    tops, lefts = bits(2 * count, generator).reshape(2, count)
    found[0], found[1] = _up_to(tops, size[0] - found[2]), _up_to(lefts, size[1] - found[3])
    found[:2, missing] = 0
    return found, missing


def _within(drawn: NDArray[np.uint32], first: float, end: float) -> NDArray[np.float32]:
    """Turn random bits into floats from `first` towards `end`."""
    values = (drawn >> 8).view(np.int32).astype(np.float32)
    values *= np.float32((end - first) * 2**-24)
    if first:
        values += np.float32(first)
    return values


def _up_to(drawn: NDArray[np.uint32], most: int | NDArray[Any]) -> Wholes:
    values = drawn.astype(np.int64)
    values *= most + 1
    values >>= 32
    return values
