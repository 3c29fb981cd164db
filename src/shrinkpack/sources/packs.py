"""This module reads another pack as a source: its clean rows, with their ids, labels, groups and splits."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from shrinkpack.digests import record, written
from shrinkpack.fields import Field, Kind
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.inventory import Annotation, Cells, Fetcher, File, Inventory, Label, Sample, cells_of, nfc
from shrinkpack.labels.cells import to_cell
from shrinkpack.labels.facts import SPLIT, Facts, Rank
from shrinkpack.labels.targets import Targets
from shrinkpack.options import Options
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.context import Context
from shrinkpack.sources.source import Source, own_labels
from shrinkpack.store import open_storage
from shrinkpack.store.blobs import RowList, read_row_list, sound_content
from shrinkpack.store.labels import labels_of, target_of
from shrinkpack.store.locations import MANIFEST
from shrinkpack.store.manifest import Blob, read_sound_manifest, refuse_features
from shrinkpack.store.shard import shard_arrays
from shrinkpack.store.storage import Storage

_LABELS: dict[str, Callable[[Cells], Label]] = {
    "class": lambda cells: cells[0],
    "numeric": lambda cells: tuple(map(float, cells)),
}


class PackFetcher(Fetcher):
    """This fetcher serves every field. A file's path is "FIELD.ROW", and its locator is the shard's number."""

    gives_arrays = True
    streams = True

    def __init__(self, storage: Storage, shards: list[tuple[Blob, dict[str, Field], int]]) -> None:
        self._storage = storage
        self._shards = shards
        self._held: tuple[int, dict[str, np.ndarray]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return PackFetcher, (self._storage, self._shards)

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray]:
        for file in files:
            name, _, row = file.path.partition(".")
            yield self.arrays(file.locator)[name][int(row)]

    def encoded(self, file: File) -> bytes | None:
        """Return the row's own file, if it is stored as one."""
        name, _, row = file.path.partition(".")
        rows: Any = self.arrays(file.locator)[name]
        return bytes(rows.file(int(row))) if self._shards[file.locator][1][name].encoding else None

    def arrays(self, number: int) -> dict[str, np.ndarray]:
        if not self._held or self._held[0] != number:
            blob, fields, count = self._shards[number]
            self._held = number, shard_arrays(sound_content(self._storage, blob), fields, count)
        return self._held[1]

    def is_visible(self) -> bool:
        return self._storage.stat(MANIFEST) is not None


class PackSource(Source):
    def __init__(self, options: Options, context: Context | None = None) -> None:
        super().__init__(options, context)
        self._storage = open_storage(options.src[0], options.storage_options)
        self._manifest = read_sound_manifest(self._storage, options.generation)
        refuse_features(self._manifest, self._storage.label, options.command)

    def state(self) -> str | None:
        if self.label_array:
            return None
        pairs = [(s.clean or s.variants[0], s.rows) for split in self._manifest.splits.values() for s in split.shards]
        digests = [tuple(record("Blob", path=b.path, sha256=b.sha256, bytes=b.bytes) for b in pair) for pair in pairs]
        return sha256(written((digests, self._manifest.classes, self.side.digests())).encode()).hexdigest()

    def inventory(self) -> Inventory:
        manifest, options = self._manifest, self.options
        parts = [(name, split, shard) for name, split in manifest.splits.items() for shard in split.shards]
        shards = [(s.clean or s.variants[0], split.clean_fields or split.fields, s.count) for _, split, s in parts]
        fetcher = PackFetcher(self._storage, shards)
        kinds = {name: Kind(field.kind) for name, field in shards[0][1].items() if field.is_decoded}
        stored = target_of(manifest)
        target = stored if options.target != "none" else "none"
        samples = []
        for number, ((split, _, shard), (blob, fields, _)) in enumerate(zip(parts, shards, strict=True)):
            rows, stamp = read_row_list(self._storage, shard.rows), bytes.fromhex(blob.sha256)
            labels = labels_of(self._storage, manifest, manifest.splits[split], shard, rows)
            columns = {name: list(map(to_cell, values)) for name, values in (rows.columns or {}).items()}
            arrays = fetcher.arrays(number) if "boxes" in fields else None
            for row, (id, label) in enumerate(zip(rows.ids, labels, strict=True)):
                files = tuple(File(f"{n}.{row}", _row_size(fields[n], rows, row), stamp, number) for n in kinds)
                group = rows.groups[row] if rows.groups else None
                sample = Sample(id, files, split=split, group=group, cells=cells_of(label))
                sample.below = _folders_length(id, sample.cells if target == "class" else ())
                if columns:
                    sample.columns = {name: values[row] for name, values in columns.items()}
                if arrays:
                    sample.annotation = self._annotation(arrays, rows, row)
                samples.append(sample)
        keeps_order = all(sample.id.isdigit() for sample in samples)  # It was then made from arrays.
        inventory = Inventory(
            samples=sorted(samples, key=lambda sample: int(sample.id)) if keeps_order else samples,
            fetchers=dict.fromkeys(kinds, fetcher),
            kinds=kinds,
            layout="pack",
            is_pack=True,
            seen=manifest.count,
            keeps_order=keeps_order,
            mask_spec=MaskSpec(manifest.ignore_index),
            history=tuple(map(pixel_spec_from_json, manifest.pixels)),
            unlabelled={name for name, split in manifest.splits.items() if "label" not in split.fields},
            columns=dict(manifest.columns),
            boxes=manifest.boxes,
        )
        if manifest.recipe.get("augment") and not manifest.splits["train"].clean_fields:
            inventory.warn(
                "baked_source",
                (),
                f"{self._storage.label} keeps no clean rows, so its augmented ones would be read. Use the originals.",
            )
        distinct = {s.cells: s.cells for s in samples if s.split not in inventory.unlabelled and target != "none"}
        own = Targets(target, manifest.classes if target == stored else (), labels=distinct)
        labelling = own_labels(inventory, own.converted(_LABELS.get(target, tuple)), "the pack")
        splits = Facts("the pack", Rank.LAYOUT, {SPLIT: [sample.split for sample in inventory.samples]})
        return self.resolve_and_filter(inventory, [labelling, splits])

    def _annotation(self, arrays: dict[str, np.ndarray], rows: RowList, row: int) -> Annotation:
        height, width = rows.forms[rows.form_of_row[row]][0][1][-2:]
        return Annotation(
            self._storage.label,
            arrays["boxes"][row].astype(np.float64),
            tuple(self._manifest.classes[label] for label in arrays["box_labels"][row]),
            tuple(arrays["box_ignored"][row].tolist()),
            arrays["keypoints"][row].astype(np.float64) if "keypoints" in arrays else None,
            (height, width),
            to_source=arrays["to_source"][row].astype(np.float64),
            source_size=(rows.originals[row][0], rows.originals[row][1]) if rows.originals else None,
        )


def _row_size(field: Field, rows: RowList, row: int) -> int:
    if not field.encoding:
        return field.nbytes
    # Rows of one size are taken to be alike, so an upright one counts a byte more than a lying one.
    height, width = rows.forms[rows.form_of_row[row]][0][1][-2:]
    return field.resized((height, width)).nbytes + (height > width)


def _folders_length(id: str, class_name: Cells) -> int:
    """Return the length of the split and class folders in an id, so --split divides a pack as it would the tree."""
    folders = id.split("/")[:-1]
    depth = int(bool(folders) and folders[0].lower() in SPLIT_NAMES)
    depth += bool(class_name) and tuple(map(nfc, folders[depth : depth + 1])) == class_name
    return sum(len(name) + 1 for name in folders[:depth])
