"""Another pack as a source: its clean rows, with their ids, labels, groups and splits."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from shrinkpack.digests import record, written
from shrinkpack.fields import Field, Kind
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.inventory import Cells, File, Inventory, Label, Reader, Sample, nfc
from shrinkpack.labels.targets import Targets
from shrinkpack.options import Options
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.source import Source
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import read_facts, sound_content
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.manifest import Blob, read_manifest
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.storage import Storage

_LABELS: dict[str, Callable[[Cells], Label]] = {
    "class": lambda cells: cells[0],
    "numeric": lambda cells: tuple(map(float, cells)),
}


class PackReader(Reader):
    """Serves every field. A file's path is "FIELD.ROW", and its locator the shard's number."""

    gives_arrays = True
    streams = True

    def __init__(self, storage: Storage, shards: list[tuple[Blob, dict[str, Field], int]]) -> None:
        self._storage = storage
        self._shards = shards
        self._held: tuple[int, dict[str, np.ndarray]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return PackReader, (self._storage, self._shards)

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray]:
        for file in files:
            name, _, row = file.path.partition(".")
            yield self.arrays(file.locator)[name][int(row)]

    def arrays(self, number: int) -> dict[str, np.ndarray]:
        if not self._held or self._held[0] != number:
            blob, fields, count = self._shards[number]
            self._held = number, shard_arrays(sound_content(self._storage, blob), fields, count)
        return self._held[1]

    def is_visible(self) -> bool:
        return self._storage.stat(MANIFEST) is not None


class PackSource(Source):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._storage = open_storage(options.src[0], options.storage_options)
        self._manifest = read_manifest(self._storage)

    def state(self) -> str | None:
        if self.label_array:
            return None
        pairs = [(s.clean or s.variants[0], s.rows) for split in self._manifest.splits.values() for s in split.shards]
        digests = [tuple(record("Blob", path=b.path, sha256=b.sha256, bytes=b.bytes) for b in pair) for pair in pairs]
        return sha256(written((digests, self._manifest.classes, self.side.digests())).encode()).hexdigest()

    def inventory(self) -> Inventory:
        manifest = self._manifest
        parts = [(name, split, shard) for name, split in manifest.splits.items() for shard in split.shards]
        shards = [(s.clean or s.variants[0], split.clean_fields or split.fields, s.count) for _, split, s in parts]
        reader = PackReader(self._storage, shards)
        kinds = {name: Kind(field.kind) for name, field in shards[0][1].items() if not field.is_label}
        stored = shards[0][1].get("label")
        label = stored if self.options.target != "none" else None
        target = "none"
        if label:
            target = "class" if label.is_class_index else "multilabel" if manifest.classes else "numeric"
        samples = []
        for number, ((split, _, shard), (blob, fields, count)) in enumerate(zip(parts, shards, strict=True)):
            rows = read_facts(self._storage, shard.rows)
            values = reader.arrays(number)["label"].tolist() if label else [None] * count
            stamp = bytes.fromhex(blob.sha256)
            for row, (id, group, value) in enumerate(zip(rows.ids, rows.groups or [None] * count, values, strict=True)):
                height, width = rows.forms[rows.form_of_row[row]][0][1][-2:] if fields["image"].encoding else (0, 0)
                # Rows of one size are taken to be alike, so an upright one counts a byte more than a lying one.
                sizes = [
                    f.resized((height, width)).nbytes + (height > width) if f.encoding else f.nbytes
                    for f in map(fields.__getitem__, kinds)
                ]
                files = tuple(
                    File(f"{name}.{row}", size, stamp, number) for name, size in zip(kinds, sizes, strict=True)
                )
                sample = Sample(id, files, split=split, group=group, cells=_cells(value, target, manifest.classes))
                sample.below = _folders_length(id, sample.cells if target == "class" else ())
                samples.append(sample)
        keeps_order = all(sample.id.isdigit() for sample in samples)  # it was made from arrays
        inventory = Inventory(
            samples=sorted(samples, key=lambda sample: int(sample.id)) if keeps_order else samples,
            readers=dict.fromkeys(kinds, reader),
            kinds=kinds,
            layout="pack",
            seen=manifest.count,
            keeps_order=keeps_order,
            mask_spec=MaskSpec(manifest.ignore_index),
            history=tuple(map(pixel_spec_from_json, manifest.pixels)),
        )
        if manifest.recipe.get("augment") and not manifest.splits["train"].clean_fields:
            inventory.warn(
                "baked_source", (), f"{self._storage.label} keeps no clean rows, so its augmented ones are read."
            )
        distinct = {sample.cells: sample.cells for sample in samples} if label else {}
        own = Targets(target, manifest.classes if label or not stored else (), labels=distinct)
        return self.label_and_filter(inventory, own.converted(_LABELS.get(target, tuple)))


def _cells(value: Any, target: str, classes: Sequence[str]) -> Cells:
    if target == "multilabel":
        return tuple(name for name, on in zip(classes, value, strict=True) if on)
    if target == "numeric":
        return tuple(map(repr, value if isinstance(value, list) else [value]))
    return () if value is None else (classes[value],)


def _folders_length(id: str, class_name: Cells) -> int:
    """The length of the split and class folders in an id, so that --split divides a pack as it would the tree."""
    folders = id.split("/")[:-1]
    depth = int(bool(folders) and folders[0].lower() in SPLIT_NAMES)
    depth += bool(class_name) and tuple(map(nfc, folders[depth : depth + 1])) == class_name
    return sum(len(name) + 1 for name in folders[:depth])
