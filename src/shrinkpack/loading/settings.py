"""A Loader's arguments, checked as far as that needs no pack."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from shrinkpack.augment import Compose
from shrinkpack.errors import UsageError, suggest
from shrinkpack.loading.order import Shuffle
from shrinkpack.loading.placement import PLACEMENTS
from shrinkpack.loading.sampling import digest


@dataclass(frozen=True)
class Settings:
    batch_size: int
    shuffle: Shuffle
    drop_last: bool
    augment: Compose | None
    normalize: bool
    dtype: torch.dtype | None
    channels_last: bool
    fields: tuple[str, ...] | None
    as_dict: bool
    device: torch.device
    placement: str
    indices: NDArray[Any] | None
    weights: str | NDArray[Any] | None
    num_samples: int | None
    pad_ranks: bool

    def __post_init__(self) -> None:
        if self.shuffle not in (True, False, "shards"):
            raise UsageError(f"shuffle must be True, False or 'shards', not {self.shuffle!r}.")
        if self.placement not in (names := ("auto", *PLACEMENTS)):
            raise UsageError(
                f"placement must be one of {', '.join(names)}, not {self.placement!r}."
                + suggest(str(self.placement), names)
            )
        if self.dtype is not None and not isinstance(self.dtype, torch.dtype):
            raise UsageError(f"dtype must be a torch dtype such as torch.float16, or None, not {self.dtype!r}.")
        if self.normalize not in (True, False):
            raise UsageError("normalize is True or False. For statistics of your own, put a Normalize in augment.")
        if self.normalize and self.augment is not None and self.augment.normalizes:
            raise UsageError("normalize=True and the Normalize in augment would normalise twice. Keep one of them.")
        if self.weights is not None and self.shuffle == "shards":
            raise UsageError("weights draw from the whole split, so they cannot go with shuffle='shards'.")
        if self.weights is None and self.num_samples is not None:
            raise UsageError("num_samples is the number of weighted draws. Pass weights too, or use indices.")

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.weights is not None

    def deciding(self) -> dict[str, object]:
        """What decides the samples and their values, as plain data. A state must match in all of it."""
        return {
            "batch_size": self.batch_size,
            "shuffle": self.shuffle if isinstance(self.shuffle, str) else bool(self.shuffle),
            "drop_last": bool(self.drop_last),
            "augment": None if self.augment is None else ", ".join(map(repr, self.augment.transforms)),
            "normalize": bool(self.normalize),
            "indices": digest(self.indices),
            "weights": self.weights if isinstance(self.weights, str) else digest(self.weights),
            "num_samples": self.num_samples,
            "pad_ranks": bool(self.pad_ranks),
        }
