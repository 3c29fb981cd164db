"""Copies rows out of arrays on the host.

This is numpy rather than torch because it runs beside training: it takes one core and starts no thread pool.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shrinkpack.loading.order import Rows
from shrinkpack.loading.shards import Arrays

_LARGE_ROW = 1 << 14  # bytes: from here on a Python step for each row costs less than a second copy of it


def gather(shards: Sequence[Arrays], offsets: Rows, rows: Rows, out: Mapping[str, NDArray[Any]]) -> None:
    """Fill each array of `out` with these rows of the field of that name."""
    for number, places, local in by_shard(offsets, rows):
        for name, target in out.items():
            source = shards[number][name]
            if places[-1] - places[0] == len(places) - 1:
                # Rows are in range, and the default mode would copy through a buffer to check that.
                source.take(local, axis=0, out=target[places[0] : places[-1] + 1], mode="clip")
            elif source.strides[0] < _LARGE_ROW:
                target[places] = source.take(local, axis=0)
            else:
                for place, row in zip(places.tolist(), local.tolist(), strict=True):
                    target[place] = source[row]


def gather_windows(
    shards: Sequence[Arrays], offsets: Rows, rows: Rows, corners: Rows, out: Mapping[str, NDArray[Any]]
) -> None:
    """As `gather`, but touching only a window of each row, as large as the last two axes of its target."""
    for number, places, local in by_shard(offsets, rows):
        for name, target in out.items():
            source, (height, width) = shards[number][name], target.shape[-2:]
            for place, row, (top, left) in zip(places.tolist(), local.tolist(), corners[places].tolist(), strict=True):
                target[place] = source[row, ..., top : top + height, left : left + width]


def by_shard(offsets: Rows, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
    """For each shard that holds some of `rows`: its number, their places in `rows`, and their rows within it."""
    if len(offsets) == 2:
        yield 0, np.arange(len(rows)), rows
        return
    numbers = np.searchsorted(offsets, rows, side="right") - 1
    places = np.argsort(numbers.astype(np.min_scalar_type(len(offsets))), kind="stable")  # narrow: a radix sort
    local = (rows - offsets[numbers])[places]
    start = 0
    for number, count in enumerate(np.bincount(numbers).tolist()):
        if count:
            yield number, places[start : start + count], local[start : start + count]
            start += count
