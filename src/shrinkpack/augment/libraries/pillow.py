"""A pipeline that converts to a tensor was written for Pillow images up to there, and Pillow resizes in its own way."""

from collections.abc import Sequence
from copy import copy
from typing import Any

TO_TENSOR = ("ToTensor", "PILToTensor", "ToImage", "MaybeToTensor", "MaybePILToTensor")
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice")


def as_written(names: Sequence[str | None], transforms: Sequence[object]) -> list[object]:
    """Have the resizes among these transforms work as Pillow's do, where they were written for its images.

    `names` has the name that each was written under, or None for one that never takes a Pillow image.
    """
    conversions = [at for at, name in enumerate(names) if name in (*TO_TENSOR, "ToPILImage")]
    on_pillow: set[int] = set()
    for start, stop in zip([-1, *conversions], conversions, strict=False):
        if names[stop] in TO_TENSOR and (start < 0 or names[start] == "ToPILImage"):
            on_pillow.update(at for at in range(start + 1, stop) if names[at] is not None)
    return [_as_pillow(each) if at in on_pillow else each for at, each in enumerate(transforms)]


def _as_pillow(transform: Any) -> Any:
    """Pillow always antialiases, and its nearest pixel is that of the centre."""
    if isinstance(transform, list):
        return [_as_pillow(each) for each in transform]
    if type(transform).__name__ in _CONTAINERS:
        chances = [transform.p] if hasattr(transform, "p") else []
        return type(transform)(_as_pillow(transform.transforms), *chances)
    if not hasattr(transform, "antialias"):
        return transform
    changed = copy(transform)
    changed.antialias = True
    changed.interpolation = "nearest-exact" if transform.interpolation == "nearest" else transform.interpolation
    return changed
