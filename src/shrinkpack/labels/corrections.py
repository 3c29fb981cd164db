"""--relabel: a few corrections, laid over the labels of any source."""

import os
import warnings
from contextlib import suppress
from dataclasses import replace

from shrinkpack.errors import DataError, Skip, UsageError, some, suggest
from shrinkpack.inventory import Inventory, Label, Sample, classes_of
from shrinkpack.labels.cells import column_key
from shrinkpack.labels.joining import Matcher
from shrinkpack.labels.tables import Row, Rows, read_labels
from shrinkpack.labels.targets import read_targets
from shrinkpack.options import Options

_CORRECTED = ("newlabel", "correctedlabel", "correctlabel", "corrected", "new")  # columns that stand beside the old one


def relabel(inventory: Inventory, data: bytes, path: str, options: Options) -> None:
    """A row that cannot be followed is listed as bad, with its sample, whose old label is in doubt."""
    name = os.path.basename(path)
    if inventory.target == "none":
        raise UsageError(f"{name}: this source has no labels to correct. Give them with --labels.")
    rows = _read_rows(inventory, data, path, options)
    matched = _match(inventory, rows, name)
    corrected = [replace(sample, cells=row.labels) for sample, row in matched]
    columns = rows.label_names if len(rows.label_names) > 1 else ()
    reading = replace(options, target=inventory.target, label_column=columns)
    targets = read_targets(replace(inventory, samples=corrected, warnings=[], unlabelled=set()), reading)
    faults, changed = {}, 0
    for sample, row in matched:
        label = targets.labels.get(row.labels)
        if fault := targets.faults.get(row.labels) or _fault(inventory, sample, label, options):
            faults[sample.id] = f"on line {row.line} of {name}, {fault}"
        else:
            changed += _as_set(label, inventory) != _as_set(sample.label, inventory)
            sample.label = label
    inventory.skip(faults)
    _add_classes(inventory, [sample for sample, _ in matched if sample.id not in faults], name)
    if matched and not changed and not faults:
        inventory.warn("no_corrections", (), f"{name} changes no label. {rows.listing} Call the right one new_label.")


def _read_rows(inventory: Inventory, data: bytes, path: str, options: Options) -> Rows:
    """A table with the usual columns, or with those of --labels, or lines from `ls`. It may have no rows yet."""
    if len(data.strip().splitlines()) < 2 and not any(mark in data for mark in b"./0123456789"):
        return Rows()
    with warnings.catch_warnings(action="ignore"):
        found = read_labels(data, path, need_label=False)
    keys = {column_key(cell): cell for cell in found.header}
    if corrected := [keys[key] for key in _CORRECTED if key in keys]:
        return read_labels(data, path, label_columns=corrected[:1])
    if options.label_column and all(column_key(name) in keys for name in options.label_column):
        file_column = options.file_column if column_key(options.file_column or "") in keys else None
        return read_labels(data, path, file_column=file_column, label_columns=options.label_column)
    with suppress(UsageError):
        listed = read_labels(data, path, file_column="1", split_column="2", label_columns=["3"])
        if not found.header and {row.split for row in listed} <= {"val", "test", *(s.split for s in inventory.samples)}:
            return listed
    return read_labels(data, path, multi_hot=inventory.target == "multilabel")


def _match(inventory: Inventory, rows: Rows, name: str) -> list[tuple[Sample, Row]]:
    by_id = {sample.id: sample for sample in inventory.samples}
    matcher = Matcher(inventory.all_ids(), None)
    chosen: dict[str, Row] = {}
    for row in rows:
        found = matcher.find(row.file) if row.file else []
        if len(found) > 1:
            raise DataError(f"line {row.line} of {name}: '{row.file}' could mean {some(found)}. Give its whole path.")
        if not found:
            inventory.add_missing([Skip(row.file, f"line {row.line} of {name} names no file that is in the source")])
        elif (first := chosen.setdefault(found[0], row)).labels != row.labels:
            raise DataError(f"{name}: lines {first.line} and {row.line} give {found[0]} different labels. Keep one.")
    return [(by_id[id], row) for id, row in chosen.items() if id in by_id]


def _as_set(label: Label, inventory: Inventory) -> object:
    return set(classes_of(label)) if inventory.target == "multilabel" else label


def _fault(inventory: Inventory, sample: Sample, label: Label, options: Options) -> str | None:
    if sample.label is None:
        return f"it gets a label, but the other samples of {sample.split} have none"
    if inventory.target == "numeric" and label and len(label) != len(sample.label):
        return f"its label has {len(label)} numbers, and the others have {len(sample.label)}"
    for name in (name for name in classes_of(label) if name not in inventory.classes):
        if options.classes is not None:
            return f"its class '{name}' is not among --classes"
        if name.isdecimal() and not all(map(str.isdecimal, inventory.classes)):
            return f"its class is the number {name}, where the classes have names"
    return None


def _add_classes(inventory: Inventory, samples: list[Sample], table: str) -> None:
    for name in sorted({name for sample in samples for name in classes_of(sample.label)} - set(inventory.classes)):
        message = f"{table} adds the class '{name}'.{suggest(name, inventory.classes) or ' Check its spelling.'}"
        inventory.warn("new_class", (), message)
        inventory.classes.append(name)
