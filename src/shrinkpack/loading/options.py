"""A Loader's arguments are parsed and checked here, as far as that needs no pack."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from shrinkpack.augment import Compose, as_compose
from shrinkpack.augment.arguments import MAX_SIDE, plain
from shrinkpack.augment.compose import OwnDraws
from shrinkpack.augment.ops.normalize import can_normalize
from shrinkpack.errors import UsageError, suggest, whole_number
from shrinkpack.fields import Size
from shrinkpack.loading.common.draws import Indices
from shrinkpack.loading.common.script_sampler import ScriptSampler
from shrinkpack.loading.rows.placement import PLACEMENTS, Placement
from shrinkpack.store.manifest import Stats

_MOST_VIEWS = 4096

Decode = Literal["auto", "cpu", "gpu"]  # where JPEG rows are decoded
Shuffle = bool | Literal["shards"]
Targets = Literal["torchvision", "transformers", "ultralytics"]


@dataclass(frozen=True)
class LoaderOptions:
    """These are a Loader's arguments, and at the end what it takes from a dataset."""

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
    pad_ranks: bool | None
    views: int | tuple[Compose, ...] | None
    workers: int | None
    decode: Decode
    sampler: ScriptSampler | None
    batch_sampler: ScriptSampler | None
    per_class: int | None
    buckets: tuple[Size, ...] | None
    shares: tuple[float, ...] | None
    targets: Targets | None
    subset: Indices | None = None  # the row of each sample of a Subset, within which other numbers then count
    transform: Compose | None = None
    target_transform: Callable[[Any], Any] | None = None

    @classmethod
    def of(cls, **arguments: object) -> "LoaderOptions":
        """Parse the arguments as the user gave them."""
        return cls(**{name: parsed(name, value) for name, value in arguments.items()})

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
        if isinstance(self.views, int) and self.shared is None:
            raise UsageError("Give augment with views=N, or else give each view's own transforms in views=[...].")
        own = self.views if isinstance(self.views, tuple) else self.composes if self.views else ()
        if any(step.mixes for compose in own for step in compose.walk()):
            raise UsageError(
                "Mixing samples would give each view other labels. Put it in the augment that views=[...] share."
            )
        if isinstance(self.weights, str) and self.weights != "balanced":
            raise UsageError(f"weights must be 'balanced' or one number per row, not {self.weights!r}.")
        if self.targets not in (None, *get_args(Targets)):
            raise UsageError(f"targets must be None or one of {get_args(Targets)}, not {self.targets!r:.80}.")
        if self.targets and (self.as_dict or self.views):
            raise UsageError(f"targets={self.targets!r} decides the form of a batch, so leave out as_dict and views.")
        if self.target_transform and any(step.mixes for compose in self.composes for step in compose.walk()):
            raise UsageError("Mixing samples makes new labels, so it cannot go with the dataset's target_transform.")
        self._check_sampling()

    def _check_sampling(self) -> None:
        if len(chosen := self._samplers) > 1:
            raise UsageError(f"{chosen[0]} and {chosen[1]} each decide what is in a batch. Keep one of them.")
        if chosen and self.shuffle == "shards":
            raise UsageError(f"{chosen[0]} cannot go with shuffle='shards', since rows come from the whole split.")
        others: dict[str, object] = {"num_samples": self.num_samples} if chosen == ["buckets"] else {}
        if chosen in (["sampler"], ["batch_sampler"]):
            others = {"num_samples": self.num_samples, "shuffle": self.shuffle}
        if chosen == ["batch_sampler"]:
            others |= {"batch_size": self.batch_size > 1, "drop_last": self.drop_last}
        if needless := [name for name, value in others.items() if value]:
            raise UsageError(f"{chosen[0]} decides the batches of an epoch, so leave out {needless[0]}.")

    @property
    def _samplers(self) -> list[str]:
        """List the given arguments that replace the plain order."""
        names = "sampler", "batch_sampler", "per_class", "buckets", "weights", "shares"
        return [name for name in names if getattr(self, name) is not None]

    @property
    def can_stream(self) -> bool:
        """Say whether an epoch needs only a few shards at a time."""
        return self.shuffle in (False, "shards") and not self._samplers and self.placement in ("auto", "disk")

    @property
    def own_sampler(self) -> ScriptSampler | None:
        return self.sampler or self.batch_sampler

    @property
    def shared(self) -> Compose | None:
        """Return the dataset's transform followed by `augment`, which every view starts with."""
        if self.transform is None or self.augment is None:
            return self.augment if self.transform is None else self.transform
        return Compose([self.transform, self.augment])

    @property
    def composes(self) -> tuple[Compose, ...]:
        """Return the augmentation of each view."""
        shared = self.shared
        if isinstance(self.views, tuple) and shared:
            return tuple(Compose([shared, OwnDraws(number), own]) for number, own in enumerate(self.views))
        if isinstance(self.views, tuple):
            return self.views
        return (shared,) * (self.views or 1) if shared else ()

    @property
    def pads_ranks(self) -> bool:
        """Say whether the ranks are padded in training."""
        return self.pad_ranks is None or bool(self.pad_ranks)

    @property
    def is_drawn(self) -> bool:
        """Say whether an epoch is a draw of samples, and not each of them once."""
        return bool(self.weights is not None or self.per_class or self.shares or self.num_samples)

    @property
    def counts_rows(self) -> bool:
        """Say whether any argument goes by row numbers, which mean other samples in another generation."""
        given = self.subset, self.indices, self.sampler, self.batch_sampler
        return any(each is not None for each in given) or not isinstance(self.weights, str | None)

    def rows(self, count: int) -> Indices | None:
        """Return the rows to use of a split that has `count`, or None for all of them."""
        if self.indices is None:
            return self.subset
        if self.subset is None:
            return chosen_rows(self.indices, count)
        return self.subset[chosen_rows(self.indices, len(self.subset))]

    def settings(self) -> dict[str, object]:
        """Return what decides the samples and their values, as plain data. A saved state must match in all of it."""
        each_view = [", ".join(map(repr, compose.transforms)) for compose in self.composes]
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle if isinstance(self.shuffle, str) else bool(self.shuffle),
            "drop_last": bool(self.drop_last),
            "augment": " | ".join(each_view) if each_view else None,
            "normalize": self.normalize if isinstance(self.normalize, bool) else list(map(list, self.normalize)),
            "indices": describe(self.indices if self.subset is None else self.rows(0)),
            "weights": describe(self.weights),
            "num_samples": self.num_samples,
            "pad_ranks": self.pads_ranks,
            "sampling": self._sampling(),
        }

    def _sampling(self) -> str | None:
        if given := self.own_sampler:
            return f"{given.argument}={given.class_name}"
        for name in self._samplers:
            if name != "weights":
                return f"{name}={getattr(self, name)}"
        return None


