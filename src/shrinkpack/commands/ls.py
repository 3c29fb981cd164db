"""The `ls` command reads one shard's list of rows at a time, so that its first line comes at once."""

from collections.abc import Iterator
from typing import Any

from shrinkpack.exporting.selection import chosen_splits, listed_places
from shrinkpack.options import Options
from shrinkpack.results import LsResult, Progress
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import read_row_list
from shrinkpack.store.labels import box_classes_of, labels_of
from shrinkpack.store.manifest import read_sound_manifest


def ls(pack: str, options: Options, progress: Progress) -> LsResult:
    """List the samples that --from-split and --ids choose."""
    storage = open_storage(pack, options.storage_options)
    manifest = read_sound_manifest(storage, options.generation)
    splits = chosen_splits(storage, manifest, options)

    def samples(name: str, number: int) -> Iterator[dict[str, Any]]:
        split = splits[name]
        shard = split.shards[number]
        rows = read_row_list(storage, shard.rows)
        has_boxes = manifest.boxes is not None and "box_labels" in split.fields
        if has_boxes:
            labels = box_classes_of(storage, manifest, split, shard)
        else:
            labels = labels_of(storage, manifest, split, shard, rows)
        for row, label in enumerate(labels):
            is_number = isinstance(label, list) and not has_boxes and not split.fields["label"].shape
            yield {
                "id": rows.ids[row],
                "split": name,
                "label": label[0] if is_number else label,
                "group": rows.groups[row] if rows.groups else None,
                "columns": {column: values[row] for column, values in (rows.columns or {}).items()},
            }

    if options.ids is None:
        every = (row for name, split in splits.items() for at in range(len(split.shards)) for row in samples(name, at))
        return LsResult(pack=storage.label, generation=manifest.generation, samples=every)
    places = listed_places(storage, manifest, options)
    shards = {(place.split, place.shard) for place in places.values()}
    found = {sample["id"]: sample for shard in shards for sample in samples(*shard) if sample["id"] in places}
    return LsResult(pack=storage.label, generation=manifest.generation, samples=[found[id] for id in places])
