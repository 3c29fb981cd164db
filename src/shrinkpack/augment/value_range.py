"""A transform that is made for another range of values than the samples have is refused here.

Values from 0 to 1 with a mean m have a variance of at most m(1 - m). So statistics can prove that some lie outside.
"""

from collections.abc import Sequence

import numpy as np

from shrinkpack.augment.compose import Compose
from shrinkpack.augment.ops.noise import GaussianNoise
from shrinkpack.augment.ops.normalize import Normalize
from shrinkpack.augment.transform import Opaque
from shrinkpack.errors import UsageError
from shrinkpack.fields import Field

_SLACK = 0.02  # This allows for the overshoot of a resize, and for noise.


def check_value_range(compose: Compose, field: Field, mean: Sequence[float], std: Sequence[float]) -> None:
    """`mean` and `std` are those of the samples, with uint8 and uint16 scaled to 0..1."""
    means, stds, is_normalized = np.array(mean), np.array(std), False
    for transform in compose.walk():
        if isinstance(transform, Opaque):
            return  # It may make anything of the values.
        if isinstance(transform, Normalize):
            if not is_normalized:
                check_scale_of_mean("Normalize", field, transform.mean)
            if len({1, len(means), len(transform.mean), len(transform.std)}) > 2:
                return  # The channels have changed, or do not fit.
            means, stds, is_normalized = (means - transform.mean) / transform.std, stds / np.abs(transform.std), True
        elif transform.clamps and (stds**2 > means * (1 - means) + _SLACK).any():
            remedy = "Scale them to 0..1 first, as Normalize(0, 255) does for values up to 255, or leave it out"
            if is_normalized:
                remedy = "Put it before Normalize"
            if isinstance(transform, GaussianNoise):
                remedy = "Pass clip=False"
            raise transform.refusal(
                f"it cuts values off at 0 and 1, and these have a mean of {means.mean():.3g} and a standard deviation "
                f"of {stds.mean():.3g}. {remedy}."
            )


def check_scale_of_mean(name: str, field: Field, mean: Sequence[float]) -> None:
    """Refuse statistics in stored levels, such as 123.675, for pixels that have been scaled to 0..1."""
    if field.white > 1 and min(mean) > 2:
        raise UsageError(
            f"{name} has a mean of {mean[0]:g}, but {field.dtype} pixels are scaled to 0..1 first. "
            f"Divide the mean and the std by {field.white}."
        )