def parse_normalize(normalize: Any) -> bool | Stats:
    if not isinstance(normalize, tuple | list) and getattr(normalize, "ndim", 0) == 0 and normalize in (True, False):
        return bool(normalize)
    with suppress(TypeError, ValueError, RuntimeError):
        mean, std = (torch.as_tensor(part, dtype=torch.float64).reshape(-1) for part in normalize)
        stats = Stats(*(tuple(part.tolist()) for part in torch.broadcast_tensors(mean, std)))
        if stats.std and min(stats.std) > 0 and all(map(isfinite, stats.mean + stats.std)) and can_normalize(*stats):
            return stats
    raise UsageError(
        "normalize must be True, False or (mean, std), each a number or one for each channel, on the scale 0..1 and "
        f"with std above 0. It is {normalize!r:.80}."
    )


def _views(views: object) -> int | tuple[Compose, ...]:
    if isinstance(views, list | tuple) and views:
        return tuple(map(as_compose, views))
    count = whole_number("views", views, 1)
    if count > _MOST_VIEWS:
        raise UsageError(f"views={count:,} is beyond the limit of {_MOST_VIEWS:,}. Ask for fewer.")
    return count


def _fields(fields: object) -> tuple[str, ...]:
    if not isinstance(fields, Iterable):
        raise UsageError(f"fields must be a list of names, not {fields!r:.80}.")
    return (fields,) if isinstance(fields, str) else tuple(fields)


