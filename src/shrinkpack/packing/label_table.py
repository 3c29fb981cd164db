"""The table that `shrink` and `export` write beside their images, and the options with which `pack` reads it."""

import json
from collections.abc import Mapping
from typing import Any

from shrinkpack.inventory import Inventory


def label_table(inventory: Inventory, names: Mapping[str, str]) -> bytes:
    """The labels, splits, groups and columns that the folders do not give. `names` has each id's file."""
    own, separator, lines = _own_columns(inventory), _separator(inventory), []
    columns = [own[name] for name in _label_columns(inventory)]
    for sample in sorted(inventory.samples, key=lambda sample: sample.id):
        label: Any = sample.label
        cells = {"class": [label], "numeric": label}.get(inventory.target) or [separator.join(label or ())]
        row: dict[str, Any] = {own["file_name"]: names[sample.id], **dict(zip(columns, cells, strict=False))}
        facts = {"split": sample.split, "group": sample.split_key if sample.group is None else sample.group}
        row.update((own[fact], value) for fact, value in facts.items() if fact in inventory.beyond_folders)
        lines.append(json.dumps(row | {name: sample.columns.get(name, "") for name in inventory.columns}) + "\n")
    return "".join(lines).encode()


def reading_options(inventory: Inventory) -> dict[str, Any]:
    own = _own_columns(inventory)
    options = {
        "file_column": own["file_name"],
        "label_column": [own[name] for name in _label_columns(inventory)] or None,
        "label_separator": _separator(inventory),
    }
    options |= {"group_by": own["group"]} if "group" in inventory.beyond_folders else {}
    return options | ({"column": list(inventory.columns), "split_column": own["split"]} if inventory.columns else {})


def _own_columns(inventory: Inventory) -> dict[str, str]:
    """Each has its usual name, unless a kept column has that."""
    names = "file_name", "split", "group", *_label_columns(inventory)
    return {name: f"{name}_of_sample" if name in inventory.columns else name for name in names}


def _label_columns(inventory: Inventory) -> list[str]:
    if "label" not in inventory.beyond_folders:
        return []
    first = next((sample.label for sample in inventory.samples if sample.label is not None), None)
    width = len(first) if first and inventory.target == "numeric" else 1
    return [f"label_{index}" for index in range(width)] if width > 1 else ["label"]


def _separator(inventory: Inventory) -> str:
    """One that is in no class's name. Not "|" between 0 and 1, which would be read as a multi-hot vector."""
    return next(mark for mark in (";", "|", ";;;") if not any(mark in name for name in inventory.classes))
