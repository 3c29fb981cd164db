"""A plan says which samples must be decoded, and which shards written.

`make_plan` reads no file and changes nothing. `pack`, `--dry-run` and `verify --source` all work from its result.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from shrinkpack.errors import Failure, UsageError, some
from shrinkpack.fields import Field, Kind
from shrinkpack.imaging.spec import Header
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.packing.cache import RowCache
from shrinkpack.packing.settings import changed_options
from shrinkpack.packing.shapes import ShapeExample, common_fields, expected_shapes
from shrinkpack.packing.sharding import ShardPlan, plan_split
from shrinkpack.packing.spec import PackSpec
from shrinkpack.packing.spool import RowShapes
from shrinkpack.store.manifest import Blob
from shrinkpack.workers.executor import Executor
from shrinkpack.workers.jobs import HeaderJob

_PROBES = 16
_PHRASES = {
    "new": "new",
    "changed": "changed",
    "relabelled": "relabelled or regrouped",
    "columns": "with other columns",
    "moved": "in another split",
    "removed": "gone",
}

Probed = Sequence[tuple[Sample, Sequence[Header]]]


@dataclass(frozen=True)
class PackPlan:
    """A plan works out its shards on first use, since one with samples to decode is soon followed by another."""

    inventory: Inventory
    spec: PackSpec
    splits: dict[str, list[Sample]]
    to_decode: list[Sample]
    examples: list[ShapeExample]  # of the rows in the cache, and of what the others are likely to be
    changes: dict[str, list[str]]  # the ids that differ from the pack's, by how
    damaged: frozenset[Blob]
    written: frozenset[str]  # the keys of the shards that exist
    places: dict[str, dict[str, tuple[int, int]]]  # for --append: by split and id, the shard and the row

    @cached_property
    def fields(self) -> dict[str, dict[str, Field]]:
        """Return the fields of each split, as decoded. Raise DataError if the samples cannot be made alike."""
        return common_fields(self.examples, self.inventory, self.spec) if self.examples else {}

    @cached_property
    def shards(self) -> list[ShardPlan]:
        spec, fields = self.spec, self.fields
        return [
            shard
            for name, samples in self.splits.items()
            if name in fields
            for shard in plan_split(
                name,
                samples,
                fields[name],
                spec.rows.of(name),
                spec.labels,
                keeps_order=self.inventory.keeps_order,
                places=self.places.get(name),
            )
        ]

    @property
    def to_write(self) -> list[ShardPlan]:
        return [shard for shard in self.shards if shard.key not in self.written]

    def differences(self) -> list[str]:
        """Say in words how the source differs from the pack."""
        words = [f"{len(ids):,} {_PHRASES[kind]}: {some(ids, 3)}" for kind, ids in self.changes.items()]
        if previous := self.spec.settings.previous:
            if tuple(self.spec.labels.classes) != previous.classes:
                words.append("other classes")
            if json.dumps(self.inventory.boxes, sort_keys=True) != json.dumps(previous.boxes, sort_keys=True):
                words.append("other category ids, keypoints or flip_idx")
        return words

    def bytes_of(self, shards: Iterable[ShardPlan]) -> int:
        """Estimate the bytes that the files of these shards take."""
        return sum(len(shard.samples) * self.spec.rows.of(shard.split).stored_bytes(shard.fields) for shard in shards)

    def reasons(self) -> list[str]:
        """Say in words why there is work to do."""
        settings = self.spec.settings
        reasons = [*changed_options(settings), *self.differences()]
        if settings.previous and settings.reference is not settings.previous:
            reasons.append("the statistics do not carry over")
        if damaged := sorted(blob.path for blob in self.damaged):
            reasons.append(f"{len(damaged):,} damaged: {some(damaged, 2)}")
        return reasons


def make_plan(inventory: Inventory, spec: PackSpec, cache: RowCache, probed: Probed = ()) -> PackPlan:
    """Compare the samples with the cache. `probed` holds the headers of a few samples that are not in it."""
    first: dict[tuple[str, RowShapes], str] = {}
    to_decode = []
    for sample in inventory.samples:
        if found := cache.rows.get(sample.key):
            first.setdefault((sample.split, found[2]), sample.id)
        else:
            to_decode.append(sample)
    examples = [ShapeExample(split, shapes, id) for (split, shapes), id in first.items()]
    if probed:
        examples += _likely_shapes(inventory, spec, probed, examples, {sample.split for sample in to_decode})
    skipped = {skip.path for skip in inventory.skipped}  # Such a sample is not new, since it never gets in.
    changes = cache.changes | {"new": [id for id in cache.changes.get("new", ()) if id not in skipped]}
    changes = {how: ids for how, ids in changes.items() if ids}
    return PackPlan(
        inventory=inventory,
        spec=spec,
        splits=inventory.by_split(),
        to_decode=to_decode,
        examples=examples,
        changes=changes,
        damaged=frozenset(cache.damaged),
        written=frozenset(cache.shards),
        places=cache.places,
    )


def probe_headers(inventory: Inventory, samples: Sequence[Sample], options: Options, executor: Executor) -> Probed:
    """Read the headers of a few samples, for `make_plan`. Those that fail are left for decoding to report."""
    few = inventory.spread(samples, _PROBES)
    items = [(at, sample.files) for at, sample in enumerate(few)]
    chunks = filter(None, [items[start :: executor.workers] for start in range(executor.workers)])
    found = {at: result for (at, _), result in executor.map(HeaderJob(inventory, options), chunks)}
    return [(sample, found[at]) for at, sample in enumerate(few) if not isinstance(found[at], Failure)]


def _likely_shapes(
    inventory: Inventory, spec: PackSpec, probed: Probed, known: list[ShapeExample], splits: set[str]
) -> list[ShapeExample]:
    """Guess from the probed headers what shapes the undecoded samples of these splits will have."""

    def example(split: str, sample: Sample, headers: Sequence[Header]) -> ShapeExample:
        try:
            shapes = expected_shapes(headers, inventory.kinds.values(), spec.rows.of(split))
        except UsageError:  # It is smaller than the crop, which decoding will report.
            shapes = ()
        return ShapeExample(split, shapes, sample.id)

    # The header of an array has only three of its axes, so it would not match a row that is known.
    is_comparable = Kind.ARRAY not in inventory.kinds.values() or not known
    likely = [example(sample.split, sample, headers) for sample, headers in probed if is_comparable]
    likely += [example(split, *probed[0]) for split in splits - {entry.split for entry in known + likely}]
    return [entry for entry in likely if entry.shapes]
