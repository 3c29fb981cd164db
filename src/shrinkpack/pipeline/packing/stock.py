"""The rows that are already there: in the pack's shards, in those of an unfinished run, or in the spool."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shrinkpack.digests import KEY_BYTES
from shrinkpack.errors import PackError
from shrinkpack.fields import Field
from shrinkpack.pipeline.packing import spool
from shrinkpack.pipeline.remarks import Remarks
from shrinkpack.sources.model import Sample
from shrinkpack.store.manifest import Blob, Manifest, Shard, fields_from_json, fields_to_json
from shrinkpack.store.place import WORK, Place
from shrinkpack.store.rows import Rows, read_rows

_JOURNAL = ".shard"


class Built(NamedTuple):
    """A finished shard, with what its files hold."""

    shard: Shard
    fields: dict[str, Field]
    clean_fields: dict[str, Field] | None
    moments: dict[str, Any]

    @property
    def base(self) -> tuple[Blob, ...]:
        """The files that hold the rows as they were decoded."""
        return (self.shard.clean,) if self.shard.clean else self.shard.variants


# Where a row is: a spool file and an offset, or a shard and a row number. Then its form.
Found = tuple[str | Built, int, spool.Form]


class Stock:
    def __init__(self, place: Place) -> None:
        self.rows: dict[bytes, Found] = {}
        self.shards: dict[str, Built] = {}  # by key
        self.unpublished: set[str] = set()  # keys of those that a crash may have left incomplete
        self.spools: set[str] = set()
        self._place = place

    def take_pack(self, manifest: Manifest) -> Iterator[tuple[str, Rows]]:
        """Yields each shard's split and facts in passing. A shard whose facts are damaged is of no use."""
        for name, split in manifest.splits.items():
            for shard in split.shards:
                with suppress(PackError):
                    yield name, self._take(shard, split.fields, split.clean_fields)

    def take_work(self, samples: Sequence[Sample], remarks: Remarks, *, tidy: bool) -> None:
        """Resume from what an earlier run left. With `tidy`, remove what is of no more use."""
        names = self._place.list(WORK)
        for name in names if self._place.is_local else ():  # with no lock, such a shard may belong to a live run
            if name.endswith(_JOURNAL):
                with suppress(PackError, ValueError, KeyError, TypeError):
                    entry = json.loads(self._place.read(name))
                    shard = Shard.from_json(entry["shard"])
                    if shard.key not in self.shards:
                        clean_fields = entry["clean_fields"] and fields_from_json(entry["clean_fields"])
                        self._take(shard, fields_from_json(entry["fields"]), clean_fields)
                        self.unpublished.add(shard.key)
        wanted = {sample.key: sample.id for sample in samples if sample.key not in self.rows} if names else {}
        for name in names:
            with suppress(FileNotFoundError):
                for key, record in spool.scan_spool(self._place, name) if name.endswith(spool.SUFFIX) else ():
                    if key in wanted:
                        remarks.add(wanted.pop(key), record.remark)
                        self.add(key, (name, record.offset, record.form))
        if tidy and self._place.is_local:
            self._place.delete(name for name in names if name not in self.spools and not name.endswith(_JOURNAL))

    def add(self, key: bytes, spooled: tuple[str, int, spool.Form]) -> None:
        self.spools.add(spooled[0])
        self.rows[key] = spooled

    def discard(self, damaged: set[Blob]) -> None:
        """Forget the shards that have any of these files, and the rows that are in them."""
        self.shards = {key: built for key, built in self.shards.items() if damaged.isdisjoint(built.shard.blobs)}
        lost = [
            k for k, (home, _, _) in self.rows.items() if isinstance(home, Built) and not damaged.isdisjoint(home.base)
        ]
        for key in lost:
            del self.rows[key]

    def donors(self, samples: Iterable[Sample]) -> set[Blob]:
        """The shard files that these samples' rows would be copied from."""
        homes = {id(found[0]): found[0] for sample in samples if (found := self.rows.get(sample.key))}
        return {blob for home in homes.values() if isinstance(home, Built) for blob in home.base}

    def _take(self, shard: Shard, fields: dict[str, Field], clean_fields: dict[str, Field] | None) -> Rows:
        rows = read_rows(self._place, shard.rows)
        built = self.shards[shard.key] = Built(shard, fields, clean_fields, rows.moments)
        keys = bytes.fromhex(rows.keys)
        forms = list(map(spool.form_from_json, rows.forms))
        for row, form in enumerate(rows.form_of_row):
            self.rows[keys[row * KEY_BYTES : (row + 1) * KEY_BYTES]] = built, row, forms[form]
        return rows


def journal(place: Place, built: Built) -> None:
    """Note a shard that is written but not yet published, so that a later run need not make it again."""
    entry = {
        "shard": built.shard.to_json(),
        "fields": fields_to_json(built.fields),
        "clean_fields": built.clean_fields and fields_to_json(built.clean_fields),
    }
    place.write(f"{WORK}/{built.shard.key}{_JOURNAL}", [json.dumps(entry).encode()], durable=False)
