"""A step may return several images for one sample. A layout says where each stands in its lists and dicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from shrinkpack.errors import UsageError

# This is the result with `...` in place of each image. Whatever else the step returned stays in it.
Layout = Any


def are_several(result: object) -> bool:
    return isinstance(result, list | tuple | Mapping)


def taken_apart(result: object) -> tuple[list[Any], Layout]:
    """Return the images in a step's result, and its layout."""
    images = []

    def take(part: object) -> object:
        if not _is_image(part):
            return part
        images.append(part)
        return ...

    return images, _mapped(take, result)


def collated(layouts: Sequence[Layout]) -> Layout:
    """Return the layout of a batch, in which all that is no image is collated as a DataLoader does it."""
    outlines = [_mapped(lambda part: part is ..., layout) for layout in layouts]
    if any(outline != outlines[0] for outline in outlines):
        raise UsageError("A step must return as many images for every sample, or they cannot share a batch.")
    columns = zip(*map(_parts, layouts), strict=True)
    each = (first if first is ... or first is None else default_collate([first, *rest]) for first, *rest in columns)
    return _mapped(lambda _: next(each), layouts[0])


def filled(layout: Layout, images: Iterator[Any], other: Callable[[Tensor], Any]) -> Any:
    """Put the next images in their places, and pass every other tensor through a function."""

    def fill(part: Any) -> Any:
        return next(images) if part is ... else other(part) if isinstance(part, Tensor) else part

    return _mapped(fill, layout)


def image_count(layout: Layout) -> int:
    return sum(part is ... for part in _parts(layout))


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: _mapped(function, part) for key, part in item.items()}
    return [_mapped(function, part) for part in item] if isinstance(item, list | tuple) else function(item)


def _parts(layout: Layout) -> list[Any]:
    parts: list[Any] = []
    _mapped(parts.append, layout)
    return parts


def _is_image(part: Any) -> bool:
    """A number, a vector or a grid of flags, such as the mask of masked image modelling, is no image."""
    if not isinstance(part, Tensor | np.ndarray):
        return hasattr(part, "__array_interface__") and not isinstance(part, np.generic)
    dtype = str(part.dtype).removeprefix("torch.")
    return part.ndim >= 2 and (dtype in ("uint8", "uint16") or ("float" in dtype and part.ndim >= 3))
