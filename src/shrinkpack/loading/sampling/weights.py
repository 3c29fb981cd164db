"""Rows are drawn with replacement here, each by its own weight or by the share of its pack."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shrinkpack.errors import UsageError
from shrinkpack.loading.common.draws import Indices

_DRAWS_AT_ONCE = 1 << 16


class RowWeights:
    """`weights` has an entry for each row that can be drawn."""

    def __init__(self, weights: NDArray[np.float64]) -> None:
        self._bounds = np.cumsum(weights)
        self._bounds /= self._bounds[-1]

    def draw(self, rows: Indices, count: int, rng: np.random.Generator) -> Indices:
        try:
            drawn = np.empty(count, rows.dtype)
        except MemoryError:
            raise too_many(count) from None
        for start in range(0, count, _DRAWS_AT_ONCE):
            part = drawn[start : start + _DRAWS_AT_ONCE]
            part[:] = rows[np.searchsorted(self._bounds, rng.random(len(part)), side="right")]
        return drawn


class PackShares:
    """Each pack gets its share of an epoch exactly, and repeats a row only after all its others.

    `ends` are the first row of each pack and then the count, and `rows` those that can be drawn.
    """

    def __init__(self, shares: Sequence[float], ends: Indices, rows: Indices) -> None:
        self._members = [np.flatnonzero((rows >= start) & (rows < stop)) for start, stop in pairwise(ends)]
        if len(shares) != len(self._members):
            raise UsageError(f"shares needs one number for each of the {len(self._members)} packs, not {list(shares)}.")
        for number, (share, members) in enumerate(zip(shares, self._members, strict=True), 1):
            if share and not len(members):
                raise UsageError(f"Pack {number} has a share of {share}, but indices selects none of its rows.")
        self._bounds = np.cumsum([0, *shares]) / sum(shares)

    def draw(self, rows: Indices, count: int, rng: np.random.Generator) -> Indices:
        counts = np.diff(np.floor(self._bounds * count + rng.random()).clip(max=count).astype(np.int64))
        drawn = [np.resize(rng.permutation(own), each) for own, each in zip(self._members, counts, strict=True)]
        return rows[rng.permutation(np.concatenate(drawn))]


def too_many(count: int, each: int = 4) -> UsageError:
    return UsageError(
        f"num_samples={count:,} needs {each * count:,} bytes for an epoch's order, which is more memory than is free. "
        "Draw fewer, and make more passes."
    )


def balanced(labels: Indices) -> NDArray[np.float64]:
    """Return the weights that make every class equally likely."""
    return 1 / np.bincount(labels)[labels]


def checked(weights: NDArray[Any], total: int, rows: Indices | slice) -> NDArray[np.float64]:
    """Check a user's weights for `total` rows, and return those of the chosen `rows`."""
    if weights.shape != (total,) or weights.dtype.kind not in "biuf":
        raise UsageError(
            f"weights must hold one number for each of the dataset's {total:,} rows, with or without indices, "
            f"not {weights.dtype} {weights.shape}."
        )
    values = weights[rows].astype(np.float64)
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise UsageError("weights must be finite and not negative, and at least one chosen row must weigh more than 0.")
    return values
