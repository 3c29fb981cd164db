"""Which samples go into which shard, and in which order, is a pure function of the samples and their fields."""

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
from shrinkpack.packing.spec import RowSpec
from shrinkpack.store.shard import MAX_SHARD_BYTES

SHARD_ROWS = 8192
SHARD_BYTES = 256 << 20
_ENCODED_BYTES = 64 << 20  # Such packs are often streamed, and the first batch waits for a whole shard.


class ShardPlan(NamedTuple):
    split: str
    samples: Sequence[Sample]
    fields: dict[str, Field]  # as decoded, and then the label or the boxes
    key: str

    @property
    def nbytes(self) -> int:
        """Return the bytes of one copy."""
        return len(self.samples) * row_bytes(self.fields)


def position(sample: Sample) -> bytes:
    """Return a hash whose top bits choose a sample's shard, and which orders the rows.

    Shards therefore come shuffled, and an edit touches one of them.
    """
    return blake2b(as_bytes(sample.order_key), digest_size=8, person=b"order").digest()


def plan_split(
    split: str,
    samples: Sequence[Sample],
    fields: dict[str, Field],
    row_spec: RowSpec,
    encoder: LabelEncoder,
    *,
    keeps_order: bool,
    places: Mapping[str, tuple[int, int]] | None,
) -> Iterator[ShardPlan]:
    """Yield the shards of a split. `places` has the shard and the row of each id that is to stay where it is."""
    fields = fields | encoder.fields(samples[0])
    capacity = _capacity(fields, row_spec)
    baked = row_spec.baked_bytes(fields)

    def divide(run: Sequence[Sample]) -> list[Sequence[Sample]]:
        return [run] if keeps_order else list(_buckets(run, capacity))

    runs = appended_runs(samples, places, capacity, divide, keeps_order=keeps_order) if places else divide(samples)
    for run in runs:
        # A bucket holds about `capacity`. Chance can overfill one when rows are so large that few fit.
        step = capacity if keeps_order or len(run) > 2 * capacity else len(run)
        if min(step, len(run)) * baked > MAX_SHARD_BYTES:  # Any other shard must keep the rows that it has had.
            step = max(SHARD_BYTES // baked, 1)
        for start in range(0, len(run), step):
            rows = run[start : start + step]
            yield ShardPlan(split, rows, fields, _shard_key(rows, fields, row_spec, encoder))


def _capacity(fields: dict[str, Field], row_spec: RowSpec) -> int:
    """Return about how many rows a shard should hold."""
    rows = min(SHARD_ROWS, SHARD_BYTES // (row_bytes(fields) * row_spec.decoded_copies))
    if row_spec.encoding:  # Baked rows are many times as large as encoded ones.
        rows = min(rows, SHARD_BYTES // row_spec.baked_bytes(fields), _ENCODED_BYTES // row_bytes(fields))
    return max(rows, 1)


def _shard_key(rows: Sequence[Sample], fields: dict[str, Field], row_spec: RowSpec, encoder: LabelEncoder) -> str:
    """Return a digest of all that a shard holds. Packs have these keys, so what enters them is fixed."""
    listed: tuple[object, ...] = [sample.id for sample in rows], [sample.group for sample in rows]
    if encoder.columns:
        listed += (column_values(rows, encoder.columns),)
    tensors = encoder.tensors(rows).values()
    labels = blake2b(b"".join(tensor.tobytes() for tensor in tensors)).digest() if tensors else None
    pixels = blake2b(b"".join([sample.key for sample in rows])).digest()
    baking = row_spec.bake_at_assembly
    return digest(pixels, labels, listed, field_records(fields), baking.key if baking else None)


def _buckets(samples: Sequence[Sample], capacity: int) -> Iterator[Sequence[Sample]]:
    """Divide the samples by the top bits of their positions, with as few bits as the capacity allows."""
    samples = sorted(samples, key=lambda sample: position(sample) + as_bytes(sample.origin or sample.id))
    bits = ((len(samples) - 1) // capacity).bit_length()
    starts = [bisect_left(samples, (b << (64 - bits)).to_bytes(8), key=position) for b in range(1 << bits)]
    return (samples[start:stop] for start, stop in pairwise([*starts, len(samples)]) if stop > start)
