"""The labels of a pack are read here as names and numbers, without torch."""

from itertools import compress
from typing import Any

from shrinkpack.store.blobs import RowList, sound_content
from shrinkpack.store.manifest import Manifest, Shard, Split
from shrinkpack.store.storage import Storage


def target_of(manifest: Manifest) -> str:
    """Return what the labels are: class, multilabel, numeric or none."""
    label = next((split.fields["label"] for split in manifest.splits.values() if "label" in split.fields), None)
    if label is None:
        return "none"
    if label.is_class_index:
        return "class"
    return "multilabel" if manifest.classes else "numeric"


def labels_of(storage: Storage, manifest: Manifest, split: Split, shard: Shard, rows: RowList) -> list[Any]:
    """Return for each row a class, a list of classes, a list of numbers, or None. Only lists need the shard."""
    if "label" not in split.fields:
        return [None] * shard.count
    if split.fields["label"].is_class_index and rows.labels:
        return [manifest.classes[index] for index in rows.labels]
    values = _arrays(storage, split, shard)["label"]
    if split.fields["label"].is_class_index:
        return [manifest.classes[index] for index in values.tolist()]
    if manifest.classes:
        return [list(compress(manifest.classes, hot)) for hot in values.tolist()]
    return values.reshape(shard.count, -1).astype(str).astype(float).tolist()  # as few digits as give that float32


def box_classes_of(storage: Storage, manifest: Manifest, split: Split, shard: Shard) -> list[list[str]]:
    """Return for each row the class of each of its boxes."""
    labels = _arrays(storage, split, shard)["box_labels"]
    return [[manifest.classes[index] for index in labels[row].tolist()] for row in range(shard.count)]


def _arrays(storage: Storage, split: Split, shard: Shard) -> dict[str, Any]:
    from shrinkpack.store.shard import shard_arrays  # which brings numpy

    return shard_arrays(sound_content(storage, shard.variants[0]), split.fields_of(shard), shard.count)
