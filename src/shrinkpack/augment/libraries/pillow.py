"""A pipeline that converts to a tensor was written for Pillow images up to there, and Pillow resizes in its own way."""

from collections.abc import Sequence
from copy import copy

from shrinkpack.augment.ops.resize import RandomResizedCrop, Resize

_TO_TENSOR = ("ToTensor", "PILToTensor", "ToImage", "MaybeToTensor", "MaybePILToTensor")


def as_written(names: Sequence[str], transforms: Sequence[object]) -> list[object]:
    """Given the name that each transform was written under."""
    conversions = [at for at, name in enumerate(names) if name in (*_TO_TENSOR, "ToPILImage")]
    on_pillow: set[int] = set()
    for start, stop in zip([-1, *conversions], conversions, strict=False):
        if names[stop] in _TO_TENSOR and (start < 0 or names[start] == "ToPILImage"):
            on_pillow.update(range(start + 1, stop))
    return [_as_pillow(each) if at in on_pillow else each for at, each in enumerate(transforms)]


def _as_pillow(transform: object) -> object:
    """It always antialiases, and its nearest pixel is that of the centre."""
    if not isinstance(transform, Resize | RandomResizedCrop):
        return transform
    changed = copy(transform)
    changed.antialias = True
    changed.interpolation = "nearest-exact" if transform.interpolation == "nearest" else transform.interpolation
    return changed
