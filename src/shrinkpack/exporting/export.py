"""The `export` command writes a pack's samples as image files and a table, which `pack` reads back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np

from shrinkpack.digests import digest
from shrinkpack.errors import DataError, Failure, StorageError, UsageError, import_extra
from shrinkpack.exporting.coco_file import COCO_FILE, coco_file
from shrinkpack.exporting.file_names import exported_names
from shrinkpack.exporting.label_table import label_table, reading_options, split_table
from shrinkpack.exporting.lost_files import review_lost_files
from shrinkpack.exporting.output_folder import OutputFolder
from shrinkpack.exporting.selection import chosen_splits, listed_places
from shrinkpack.exporting.split_folders import SplitFolders, folders_by_split
from shrinkpack.fields import Field
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.imaging.encode import encode, encode_mask
from shrinkpack.inventory import Inventory, Sample
from shrinkpack.options import Options
from shrinkpack.results import ExportResult, Progress
from shrinkpack.safeguards.doubts import stop_on
from shrinkpack.safeguards.overlap import refuse_overlap
from shrinkpack.sources.listing import EXPORT_INDEX
from shrinkpack.sources.packs import PackFetcher, PackSource
from shrinkpack.sources.tree.output_index import TABLE, OutputFile, OutputIndex
from shrinkpack.store import open_storage
from shrinkpack.store.local import LocalStorage
from shrinkpack.store.manifest import Manifest, read_sound_manifest
from shrinkpack.store.storage import Storage
from shrinkpack.workers import open_executor
from shrinkpack.workers.executor import Heartbeat, Job

Task = tuple[Sample, list[str]]  # a sample, and the name of each field's file


def export(pack: str, out: str, options: Options, progress: Progress) -> ExportResult:
    """Write the chosen samples into `out`, and remove those that an earlier export wrote and this one does not."""
    options = replace(options, src=(pack,), out=out)
    refuse_overlap(options)
    source = open_storage(options.src[0], options.storage_options)
    manifest = read_sound_manifest(source, options.generation)
    inventory = PackSource(replace(options, generation=manifest.generation)).inventory()
    splits = chosen_splits(source, manifest, options)
    split = next(iter(splits.values()))
    fields = {name: field for name, field in (split.clean_fields or split.fields).items() if field.is_decoded}
    inventory.samples = [sample for sample in inventory.samples if sample.split in splits]
    order = None if options.ids is None else listed_places(source, manifest, options)
    if order is not None:
        inventory.samples = [sample for sample in inventory.samples if sample.id in order]
    if not inventory.samples:
        raise UsageError("--ids names no sample, so there is nothing to export. Check the list.")
    progress.warn(*inventory.warnings)

    formats = {name: _format(name, field) for name, field in fields.items()}
    folders, files = exported_names(inventory.samples, formats)
    tasks = list(zip(inventory.samples, files, strict=True))
    images = {sample.id: names[0] for sample, names in tasks}
    images = {id: images[id] for id in order or sorted(images)}
    has_boxes = any(sample.annotation for sample in inventory.samples)
    taken = {TABLE, *(name for _, names in tasks for name in names)}
    if has_boxes:
        taken.add(COCO_FILE)
    by_split = folders_by_split(inventory.samples, images, taken)
    needed = {*taken, *(f"{folder}/{TABLE}" for folder in by_split.names), *by_split.links}

    storage = open_storage(out, options.storage_options)
    with storage.lock():
        folder = _take_folder(storage, needed, options, progress)
        fetcher = inventory.fetchers["image"]
        assert isinstance(fetcher, PackFetcher)
        digests = _write_images(_ExportJob(fetcher, fields, formats, storage), tasks, options, progress)
        for link, name in by_split.links.items():
            storage.link(name, link)
            digests[link] = digests[name]
        tables, reading = _tables(inventory, manifest, images, by_split)
        for name, content in tables.items():
            storage.write(name, [content])
            digests[name] = digest(content)
        outputs = {name: OutputFile("", digest=content) for name, content in digests.items()}
        defaults = reading | _pixel_options(fields, folders, manifest)
        folder.finish(OutputIndex(finished=True, outputs=outputs, defaults=defaults), folder.stale(needed))
    boxes = COCO_FILE if has_boxes else None
    return ExportResult(
        out=storage.label, samples=len(tasks), files=len(needed), warnings=progress.warnings, boxes=boxes
    )


def _format(name: str, field: Field) -> str:
    """Return the format of image file that gives this field back exactly."""
    if not (field.is_image or field.is_mask) or (field.is_image and field.dtype not in ("uint8", "uint16", "float32")):
        raise UsageError(
            f"'{name}' holds {field.dtype} {field.shape}, which no image file gives back. Read it with "
            "PackDataset(...).tensors()."
        )
    if field.encoding or (field.dtype in ("uint8", "uint16") and field.planes in (1, 3)):
        return field.encoding or "png"
    import_extra("tifffile", "tiff", f"Exporting {field.dtype} {field.shape}")
    return "tiff"


def _take_folder(storage: Storage, needed: set[str], options: Options, progress: Progress) -> OutputFolder:
    """Enter the needed files in the index of OUT, unless that would lose anything."""
    folder = OutputFolder(storage, EXPORT_INDEX, needed)
    if isinstance(storage, LocalStorage):
        root = storage.root.resolve()
        if outside := [name for name in folder.folders if not (root / name).resolve().is_relative_to(root)]:
            raise DataError(f"{storage.label}/{min(outside)} is a link that leads outside OUT. Name another OUT.")
    if options.ids is None and not options.from_split:  # A choice of samples asks for the others to go.
        old = set(filter(is_image_name, folder.files))
        progress.warn(*review_lost_files(old, old - needed, needed, options))
    stop_on(progress, options)
    folder.disown_edited()
    folder.refuse_foreign(needed)
    for name in needed:
        folder.enter(name)
    folder.save()
    return folder


def _write_images(job: Job, tasks: Sequence[Task], options: Options, progress: Progress) -> dict[str, str]:
    """Write each sample's files, and return their digests by name."""
    digests: dict[str, str] = {}
    with open_executor(options) as executor:
        results = executor.map_items(job, tasks, lambda task: task[0].files[0].size // 8)
        for (sample, names), result in progress.track("Exporting", len(tasks), results):
            if isinstance(result, Failure):
                raise StorageError(f"{sample.id} was not exported: {result.cause}. Run the command again.")
            digests.update(zip(names, result, strict=True))
    return digests


def _tables(
    inventory: Inventory, manifest: Manifest, images: Mapping[str, str], by_split: SplitFolders
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the content of each table by its name, and the options with which `pack` reads them."""
    has_labels = any(sample.label is not None for sample in inventory.samples)
    has_groups = any(sample.group is not None for sample in inventory.samples)
    facts = {"split": True, "label": has_labels, "group": has_groups}
    inventory.beyond_folders = {fact for fact, is_known in facts.items() if is_known}
    tables = {TABLE: label_table(inventory, images)}
    tables |= {f"{folder}/{TABLE}": split_table(inventory, names) for folder, names in by_split.names.items()}
    reading = reading_options(inventory) | {
        "labels": TABLE,
        "target": inventory.target if has_labels else "none",
        "classes": list(manifest.classes) or None,
        "exclude": [f"{by_split.root}/*"] if by_split.root else None,
    }
    if any(sample.annotation for sample in inventory.samples):
        tables[COCO_FILE] = coco_file(inventory, images)
        reading["boxes"] = COCO_FILE
    return tables, reading


def _pixel_options(fields: Mapping[str, Field], folders: Mapping[str, str], manifest: Manifest) -> dict[str, Any]:
    """Return the options with which `pack` reads the same pixels from the files."""
    image = fields["image"]
    pairs = {name: folder for name, folder in folders.items() if name != "mask"}
    planes = {field.planes for field in fields.values() if field.is_image}
    channels = str(image.planes) if len(planes) == 1 else "auto"
    return {
        "mask": folders.get("mask"),
        "pair": pairs or None,
        "ignore_index": manifest.ignore_index,
        "dtype": None if image.dtype == "uint8" else image.dtype,
        "channels": "keep" if planes - {1, 3} else channels,
        "encode": image.encoding,
    }


class _ExportJob(Job):
    """This job writes each sample's files, and gives their digests."""

    def __init__(
        self, fetcher: PackFetcher, fields: Mapping[str, Field], formats: Mapping[str, str], storage: Storage
    ) -> None:
        self._fetcher = fetcher
        self._storage = storage
        self._fields = [(field.is_mask, formats[name]) for name, field in fields.items()]

    def run(self, items: Sequence[Task], heartbeat: Heartbeat) -> list[list[str]]:
        results = []
        for index, (sample, names) in enumerate(items):
            heartbeat.at(index)
            digests = []
            for file, name, (is_mask, format) in zip(sample.files, names, self._fields, strict=True):
                data = self._fetcher.encoded(file) or _as_file(next(self._fetcher.read([file])), is_mask, format)
                self._storage.write(name, [data], durable=False)
                digests.append(digest(data))
            results.append(digests)
        return results


def _as_file(pixels: np.ndarray, is_mask: bool, format: str) -> bytes:
    if format != "tiff":
        return encode_mask(pixels) if is_mask else encode(pixels, "png")
    import tifffile

    file = BytesIO()
    if is_mask or len(pixels) == 1:
        tifffile.imwrite(file, pixels if is_mask else pixels[0], photometric="minisblack")
    else:
        tifffile.imwrite(file, pixels, photometric="rgb" if len(pixels) == 3 else "minisblack", planarconfig="separate")
    return file.getvalue()
