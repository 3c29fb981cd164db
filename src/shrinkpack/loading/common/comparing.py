"""The kernels' own checks and `verify --device` compare a device's batches with the CPU's in this one way."""

import torch
from torch import Tensor

_MOST_IN_A_SAMPLE = 0.25  # of its values, so that a sample that is wrong throughout cannot hide among right ones


class MismatchError(Exception):
    """A device gave other values than the CPU. The text says how they differ."""


def require_match(
    name: str, expected: Tensor, found: Tensor, *, atol: float = 0, rtol: float = 0, outliers: float = 0
) -> None:
    """Raise MismatchError unless one field of a batch is as the CPU made it, within the tolerances.

    `outliers` is the share of the values that may differ by more. Resampling needs some, since a place half way between
    two pixels, or a value between two levels, may fall either way.
    """
    if found.shape != expected.shape:
        raise MismatchError(f"'{name}' has the shape {tuple(found.shape)}, and not {tuple(expected.shape)}")
    if not expected.numel():
        return
    wide = torch.complex128 if expected.is_complex() else torch.float64
    is_wrong = ~torch.isclose(found.cpu().to(wide), expected.to(wide), rtol, atol, equal_nan=True)
    shares = is_wrong.reshape(len(expected), -1).float().mean(1)
    if shares.mean() > outliers or shares.max() > _MOST_IN_A_SAMPLE:
        raise MismatchError(f"{shares.mean():.2%} of the values of '{name}' differ from the CPU's")
