"""shuffle="shards": an order that needs only a few shards at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.integer[Any]]

_TOGETHER = 4  # of the full shards of a pack that is appended to


def by_shards(rows: Indices, offsets: Indices, rng: np.random.Generator, *, is_appended: bool) -> Indices:
    """Usually each shard is a random sample of the split, so one at a time will do.

    But an appended one holds what came together, perhaps a single class. So there the full shards are read a few at a
    time, and the small ones, which are few, are spread over the whole epoch.
    """
    rows.sort()
    shards = np.split(rows, np.searchsorted(rows, offsets[1:-1].astype(rows.dtype)))
    for shard in shards:
        rng.shuffle(shard)
    turns = rng.permutation(len(shards))
    if not is_appended:
        return np.concatenate([shards[number] for number in turns])
    sizes = np.diff(offsets)
    ranked = np.sort(sizes)[::-1]
    is_small = 2 * sizes < ranked[np.searchsorted(ranked.cumsum(), sizes.sum() / 2)]  # the size round the middle row
    full = [shards[number] for number in turns if not is_small[number]]
    runs = np.array_split(np.arange(len(full)), max(len(full) // _TOGETHER, 1))
    order = np.concatenate([rng.permutation(np.concatenate([full[at] for at in run])) for run in runs])
    small = rng.permutation(np.concatenate([rows[:0], *(shards[number] for number in np.flatnonzero(is_small))]))
    return np.insert(order, rng.integers(0, len(order) + 1, len(small)), small)
