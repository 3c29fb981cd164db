"""The arguments of a Loader that a plain epoch has no need to parse: transforms, views, statistics and rows."""

import hashlib
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.errors import UsageError, whole_number
from shrinkpack.loading.order import Indices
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


def as_array(values: object) -> NDArray[Any]:
    """A private copy, so that the caller's later edits change nothing here."""
    return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def describe_values(values: NDArray[Any]) -> str:
    """A short description that differs whenever the values do."""
    return f"{len(values):,} values, digest {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"


def subset(indices: NDArray[Any], count: int) -> Indices:
    """The chosen rows, from row numbers or from a mask with one flag per row."""
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise UsageError(f"indices is a mask of shape {indices.shape}, but the split has {count:,} rows.")
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise UsageError("indices selects no row. Leave it out to use the whole split.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise UsageError(f"indices must be a flat sequence of row numbers, not {indices.dtype} {indices.shape}.")
    outside = indices[(indices < 0) | (indices >= count)]
    if len(outside):
        raise UsageError(f"indices holds {outside[0]}, but the split's rows are 0 to {count - 1}.")
    return indices.astype(np.int64)