def _weights(weights: object) -> str | NDArray[Any]:
    return weights if isinstance(weights, str) else _array("weights", weights)


def _buckets(buckets: object) -> tuple[Size, ...]:
    sizes = plain(buckets)
    if not isinstance(sizes, Sequence) or not sizes or any(not isinstance(s, Sequence) or len(s) != 2 for s in sizes):
        raise UsageError(f"buckets must be a list of (height, width), not {buckets!r:.80}.")
    checked = [(whole_number("A bucket's height", h, 1), whole_number("A bucket's width", w, 1)) for h, w in sizes]
    if max(map(max, checked)) > MAX_SIDE:
        raise UsageError(f"A bucket's side is beyond the limit of {MAX_SIDE:,}. Use smaller ones.")
    return tuple(dict.fromkeys(checked))


def _shares(shares: object) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        values = np.array(plain(shares), np.float64)
        if values.ndim == 1 and (values >= 0).all() and abs(values.sum() - 1) <= 0.02:
            return tuple(values.tolist())
    raise UsageError(f"shares must be one number for each pack, from 0 to 1, that add up to 1, not {shares!r:.80}.")


def chosen_rows(indices: NDArray[Any], count: int) -> Indices:
    """Return the chosen rows, from row numbers or from a mask with one flag per row."""
    if indices.dtype == bool:
        if indices.shape != (count,):
            raise UsageError(f"indices is a mask of shape {indices.shape}, but the split has {count:,} rows.")
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise UsageError("indices selects no row. Leave it out to use the whole split.")
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise UsageError(f"indices must be a flat sequence of row numbers, not {indices.dtype} {indices.shape}.")
    if len(indices) == count > 2 and indices.max() == 1 and not indices.min():
        raise UsageError(
            "indices has a 0 or a 1 for each row, which as row numbers would give only the first two samples. "
            "For a mask, pass it as bool."
        )
    outside = indices[(indices < 0) | (indices >= count)]
    if len(outside):
        raise UsageError(f"indices holds {outside[0]}, but the split's rows are 0 to {count - 1}.")
    return indices.astype(np.int64)


def _array(name: str, values: object) -> NDArray[Any]:
    """Return a private copy, so that the caller's later edits change nothing here."""
    try:
        return np.array(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)
    except ValueError:
        raise UsageError(f"{name} must be a flat sequence of numbers, not {values!r:.80}.") from None


_REQUIRED: dict[str, Callable[[object], object]] = {
    "batch_size": partial(whole_number, "batch_size", least=1),
    "normalize": parse_normalize,
    "shuffle": lambda shuffle: False if shuffle is None else shuffle,
}
_OPTIONAL: dict[str, Callable[[object], object]] = {
    "augment": as_compose,
    "batch_sampler": partial(ScriptSampler, "batch_sampler"),
    "buckets": _buckets,
    "fields": _fields,
    "indices": partial(_array, "indices"),
    "num_samples": partial(whole_number, "num_samples", least=1),
    "per_class": partial(whole_number, "per_class", least=1),
    "sampler": partial(ScriptSampler, "sampler"),
    "shares": _shares,
    "views": _views,
    "weights": _weights,
    "workers": partial(whole_number, "workers"),
}


def parsed(name: str, value: object) -> Any:
    """Return an argument as `LoaderOptions` holds it."""
    if name in _OPTIONAL:
        return None if value is None else _OPTIONAL[name](value)
    return _REQUIRED[name](value) if name in _REQUIRED else value


def describe(values: NDArray[Any] | str | None) -> str | None:
    """Return a short description that differs whenever the values do."""
    if values is None or isinstance(values, str):
        return values
    return f"{len(values):,} values, digest {hashlib.sha256(values.tobytes()).hexdigest()[:12]}"
