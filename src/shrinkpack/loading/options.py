"""A Loader's arguments, parsed and checked."""

import hashlib
from dataclasses import dataclass
from math import isfinite
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.augment import Compose, as_compose
from shrinkpack.augment.ops.normalize import can_normalize
from shrinkpack.errors import UsageError, suggest, whole_number
from shrinkpack.loading.decode.decoder import Decode
from shrinkpack.loading.rows.placement import PLACEMENTS, Placement
from shrinkpack.loading.sampling.order import Shuffle
from shrinkpack.store.manifest import Stats

_MOST_VIEWS = 4096


@dataclass(frozen=True)
class LoaderOptions:
    """A Loader's arguments, checked as far as that needs no pack."""

    batch_size: int
    shuffle: Shuffle
    drop_last: bool
    augment: Compose | None
    normalize: bool | Stats
    dtype: torch.dtype | None
    channels_last: bool
    fields: tuple[str, ...] | None
    as_dict: bool
    device: torch.device
    placement: Literal["auto"] | Placement
    indices: NDArray[Any] | None
    weights: str | NDArray[Any] | None
    num_samples: int | None
    pad_ranks: bool
    views: int | tuple[Compose, ...] | None
    workers: int | None
    decode: Decode

    def __post_init__(self) -> None:
        if self.shuffle not in (True, False, "shards"):
            raise UsageError(f"shuffle must be True, False or 'shards', not {self.shuffle!r}.")
        if self.placement not in (names := ("auto", *PLACEMENTS)):
            raise UsageError(
                f"placement must be one of {', '.join(names)}, not {self.placement!r}."
                + suggest(str(self.placement), names)
            )
        if self.decode not in get_args(Decode):
            raise UsageError(f"decode must be 'auto', 'cpu' or 'gpu', not {self.decode!r}.")
        if self.dtype is not None and not isinstance(self.dtype, torch.dtype):
            raise UsageError(f"dtype must be a torch dtype such as torch.float16, or None, not {self.dtype!r}.")
        if self.normalize and any(compose.normalizes for compose in self.composes):
            raise UsageError("normalize and the Normalize in augment would normalise twice. Keep one of them.")
        if self.views and isinstance(self.views, tuple) != (self.augment is None):
            raise UsageError("Give augment with views=N, or else give each view's own transforms in views=[...].")
        if self.views and any(step.mixes for compose in self.composes for step in compose.walk()):
            raise UsageError("MixUp and CutMix would give each view other labels. Leave them out, or leave out views.")
        if isinstance(self.weights, str) and self.weights != "balanced":
            raise UsageError(f"weights must be 'balanced' or one number per row, not {self.weights!r}.")
        if self.weights is not None and self.shuffle == "shards":
            raise UsageError("weights draw from the whole split, so they cannot go with shuffle='shards'.")
        if self.weights is None and self.num_samples is not None:
            raise UsageError("num_samples is the number of weighted draws. Pass weights too, or use indices.")

    @property
    def composes(self) -> tuple[Compose, ...]:
        """The augmentation of each view."""
        if isinstance(self.views, tuple):
            return self.views
        return (self.augment,) * (self.views or 1) if self.augment else ()

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.weights is not None

    def deciding(self) -> dict[str, object]:
        """What decides the samples and their values, as plain data. A state must match in all of it."""
        each_view = [", ".join(map(repr, compose.transforms)) for compose in self.composes]
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle if isinstance(self.shuffle, str) else bool(self.shuffle),
            "drop_last": bool(self.drop_last),
            "augment": " | ".join(each_view) if each_view else None,
            "normalize": self.normalize if isinstance(self.normalize, bool) else list(map(list, self.normalize)),
            "indices": describe(self.indices),
            "weights": describe(self.weights),
            "num_samples": self.num_samples,
            "pad_ranks": bool(self.pad_ranks),
        }


def parse_normalize(normalize: Any) -> bool | Stats:
    if not isinstance(normalize, tuple | list) and getattr(normalize, "ndim", 0) == 0 and normalize in (True, False):
        return bool(normalize)
    try:
        mean, std = (torch.as_tensor(part, dtype=torch.float64).reshape(-1) for part in normalize)
        stats = Stats(*(tuple(part.tolist()) for part in torch.broadcast_tensors(mean, std)))
        if stats.std and min(stats.std) > 0 and all(map(isfinite, stats.mean + stats.std)) and can_normalize(*stats):
            return stats
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UsageError(
        "normalize must be True, False or (mean, std), each a number or one for each channel, on the scale 0..1 and "
        f"with std above 0. It is {normalize!r:.80}."
    )


def parse_augment(augment: object) -> Compose | None:
    return None if augment is None else as_compose(augment)


def parse_views(views: object) -> int | tuple[Compose, ...] | None:
    if isinstance(views, list | tuple) and views:
        return tuple(map(as_compose, views))
    count = parse_count("views", views)
    if count and count > _MOST_VIEWS:
        raise UsageError(f"views={count:,} is beyond the limit of {_MOST_VIEWS:,}. Ask for fewer.")
    return count


def parse_indices(indices: object) -> NDArray[Any] | None:
    return None if indices is None else as_array(indices)


def parse_weights(weights: object) -> str | NDArray[Any] | None:
    return weights if weights is None or isinstance(weights, str) else as_array(weights)


def parse_count(name: str, count: object) -> int | None:
    return None if count is None else whole_number(name, count, 1)


def as_array(values: object) -> NDArray[Any]:
    """A private copy, so that the caller's later edits change nothing here."""
    return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def describe(values: NDArray[Any] | str | None) -> str | None:
    """A short description that differs whenever the values do."""
    if values is None or isinstance(values, str):
        return values
    return f"{len(values):,} values, digest {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"
