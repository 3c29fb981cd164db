"""The ls command. It reads the lists of rows one at a time, so the first line comes at once."""

from collections.abc import Iterator
from typing import Any

from shrinkpack.options import Options
from shrinkpack.results import LsResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import read_facts
from shrinkpack.store.generation import Generation
from shrinkpack.store.labels import labels_of
from shrinkpack.store.locations import pack_folder
from shrinkpack.store.manifest import read_manifest


def ls(pack: str, options: Options, progress: Progress) -> LsResult:
    storage = open_storage(pack_folder(pack), options.storage_options)
    manifest = read_manifest(storage, options.generation)
    name = options.from_split
    splits = {name: Generation(storage, manifest, None).split(name)} if name else manifest.splits

    def samples() -> Iterator[dict[str, Any]]:
        for name, split in splits.items():
            for shard in split.shards:
                rows = read_facts(storage, shard.rows)
                for row, label in enumerate(labels_of(storage, manifest, split, shard, rows)):
                    is_number = isinstance(label, list) and not split.fields["label"].shape
                    yield {
                        "id": rows.ids[row],
                        "split": name,
                        "label": label[0] if is_number else label,
                        "group": rows.groups[row] if rows.groups else None,
                        "columns": {column: values[row] for column, values in (rows.columns or {}).items()},
                    }

    return LsResult(pack=storage.label, generation=manifest.generation, samples=samples())
