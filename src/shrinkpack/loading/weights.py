"""Drawing rows with replacement, each by its weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shrinkpack.errors import UsageError
from shrinkpack.loading.mapping import MappedSplit
from shrinkpack.loading.order import Indices
from shrinkpack.loading.placement import free_on_host

_DRAWS_AT_ONCE = 1 << 16


class RowWeights:
    """For `rows`, or else for all the rows of the split. `count` is the number of draws, if it was given."""

    def __init__(
        self, weights: str | NDArray[Any], mapped: MappedSplit, rows: Indices | None, count: int | None
    ) -> None:
        if count and 4 * count > free_on_host():
            raise _too_many(count)
        self._bounds = np.cumsum(_values(weights, mapped, rows))
        self._bounds /= self._bounds[-1]

    def draw(self, rows: Indices, count: int, rng: np.random.Generator) -> Indices:
        try:
            drawn = np.empty(count, rows.dtype)
        except MemoryError:
            raise _too_many(count) from None
        for start in range(0, count, _DRAWS_AT_ONCE):
            part = drawn[start : start + _DRAWS_AT_ONCE]
            part[:] = rows[np.searchsorted(self._bounds, rng.random(len(part)), side="right")]
        return drawn


def _too_many(count: int) -> UsageError:
    return UsageError(
        f"num_samples={count:,} needs {4 * count:,} bytes for an epoch's order, which is more memory than is free. "
        "Draw fewer, and make more passes."
    )


def _values(weights: str | NDArray[Any], mapped: MappedSplit, rows: Indices | None) -> NDArray[np.float64]:
    chosen = slice(None) if rows is None else rows
    if isinstance(weights, str):
        if weights != "balanced":
            raise UsageError(f"weights must be 'balanced' or one number per row, not {weights!r}.")
        label = mapped.split.fields.get("label")
        if label is None or not label.is_class_index:
            raise UsageError("weights='balanced' needs one class per sample. Pass one weight per row instead.")
        labels = mapped.column("label")[chosen]
        return 1 / np.bincount(labels)[labels]
    if weights.shape != (len(mapped),) or weights.dtype.kind not in "biuf":
        raise UsageError(
            f"weights must hold one number for each of the split's {len(mapped):,} rows, with or without indices, "
            f"not {weights.dtype} {weights.shape}."
        )
    values = weights[chosen].astype(np.float64)
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise UsageError("weights must be finite and not negative, and at least one chosen row must weigh more than 0.")
    return values
