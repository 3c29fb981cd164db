"""What a shrunk tree holds beside its pixels: the names of its files, and its labels."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from shrinkpack.options import Options
from shrinkpack.sources.model import Inventory, Sample, nfc, stem
from shrinkpack.sources.shrunk import LABELLING
from shrinkpack.store.place import is_url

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


def label_table(inventory: Inventory, names: Mapping[str, str]) -> bytes:
    """The labels, splits and groups that the folders do not give, in a table that `pack` finds by itself."""
    columns, separator = _label_columns(inventory), _separator(inventory)
    lines = []
    for sample in sorted(inventory.samples, key=lambda sample: sample.id):
        row: dict[str, Any] = {"file_name": names[sample.id]}
        label: Any = sample.label
        cells = {"class": [label], "numeric": label}.get(inventory.target) or [separator.join(label or ())]
        row.update(zip(columns, cells, strict=False))
        row.update((fact, getattr(sample, fact)) for fact in ("split", "group") if fact in inventory.beyond_folders)
        lines.append(json.dumps(row) + "\n")
    return "".join(lines).encode()


def given_labelling(options: Options) -> dict[str, Any]:
    """A file outside the source is left out: given again, it is read again, as it may have been corrected."""
    values = {name: getattr(options, name) for name in LABELLING if getattr(options, name)}
    for name in ("labels", "classes"):
        if not isinstance(path := values.get(name), str) or os.path.isabs(path) or is_url(path):
            values.pop(name, None)
    return values


def reading_defaults(inventory: Inventory, options: Options) -> dict[str, Any]:
    """The options with which `pack` reads the same labels and splits from the shrunk tree."""
    defaults: dict[str, Any] = {"layout": options.layout, "target": inventory.target}
    if inventory.classes and (
        inventory.classes_are_fixed or "label" in inventory.beyond_folders or empty_class_folders(inventory)
    ):
        defaults["classes"] = inventory.classes
    if inventory.beyond_folders:
        defaults |= {"file_column": "file_name", "label_column": _label_columns(inventory) or None}
        defaults["label_separator"] = _separator(inventory)
    if "group" in inventory.beyond_folders:
        defaults["group_by"] = "group"
    return defaults


def empty_class_folders(inventory: Inventory) -> list[str]:
    """Folders for the classes with no image, so that other tools number the classes as in the source."""
    if inventory.target != "class" or "label" in inventory.beyond_folders or inventory.classes_are_fixed:
        return []
    first = inventory.samples[0]
    parent = first.id[: first.below - 1].rpartition("/")[0]
    used = {sample.label for sample in inventory.samples}
    return [f"{parent}/{name}".lstrip("/") for name in inventory.classes if name not in used]


def _label_columns(inventory: Inventory) -> list[str]:
    if "label" not in inventory.beyond_folders:
        return []
    first = inventory.samples[0].label
    width = len(first) if first and inventory.target == "numeric" else 1
    return [f"label_{index}" for index in range(width)] if width > 1 else ["label"]


def _separator(inventory: Inventory) -> str:
    """One that is in no class's name. Not "|" between 0 and 1, which would be read as a multi-hot vector."""
    return next(mark for mark in (";", "|", ";;;") if not any(mark in name for name in inventory.classes))


def _folded(name: str) -> str:
    return nfc(name).casefold()  # as the strictest file systems compare names
