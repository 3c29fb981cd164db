"""`shrink` and `export` write a table beside their images, and tell `pack` the options with which to read it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shrinkpack.inventory import Inventory
from shrinkpack.labels.kept_columns import column_value


def label_table(inventory: Inventory, names: Mapping[str, str]) -> bytes:
    """Return the labels, splits, groups and columns that the folders do not give. `names` has each id's file."""
    return _as_lines(_rows(inventory, names))


def split_table(inventory: Inventory, names: Mapping[str, str]) -> bytes:
    """Return the rows of `names` for the `datasets` library, which wants the same columns and types in every split."""
    labels = [_own_columns(inventory)[name] for name in _label_columns(inventory)]
    blank = dict.fromkeys(labels, math.nan if inventory.target == "numeric" else "")
    rows = list(_rows(inventory, dict(sorted(names.items()))))
    for row in rows:
        row.update((name, value) for name, value in blank.items() if row.get(name) in (None, ""))
        for name, kind in inventory.columns.items():
            if kind not in ("text", "list"):
                row[name] = int(row[name]) if kind == "int64" else float(row[name] or math.nan)
    return _as_lines(rows)


def _rows(inventory: Inventory, names: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    own = _own_columns(inventory)
    separator = _separator(inventory)
    columns = [own[name] for name in _label_columns(inventory)]
    by_id = {sample.id: sample for sample in inventory.samples}
    for sample in (by_id[id] for id in names if id in by_id):
        label: Any = sample.label
        if inventory.target == "class":
            cells = [label]
        elif inventory.target == "numeric" and label:
            cells = label
        else:
            cells = [separator.join(label or ())]
        row: dict[str, Any] = {own["file_name"]: names[sample.id], **dict(zip(columns, cells, strict=False))}
        facts = {"split": sample.split, "group": sample.split_key if sample.group is None else sample.group}
        row.update((own[fact], value) for fact, value in facts.items() if fact in inventory.beyond_folders)
        for name, kind in inventory.columns.items():
            cell = sample.columns.get(name, "")
            row[name] = column_value(cell, kind) if kind == "list" else cell
        yield row


def _as_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def reading_options(inventory: Inventory) -> dict[str, Any]:
    """Return the options with which `pack` reads the table."""
    own = _own_columns(inventory)
    options: dict[str, Any] = {
        "file_column": own["file_name"],
        "label_column": [own[name] for name in _label_columns(inventory)] or None,
        "label_separator": _separator(inventory),
    }
    if "group" in inventory.beyond_folders:
        options["group_by"] = own["group"]
    if inventory.columns:
        options |= {"column": list(inventory.columns), "split_column": own["split"]}
    return options


def _own_columns(inventory: Inventory) -> dict[str, str]:
    """Name the table's own columns. Each has its usual name, unless a kept column has that."""
    names = "file_name", "split", "group", *_label_columns(inventory)
    return {name: f"{name}_of_sample" if name in inventory.columns else name for name in names}


def _label_columns(inventory: Inventory) -> list[str]:
    if "label" not in inventory.beyond_folders:
        return []
    first = next((sample.label for sample in inventory.samples if sample.label is not None), None)
    width = len(first) if first and inventory.target == "numeric" else 1
    return [f"label_{index}" for index in range(width)] if width > 1 else ["label"]


def _separator(inventory: Inventory) -> str:
    """Return a separator that is in no class's name. "|" comes second, since 0|1 would read as a multi-hot vector."""
    return next(mark for mark in (";", "|", ";;;") if not any(mark in name for name in inventory.classes))
