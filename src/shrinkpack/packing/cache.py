"""The rows that are already there: in the pack's shards, in those of an unfinished run, or in the spool."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shrinkpack.errors import PackError
from shrinkpack.fields import Field
from shrinkpack.inventory import Sample
from shrinkpack.labels.kept_columns import column_values
from shrinkpack.oddities.images import DecodeWarnings
from shrinkpack.packing import spool
from shrinkpack.packing.boxes import Original
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.sharding import ShardPlan
from shrinkpack.packing.spec import Recipe
from shrinkpack.packing.touched_files import Aliases
from shrinkpack.store.blobs import RowFacts, damaged_files, read_facts, read_sound
from shrinkpack.store.manifest import Blob, Manifest, Shard, fields_from_json, fields_to_json, shard_to_json
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.storage import WORK, Storage
from shrinkpack.workers.executor import Executor, Heartbeat, Inline, Job

_JOURNAL = ".shard"
_WORTH_WORKERS = 1 << 30  # bytes to hash


class CachedShard(NamedTuple):
    """A finished shard, with what its files hold."""

    shard: Shard
    fields: dict[str, Field]
    clean_fields: dict[str, Field] | None
    moments: dict[str, Any]

    @property
    def base(self) -> tuple[Blob, ...]:
        """The files that hold the rows as they were decoded."""
        return (self.shard.clean,) if self.shard.clean else self.shard.variants

    @property
    def base_fields(self) -> dict[str, Field]:
        return self.clean_fields or self.fields

    def base_rows(self, content: Any) -> dict[str, Any]:
        """By field, given the content of one of the `base` files: an array, or EncodedRows."""
        return shard_arrays(content, self.base_fields, self.shard.count)


# Where a row is: a spool file and an offset, or a shard and a row number. Then its shapes as decoded.
Found = tuple[str | CachedShard, int, spool.RowShapes]


class RowCache:
    """Decoding and assembling add to it, and what proves damaged is taken out. Plans only read it."""

    def __init__(self, storage: Storage) -> None:
        self.rows: dict[bytes, Found] = {}
        self.shards: dict[str, CachedShard] = {}  # by key
        self.unpublished: set[str] = set()  # keys of those that a crash may have left incomplete
        self.spools: set[str] = set()
        self.originals: dict[bytes, Original] = {}  # by key, for rows that have boxes
        self.packed: list[tuple[str, RowFacts]] = []  # the split and the facts of each of the pack's shards
        self.changes: dict[str, list[str]] = {}  # how the samples differ from the pack's
        self.places: dict[str, dict[str, tuple[int, int]]] = {}  # for --append: by split and id, the shard and the row
        self.damaged: set[Blob] = set()
        self._checked: set[Blob] = set()
        self._storage = storage
        self._has_pack = False
        self.aliases = Aliases(storage)
        self.old_keys: dict[str, tuple[str, bytes]] = {}  # the split and the key of those that changed or were removed

    def take_pack(self, samples: Sequence[Sample], recipe: Recipe) -> None:
        """Take the rows of the pack as it is."""
        if manifest := recipe.settings.previous:
            self.aliases.apply(samples)
            options = recipe.settings.options
            self.packed = list(self._take_shards(manifest, notes_places=bool(options.append) and not options.fresh))
            self._has_pack = True
            self._discard(damaged_files(self._storage, manifest))

    def compare(self, samples: Sequence[Sample], encoder: LabelEncoder) -> None:
        """Note how these samples differ from the pack's."""
        if self._has_pack:
            self.changes, self.old_keys = _find_changes(samples, self.packed, encoder)

    def _take_shards(self, manifest: Manifest, notes_places: bool) -> Iterator[tuple[str, RowFacts]]:
        """Yield each shard's split and facts. A shard whose facts are damaged is of no use."""
        for name, split in manifest.splits.items():
            for number, shard in enumerate(split.shards):
                with suppress(PackError):
                    rows = self._take(shard, split.fields, split.clean_fields)
                    if notes_places:
                        self.places.setdefault(name, {}).update((id, (number, row)) for row, id in enumerate(rows.ids))
                    yield name, rows

    def take_work(self, samples: Sequence[Sample], warnings: DecodeWarnings, *, tidy: bool) -> None:
        """Resume from what an earlier run left. With `tidy`, remove what is of no more use."""
        names = self._storage.list(WORK)
        for name in names if self._storage.is_local else ():  # with no lock, such a shard may belong to a live run
            if name.endswith(_JOURNAL):
                with suppress(PackError, ValueError, KeyError, TypeError):
                    entry = json.loads(self._storage.read(name))
                    shard = Shard.from_json(entry["shard"])
                    if shard.key not in self.shards:
                        clean_fields = entry["clean_fields"] and fields_from_json(entry["clean_fields"])
                        self._take(shard, fields_from_json(entry["fields"]), clean_fields)
                        self.unpublished.add(shard.key)
        wanted = {sample.key: sample.id for sample in samples if sample.key not in self.rows} if names else {}
        for name in names:
            with suppress(FileNotFoundError):
                for key, record in spool.scan_spool(self._storage, name) if name.endswith(spool.SUFFIX) else ():
                    if key in wanted:
                        warnings.add(wanted.pop(key), record.oddities)
                        self.add(key, (name, record.offset, record.shapes))
        if tidy and self._storage.is_locked:
            self._storage.delete(name for name in names if name not in self.spools and not name.endswith(_JOURNAL))

    def add(self, key: bytes, spooled: tuple[str, int, spool.RowShapes]) -> None:
        self.spools.add(spooled[0])
        self.rows[key] = spooled

    def missing(self, samples: Iterable[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.key not in self.rows]

    def check(self, blobs: Iterable[Blob], executor: Executor) -> bool:
        """Whether these files pass their checksums. One that fails is forgotten, and earlier plans no longer hold."""
        unchecked = sorted(set(blobs) - self._checked - self.damaged)
        self._checked.update(unchecked)
        if executor.is_local and sum(blob.bytes for blob in unchecked) < _WORTH_WORKERS:
            executor = Inline()
        results = executor.map(_ChecksumJob(self._storage), ([blob] for blob in unchecked))
        damaged = {blob for blob, sound in results if sound is not True}
        self._discard(damaged)
        return not damaged

    def _discard(self, damaged: set[Blob]) -> None:
        """Forget the shards that have any of these files, and the rows that are in them."""
        if not damaged:
            return
        self.damaged |= damaged
        self.shards = {key: cached for key, cached in self.shards.items() if damaged.isdisjoint(cached.shard.blobs)}
        self.rows = {
            key: found
            for key, found in self.rows.items()
            if isinstance(found[0], str) or damaged.isdisjoint(found[0].base)
        }

    def leaned_on(self, shards: Sequence[ShardPlan]) -> set[Blob]:
        """The old files that these shards would copy rows from, or be adopted as from a run that did not finish."""
        samples = (sample for plan in shards if plan.key not in self.shards for sample in plan.samples)
        adopted = [self.shards[key] for key in {plan.key for plan in shards} & self.unpublished & self.shards.keys()]
        homes = {id(found[0]): found[0] for sample in samples if (found := self.rows.get(sample.key))}
        donors = {blob for home in homes.values() if isinstance(home, CachedShard) for blob in home.base}
        return donors | {blob for cached in adopted for blob in cached.shard.blobs}

    def _take(self, shard: Shard, fields: dict[str, Field], clean_fields: dict[str, Field] | None) -> RowFacts:
        rows = read_facts(self._storage, shard.rows)
        cached = self.shards[shard.key] = CachedShard(shard, fields, clean_fields, rows.moments)
        keys = rows.row_keys()
        forms = list(map(spool.shapes_from_json, rows.forms))
        for row, form in enumerate(rows.form_of_row):
            self.rows[keys[row]] = cached, row, forms[form]
        for row, original in enumerate(rows.originals or ()):
            self.originals[keys[row]] = Original(*original)
        return rows


def journal(storage: Storage, cached: CachedShard) -> None:
    """Note a shard that is written but not yet published, so that a later run need not make it again."""
    entry = {
        "shard": shard_to_json(cached.shard),
        "fields": fields_to_json(cached.fields),
        "clean_fields": cached.clean_fields and fields_to_json(cached.clean_fields),
    }
    storage.write(f"{WORK}/{cached.shard.key}{_JOURNAL}", [json.dumps(entry).encode()], durable=False)


class _ChecksumJob(Job):
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def unreachable(self) -> str | None:
        return None if self._storage.list("shards") else self._storage.label

    def run(self, items: Sequence[Blob], heartbeat: Heartbeat) -> list[bool]:
        heartbeat.at(0)
        return [read_sound(self._storage, blob) is not None for blob in items]


def _find_changes(
    samples: Sequence[Sample], packed: Iterable[tuple[str, RowFacts]], encoder: LabelEncoder
) -> tuple[dict[str, list[str]], dict[str, tuple[str, bytes]]]:
    """The ids that are new, changed, relabelled, moved or removed. Then the old split and key of those that lost it."""
    old_keys = {}
    unseen = {sample.id: sample for sample in samples}
    changes: dict[str, list[str]] = {how: [] for how in ("new", "changed", "relabelled", "columns", "moved", "removed")}
    for split, rows in packed:
        found = [(row, sample) for row, id in enumerate(rows.ids) if (sample := unseen.pop(id, None))]
        keys = rows.row_keys()
        for row in set(range(len(rows.ids))).difference(row for row, _ in found):
            changes["removed"].append(rows.ids[row])
            old_keys[rows.ids[row]] = split, keys[row]
        for (row, sample), mark in zip(found, encoder.marks([sample for _, sample in found]), strict=True):
            if sample.key != keys[row]:
                changes["changed"].append(sample.id)
                old_keys[sample.id] = split, keys[row]
            if mark != rows.labels[row] or sample.group != (rows.groups[row] if rows.groups else None):
                changes["relabelled"].append(sample.id)
            if sample.split != split:
                changes["moved"].append(sample.id)
        if rows.columns or encoder.columns:
            old = rows.columns or {}
            new = column_values([sample for _, sample in found], encoder.columns)
            changes["columns"] += [
                sample.id
                for at, (row, sample) in enumerate(found)
                if old.keys() != new.keys() or any(old[name][row] != new[name][at] for name in new)
            ]
    changes["new"] = list(unseen)
    return {kind: sorted(ids) for kind, ids in changes.items() if ids}, old_keys
