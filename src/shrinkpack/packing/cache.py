"""The cache knows the rows that exist already: in the pack's shards, in those of an unfinished run, or in the spool."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shrinkpack.errors import PackError
from shrinkpack.fields import Field
from shrinkpack.inventory import Sample
from shrinkpack.oddities.images import DecodeWarnings
from shrinkpack.packing import spool
from shrinkpack.packing.boxes import Original
from shrinkpack.packing.changes import find_changes
from shrinkpack.packing.labels import LabelEncoder
from shrinkpack.packing.settings import PackSettings
from shrinkpack.packing.sharding import ShardPlan
from shrinkpack.packing.touched_files import TouchedFiles
from shrinkpack.store.blobs import RowList, damaged_files, read_row_list, read_sound
from shrinkpack.store.manifest import Blob, Shard, fields_from_json, fields_to_json, shard_to_json
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.storage import WORK, Storage
from shrinkpack.workers.executor import Executor, Heartbeat, Inline, Job

_JOURNAL = ".shard"
_WORTH_WORKERS = 1 << 30  # bytes to hash


class CachedShard(NamedTuple):
    """This is a finished shard, with what its files hold."""

    shard: Shard
    fields: dict[str, Field]
    clean_fields: dict[str, Field] | None
    moments: dict[str, Any]

    @property
    def base(self) -> tuple[Blob, ...]:
        """Return the files that hold the rows as they were decoded."""
        clean = self.shard.clean
        return (clean,) if clean and not self._has_features else self.shard.variants

    @property
    def base_fields(self) -> dict[str, Field]:
        return self.clean_fields if self.clean_fields and not self._has_features else self.fields

    @property
    def _has_features(self) -> bool:
        """Say whether it is precomputed. Its clean rows are then merely one of its variants."""
        return any(field.is_features for field in self.fields.values())

    def base_rows(self, content: Any) -> dict[str, Any]:
        """Return each field's array or EncodedRows, given the content of one of the `base` files."""
        return shard_arrays(content, self.base_fields, self.shard.count)


# A row lies in a spool file at an offset, or in a shard at a row number. The last item is its shapes as decoded.
# There is one for each sample, and plain tuples are the quickest to make.
RowLocation = tuple[str | CachedShard, int, spool.RowShapes]


class RowCache:
    """Decoding and assembling add to the cache, and what proves damaged is taken out. Plans only read it."""

    def __init__(self, storage: Storage) -> None:
        self.rows: dict[bytes, RowLocation] = {}
        self.shards: dict[str, CachedShard] = {}  # by key
        self.unpublished: set[str] = set()  # keys of those that a crash may have left incomplete
        self.spools: set[str] = set()
        self.originals: dict[bytes, Original] = {}  # by key, for rows that have boxes
        self.packed: list[tuple[str, RowList]] = []  # the split and the row list of each of the pack's shards
        self.changes: dict[str, list[str]] = {}  # how the samples differ from the pack's
        self.places: dict[str, dict[str, tuple[int, int]]] = {}  # for --append: by split and id, the shard and the row
        self.old_keys: dict[str, bytes] = {}  # by id, of the samples that changed or were removed
        self.touched: TouchedFiles | None = None  # None until there is a pack
        self.damaged: set[Blob] = set()
        self._checked: set[Blob] = set()
        self._storage = storage

    def take_pack(self, samples: Sequence[Sample], settings: PackSettings) -> None:
        """Take the rows of the pack as it is, if there is one."""
        if not (manifest := settings.previous):
            return
        self.touched = TouchedFiles(self._storage)
        self.touched.restore_keys(samples)
        is_appending = settings.options.append and not settings.options.fresh
        for name, split in manifest.splits.items():
            for number, shard in enumerate(split.shards):
                with suppress(PackError):  # A shard whose row list is damaged is of no use.
                    rows = self._take(shard, split.fields_of(shard), split.clean_fields)
                    self.packed.append((name, rows))
                    if is_appending:
                        self.places.setdefault(name, {}).update((id, (number, row)) for row, id in enumerate(rows.ids))
        self._discard(damaged_files(self._storage, manifest))

    def compare(self, samples: Sequence[Sample], encoder: LabelEncoder) -> None:
        """Note how these samples differ from the pack's, if there is one."""
        if self.touched:
            self.changes, self.old_keys = find_changes(samples, self.packed, encoder)

    def take_work(self, samples: Sequence[Sample], warnings: DecodeWarnings, *, tidy: bool) -> None:
        """Resume from what an earlier run left. With `tidy`, remove what is of no more use."""
        if not (names := self._storage.list(WORK)):
            return
        if self._storage.is_local:  # Elsewhere there is no lock, so such a shard may belong to a run that is alive.
            for name in (name for name in names if name.endswith(_JOURNAL)):
                with suppress(PackError, ValueError, KeyError, TypeError):
                    self._take_journal(json.loads(self._storage.read(name)))
        wanted = {sample.key: sample.id for sample in samples if sample.key not in self.rows}
        for name in (name for name in names if name.endswith(spool.SUFFIX)):
            with suppress(FileNotFoundError):
                for key, record in spool.scan_spool(self._storage, name):
                    if key in wanted:
                        warnings.add(wanted.pop(key), record.oddities)
                        self.add(key, (name, record.offset, record.shapes))
        if tidy and self._storage.is_locked:
            self._storage.delete(name for name in names if name not in self.spools and not name.endswith(_JOURNAL))

    def add(self, key: bytes, spooled: tuple[str, int, spool.RowShapes]) -> None:
        """Note a row that has just been spooled."""
        self.spools.add(spooled[0])
        self.rows[key] = spooled

    def missing(self, samples: Iterable[Sample]) -> list[Sample]:
        """Return the samples that have no row yet."""
        return [sample for sample in samples if sample.key not in self.rows]

    def check(self, blobs: Iterable[Blob], executor: Executor) -> bool:
        """Say whether these files pass their checksums.

        One that fails is forgotten, and earlier plans no longer hold.
        """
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

    def files_needed(self, shards: Sequence[ShardPlan]) -> set[Blob]:
        """Return the old files that these shards would copy rows from, or adopt from a run that did not finish."""
        to_write = (sample for plan in shards if plan.key not in self.shards for sample in plan.samples)
        holders = {id(found[0]): found[0] for sample in to_write if (found := self.rows.get(sample.key))}
        copied = {blob for holder in holders.values() if isinstance(holder, CachedShard) for blob in holder.base}
        adopted = {plan.key for plan in shards} & self.unpublished & self.shards.keys()
        return copied | {blob for key in adopted for blob in self.shards[key].shard.blobs}

    def _take_journal(self, entry: dict[str, Any]) -> None:
        shard = Shard.from_json(entry["shard"])
        if shard.key not in self.shards:
            clean_fields = entry["clean_fields"] and fields_from_json(entry["clean_fields"])
            self._take(shard, fields_from_json(entry["fields"]), clean_fields)
            self.unpublished.add(shard.key)

    def _take(self, shard: Shard, fields: dict[str, Field], clean_fields: dict[str, Field] | None) -> RowList:
        rows = read_row_list(self._storage, shard.rows)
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
