"""What a shrunk tree holds beside its pixels: the names of its files, and its labels."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from shrinkpack.options import Options
from shrinkpack.sources.model import Inventory, Sample, nfc, stem

TABLE = "metadata.jsonl"  # not CSV, where a spreadsheet would take a label for a number, a date or a formula

_EXTENSIONS = {"png": (".png",), "jpeg": (".jpg", ".jpeg")}


def output_names(samples: Sequence[Sample], format: str) -> dict[str, str]:
    """By id. Only an extension that does not fit changes. Where that would clash, a.jpg becomes a.jpg.png."""
    fitting = _EXTENSIONS[format]
    names = {s.id: s.id if s.id.lower().endswith(fitting) else stem(s.id) + fitting[0] for s in samples}
    uses = Counter(map(_folded, names.values()))
    for id in sorted(id for id, name in names.items() if name != id and uses[_folded(name)] > 1):
        name = id + fitting[0]
        while uses[_folded(name)]:
            name += fitting[0]
        names[id] = name
        uses[_folded(name)] += 1
    return names


def label_table(inventory: Inventory, names: Mapping[str, str], options: Options) -> bytes:
    """Labels, splits and groups that the folders alone do not give, in a table that `pack` finds by itself."""
    has_splits = any(sample.split != "train" for sample in inventory.samples)
    columns = _label_columns(inventory, options)
    lines = []
    for sample in sorted(inventory.samples, key=lambda sample: sample.id):
        row: dict[str, Any] = {"file_name": names[sample.id]}
        row.update(zip(columns, sample.label if inventory.target == "numeric" else [sample.label], strict=False))  # type: ignore[arg-type]
        if has_splits:
            row["split"] = sample.split
        if sample.group is not None:
            row[options.group_by or "group"] = sample.group
        lines.append(json.dumps(row) + "\n")
    return "".join(lines).encode()


def reading_defaults(inventory: Inventory, options: Options) -> dict[str, Any]:
    """The options with which `pack` reads the same labels and splits from the shrunk tree."""
    defaults: dict[str, Any] = {"layout": options.layout, "target": inventory.target}
    if inventory.classes and (
        inventory.classes_are_fixed or not inventory.from_folders or empty_class_folders(inventory)
    ):
        defaults["classes"] = inventory.classes
    if not inventory.from_folders:
        defaults |= {"file_column": "file_name", "label_column": _label_columns(inventory, options) or None}
        defaults["label_separator"] = "|"
        if any(sample.group is not None for sample in inventory.samples):
            defaults["group_by"] = options.group_by or "group"
    return defaults


def empty_class_folders(inventory: Inventory) -> list[str]:
    """Folders for the classes with no image, so that other tools number the classes as in the source."""
    if inventory.target != "class" or not inventory.from_folders or inventory.classes_are_fixed:
        return []
    first = inventory.samples[0]
    parent = first.id[: first.below - 1].rpartition("/")[0]
    used = {sample.label for sample in inventory.samples}
    return [f"{parent}/{name}".lstrip("/") for name in inventory.classes if name not in used]


def _label_columns(inventory: Inventory, options: Options) -> list[str]:
    if inventory.target == "none":
        return []
    return list(options.label_column) if inventory.target == "numeric" and len(options.label_column) > 1 else ["label"]


def _folded(name: str) -> str:
    return nfc(name).casefold()  # as the strictest file systems compare names
