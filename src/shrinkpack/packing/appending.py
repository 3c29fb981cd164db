"""With --append, samples stay in the shards that they are in, and new ones go into new shards."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, takewhile

from shrinkpack.inventory import Sample

Run = Sequence[Sample]

_FEW, _MANY = 6, 16  # Fewer small shards are left alone, and more are merged at any cost.
_USUAL_SHARE = 0.04  # Until there are many, merging may make an update write this share of the split.


def appended_runs(
    samples: Run,
    places: Mapping[str, tuple[int, int]],
    capacity: int,
    divide: Callable[[Run], list[Run]],
    *,
    keeps_order: bool,
) -> list[Run]:
    """Return each shard's samples. `places` has the shard and the row of each old id, and `divide` makes new shards."""
    if keeps_order:  # New samples may come between old ones, and only neighbours can be merged.
        runs: list[Run] = [list(run) for _, run in groupby(samples, lambda s: places.get(s.id, (-1,))[0])]
        new = list(runs.pop()) if samples[-1].id not in places else []
        small = list(takewhile(lambda run: 2 * len(run) < capacity, reversed(runs)))
    else:
        old = sorted((sample for sample in samples if sample.id in places), key=lambda sample: places[sample.id])
        runs = [list(run) for _, run in groupby(old, lambda sample: places[sample.id][0])]
        new = [sample for sample in samples if sample.id not in places]
        small = sorted((run for run in runs if 2 * len(run) < capacity), key=len)
    merged = _to_merge(small, len(new), len(samples), capacity) if new else []
    taken = set(map(id, merged))
    fresh = [sample for run in reversed(merged) for sample in run] + new
    return [run for run in runs if id(run) not in taken] + (divide(fresh) if fresh else [])


def _to_merge(small: Sequence[Run], count: int, total: int, capacity: int) -> list[Run]:
    """Return the first of the small shards, which are to be written anew with `count` new samples.

    A shard joins only those that add up to about its size, so no sample is rewritten more than a few times.
    """
    if len(small) < _FEW:
        return []
    most = capacity if len(small) >= _MANY else min(capacity, _USUAL_SHARE * total)
    merged: list[Run] = []
    for run in small:
        is_due = len(small) - len(merged) >= _MANY - 1  # There would still be many.
        if count + len(run) > most or (len(run) > 2 * count and not is_due):
            break
        merged.append(run)
        count += len(run)
    return merged
