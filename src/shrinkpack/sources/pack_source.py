"""Another pack as a source: its clean rows, with their ids, labels, groups and splits."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

import numpy as np

from shrinkpack.digests import record, written
from shrinkpack.fields import Field
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.options import Options
from shrinkpack.options.recipe import pixel_spec_from_json
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.model import File, Inventory, Label, Reader, Sample, Source, nfc
from shrinkpack.sources.opening import refuse_options
from shrinkpack.sources.side_files import SideFiles
from shrinkpack.sources.targets import impose_classes
from shrinkpack.store.blobs import sound_content
from shrinkpack.store.history import read_manifest
from shrinkpack.store.manifest import MANIFEST, Blob
from shrinkpack.store.place import Place, open_place
from shrinkpack.store.rows import read_rows
from shrinkpack.store.shard import shard_arrays


class PackReader(Reader):
    """Serves every field. A file's path is "FIELD.ROW", and its locator the shard's number."""

    gives_arrays = True
    streams = True

    def __init__(self, place: Place, shards: list[tuple[Blob, dict[str, Field], int]]) -> None:
        self._place = place
        self._shards = shards
        self._held: tuple[int, dict[str, np.ndarray]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return PackReader, (self._place, self._shards)

    def read(self, files: Sequence[File]) -> Iterator[np.ndarray]:
        for file in files:
            name, _, row = file.path.partition(".")
            yield self.arrays(file.locator)[name][int(row)]

    def arrays(self, number: int) -> dict[str, np.ndarray]:
        if not self._held or self._held[0] != number:
            blob, fields, count = self._shards[number]
            self._held = number, shard_arrays(sound_content(self._place, blob), fields, count)
        return self._held[1]

    def is_visible(self) -> bool:
        return self._place.stat(MANIFEST) is not None


class PackSource(Source):
    def __init__(self, location: str, options: Options) -> None:
        refuse_options(options, "a pack", "labels", "mask", "pair", "label_from", "group_from", "group_by")
        self._options = options
        self._side = SideFiles(options)
        self._place = open_place(location, options.storage_options)
        self._manifest = read_manifest(self._place)

    def state(self) -> str:
        pairs = [(s.clean or s.variants[0], s.rows) for split in self._manifest.splits.values() for s in split.shards]
        digests = [tuple(record("Blob", path=b.path, sha256=b.sha256, bytes=b.bytes) for b in pair) for pair in pairs]
        return sha256(written((digests, self._manifest.classes, self._side.digests())).encode()).hexdigest()

    def inventory(self) -> Inventory:
        manifest = self._manifest
        parts = [(name, split, shard) for name, split in manifest.splits.items() for shard in split.shards]
        shards = [(s.clean or s.variants[0], split.clean_fields or split.fields, s.count) for _, split, s in parts]
        reader = PackReader(self._place, shards)
        kinds = {name: field.kind for name, field in shards[0][1].items() if name != "label"}
        label = shards[0][1].get("label") if self._options.target != "none" else None
        target = (
            "none"
            if not label
            else "class"
            if label.dtype == "int64"
            else "multilabel"
            if manifest.classes
            else "numeric"
        )

        samples = []
        for number, ((split, _, shard), (blob, fields, count)) in enumerate(zip(parts, shards, strict=True)):
            rows = read_rows(self._place, shard.rows)
            values = reader.arrays(number)["label"].tolist() if label else [None] * count
            stamp = bytes.fromhex(blob.sha256)
            for row, (id, group, value) in enumerate(zip(rows.ids, rows.groups or [None] * count, values, strict=True)):
                files = tuple(File(f"{name}.{row}", fields[name].nbytes, stamp, number) for name in kinds)
                sample = Sample(id, files, _label(value, target, manifest.classes), split, group)
                sample.below = _folders_length(sample)
                samples.append(sample)
        keeps_order = all(sample.id.isdigit() for sample in samples)  # it was made from arrays
        inventory = Inventory(
            samples=sorted(samples, key=lambda sample: int(sample.id)) if keeps_order else samples,
            readers=dict.fromkeys(kinds, reader),
            kinds=kinds,
            layout="pack",
            classes=list(manifest.classes) if target != "none" or not shards[0][1].get("label") else [],
            target=target,
            keeps_order=keeps_order,
            mask_spec=MaskSpec(manifest.ignore_index),
            history=tuple(map(pixel_spec_from_json, manifest.pixels)),
        )
        if manifest.recipe.get("augment") and not manifest.splits["train"].clean_fields:
            inventory.warn(
                "baked_source", (), f"{self._place.label} keeps no clean rows, so its augmented ones are read."
            )
        if self._options.classes is not None:
            impose_classes(inventory, *self._side.classes(self._options.classes))
        Filters(self._options, self._side.read).apply_to_rows(inventory)
        return inventory


def _label(value: int | float | list[float] | None, target: str, classes: Sequence[str]) -> Label:
    if isinstance(value, list):
        return (
            tuple(name for name, on in zip(classes, value, strict=True) if on)
            if target == "multilabel"
            else tuple(value)
        )
    return None if value is None else classes[int(value)] if target == "class" else (value,)


def _folders_length(sample: Sample) -> int:
    """The length of the split and class folders in an id, so that --split divides a pack as it would the tree."""
    folders = sample.id.split("/")[:-1]
    depth = int(bool(folders) and folders[0].lower() in SPLIT_NAMES)
    depth += [nfc(name) for name in folders[depth : depth + 1]] == [sample.label]
    return sum(len(name) + 1 for name in folders[:depth])
