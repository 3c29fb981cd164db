"""The arguments of a Loader that a plain epoch has no need to parse: transforms, views and statistics."""

from math import isfinite
from typing import TYPE_CHECKING, Any

import torch

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.store.manifest import Stats

if TYPE_CHECKING:
    from shrinkpack.augment import Compose


def parse_normalize(normalize: Any) -> bool | Stats:
    if not isinstance(normalize, tuple | list) and getattr(normalize, "ndim", 0) == 0 and normalize in (True, False):
        return bool(normalize)
    try:
        mean, std = (torch.as_tensor(part, dtype=torch.float64).reshape(-1) for part in normalize)
        stats = Stats(*(tuple(part.tolist()) for part in torch.broadcast_tensors(mean, std)))
        if stats.std and min(stats.std) > 0 and all(map(isfinite, stats.mean + stats.std)):
            return stats
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UsageError(
        "normalize must be True, False or (mean, std), each a number or one for each channel, on the scale 0..1 and "
        f"with std above 0. It is {normalize!r:.80}."
    )


def parse_augment(augment: object) -> "Compose":
    from shrinkpack.augment import as_compose

    return as_compose(augment)


def parse_views(views: object) -> "int | tuple[Compose, ...]":
    return (
        tuple(map(parse_augment, views))
        if isinstance(views, list | tuple) and views
        else whole_number("views", views, 1)
    )
