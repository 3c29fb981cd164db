"""Which samples go into which shard, in which order. A pure function of the samples and their fields."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from shrinkpack.digests import digest
from shrinkpack.fields import Field, row_bytes
from shrinkpack.inventory import Sample, as_bytes
from shrinkpack.labels.kept_columns import column_values
from shrinkpack.packing.appending import appended_runs
from shrinkpack.packing.keys import field_records
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.spec import SplitRecipe
from shrinkpack.store.shard import MAX_SHARD_BYTES

SHARD_ROWS = 8192
SHARD_BYTES = 256 << 20
_ENCODED_BYTES = 64 << 20  # such packs are often streamed, and the first batch waits for a whole shard


class ShardPlan(NamedTuple):
    split: str
    samples: Sequence[Sample]
    fields: dict[str, Field]  # as decoded, and then the label or the boxes
    key: str

    @property
    def nbytes(self) -> int:
        """Of one copy."""
        return len(self.samples) * row_bytes(self.fields)


def position(sample: Sample) -> bytes:
    """The top bits choose the shard, and all order the rows. So shards come shuffled, and an edit touches one."""
    return blake2b(as_bytes(sample.order_key), digest_size=8, person=b"order").digest()


def plan_split(
    split: str,
    samples: Sequence[Sample],
    fields: dict[str, Field],
    split_recipe: SplitRecipe,
    encoder: LabelEncoder,
    *,
    keeps_order: bool,
    places: Mapping[str, tuple[int, int]] | None,
) -> Iterator[ShardPlan]:
    """With `places`, which has the shard and the row of each id that the pack holds, those samples stay there."""
    fields = fields | encoder.fields(samples[0])
    capacity = min(SHARD_ROWS, max(SHARD_BYTES // (row_bytes(fields) * split_recipe.decoded_copies), 1))
    baked = split_recipe.baked_bytes(fields)
    if split_recipe.encoding:  # whose baked rows are many times as large
        capacity = min(capacity, max(min(SHARD_BYTES // baked, _ENCODED_BYTES // row_bytes(fields)), 1))

    def divide(run: Sequence[Sample]) -> list[Sequence[Sample]]:
        return [run] if keeps_order else list(_buckets(run, capacity))

    for run in appended_runs(samples, places, capacity, divide, keeps_order=keeps_order) if places else divide(samples):
        # A bucket holds about `capacity`. Chance can overfill one when rows are so large that few fit.
        step = capacity if keeps_order or len(run) > 2 * capacity else len(run)
        if min(step, len(run)) * baked > MAX_SHARD_BYTES:  # only then, since other shards must keep their bytes
            step = max(SHARD_BYTES // baked, 1)
        for start in range(0, len(run), step):
            rows = run[start : start + step]
            facts: tuple[object, ...] = [sample.id for sample in rows], [sample.group for sample in rows]
            if encoder.columns:
                facts += (column_values(rows, encoder.columns),)
            tensors = encoder.tensors(rows).values()
            labels = blake2b(b"".join(tensor.tobytes() for tensor in tensors)).digest() if tensors else None
            pixels = blake2b(b"".join([sample.key for sample in rows])).digest()
            key = digest(pixels, labels, facts, field_records(fields), split_recipe.late and split_recipe.late.key)
            yield ShardPlan(split, rows, fields, key)


def _buckets(samples: Sequence[Sample], capacity: int) -> Iterator[Sequence[Sample]]:
    samples = sorted(samples, key=lambda sample: position(sample) + as_bytes(sample.origin or sample.id))
    bits = ((len(samples) - 1) // capacity).bit_length()
    starts = [bisect_left(samples, (b << (64 - bits)).to_bytes(8), key=position) for b in range(1 << bits)]
    return (samples[start:stop] for start, stop in pairwise([*starts, len(samples)]) if stop > start)
