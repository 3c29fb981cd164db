"""--from-split and --ids choose some samples of a pack, for `export`, `ls` and `preview`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError, some, suggest
from shrinkpack.inventory import nfc
from shrinkpack.options import Options
from shrinkpack.sources.file_lists import listed_ids
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.store.blobs import read_row_list
from shrinkpack.store.joined import named_splits
from shrinkpack.store.locations import redact
from shrinkpack.store.manifest import Manifest, Split
from shrinkpack.store.storage import Storage


class Place(NamedTuple):
    split: str
    shard: int
    row: int


def chosen_splits(storage: Storage, manifest: Manifest, options: Options) -> dict[str, Split]:
    return named_splits(manifest, options.from_split, storage.label) if options.from_split else manifest.splits


def listed_places(storage: Storage, manifest: Manifest, options: Options) -> dict[str, Place]:
    """Return the place of each sample that --ids names, by id and in its order."""
    places = {
        id: Place(name, number, row)
        for name, split in chosen_splits(storage, manifest, options).items()
        for number, shard in enumerate(split.shards)
        for row, id in enumerate(read_row_list(storage, shard.rows).ids)
    }
    known = {nfc(id): id for id in places}
    if isinstance(options.ids, str):
        ids, unknown = listed_ids(SideFiles(options).read(options.ids), redact(options.ids), known, None)
    else:
        ids, unknown = _given_ids(options.ids, known)
    if unknown:
        where = f"split '{options.from_split}' of {storage.label}" if options.from_split else storage.label
        hint = suggest(min(unknown), list(places)[:20_000]) or " shrinkpack ls lists the ids."
        raise UsageError(f"--ids: {where} has no sample {some(map(repr, sorted(unknown)))}.{hint}")
    return {id: places[id] for id in ids}


def _given_ids(given: Any, known: dict[str, str]) -> tuple[dict[str, None], set[str]]:
    """Return the known ids among those given from Python, and the names that are unknown."""
    values: Iterable[object] = given.tolist() if hasattr(given, "tolist") else given
    names = [nfc(str(value)) for value in values]
    return {known[name]: None for name in names if name in known}, set(names) - known.keys()
