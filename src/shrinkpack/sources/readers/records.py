"""This module reads the columns that come with the samples, as in Parquet files, tars and Datasets."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from shrinkpack.errors import DataError, counted, some
from shrinkpack.inventory import nfc
from shrinkpack.labels.cells import HEAD_LINES, to_cell
from shrinkpack.labels.columns import Asked, Head, find_box_columns, find_columns
from shrinkpack.labels.facts import BOXES, LABEL, SPLIT, Facts, Fault, Rank
from shrinkpack.labels.split_names import split_name
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.readers.reading import Reading, Records
from shrinkpack.sources.readers.rows import column_facts


def read_records(reading: Reading) -> Iterator[Facts]:
    parts, asked = [part for part in reading.records if part.count], reading.still_asked()
    if not parts:
        reading.answered |= set(asked.flags)
        return
    yield (facts := record_facts(reading, parts, asked))
    known = reading.heads[-1].header
    if asked.wants_labels and LABEL not in facts.values and known and not (reading.asked.kept or asked.labels):
        advice = "Name them with --label-column, keep text with --column, or pass --target none."
        reading.inventory.warn("no_labels", (), f"No labels were found among the columns {some(known, 12)}. {advice}")


def record_facts(reading: Reading, parts: Sequence[Records], asked: Asked) -> Facts:
    """Read the parts as one table, with a row for each sample."""
    header = list(dict.fromkeys(column for part in parts for column in part.values))
    values = {name: [value for part in parts for value in part.column(name)] for name in header}
    named = {name: [value for part in parts for value in part.named_column(name)] for name in header}
    typed = dict.fromkeys(key for part in parts for key in part.class_names)
    classes = {key: [name for part in parts for name in part.class_names.get(key, ())] for key in typed}
    head = Head(parts[0].name, header, [list(map(to_cell, named[name][:HEAD_LINES])) for name in header])
    columns = find_columns(head, asked, has_files=False, with_classes=classes)
    reading.heads.append(Head(head.name, list(dict.fromkeys(name for part in parts for name in part.columns)), []))
    reading.answered |= columns.named
    if not asked.split and columns.split is not None and not _gives_splits(reading, named[header[columns.split]]):
        columns = columns._replace(split=None)
    for at in columns.places:
        _check_parts(reading, parts, header[at], is_label=at in columns.labels)
    # Several columns of labels, and numeric targets, go by the class indices and not by their names.
    is_named = len(columns.labels) == 1 and reading.options.target != "numeric"
    by_index = () if is_named else set(columns.labels).difference(columns.kept.values())
    places = *columns.places, *columns.suspects.values()
    cells = {at: list(map(to_cell, (values if at in by_index else named)[header[at]])) for at in places}
    facts = Facts("the records", Rank.DECLARED, label_names=tuple(header[at] for at in columns.labels))
    facts.values = column_facts(facts, cells, columns)
    if columns.labels:
        facts.classes = list(dict.fromkeys(classes.get(facts.label_names[0], ()))) if is_named else ()
        facts.values[LABEL] = _checked_labels(facts, values[facts.label_names[0]])
    if columns.boxes is not None:
        from shrinkpack.labels.boxes.objects import boxes_of_rows  # It imports numpy.

        # The classes of the boxes are declared inside the column of objects, or else for a column beside it.
        names = [header[columns.boxes], *filter(None, [find_box_columns(tuple(header), *asked.labels[:1]).label])]
        keys = {key.rpartition(".")[2]: key for name in names[::-1] for key in classes if key.partition(".")[0] == name}
        label = find_box_columns(tuple(keys), *asked.labels[:1]).label
        facts.classes = list(dict.fromkeys(classes[keys[label]])) if label else ()
        rows = {name: values[name] for name in names}
        facts.values[BOXES] = boxes_of_rows(facts, rows, asked, reading.options.box_format)
    for name, at in columns.kept.items():
        _review_column(reading, name, values[header[at]], has_classes=header[at] in typed)
    return facts


def _checked_labels(facts: Facts, values: Sequence[Any]) -> list[Any]:
    """Return the labels, with None for a null and a Fault for a value that is none of the declared classes."""
    labels, known, faults = facts.values[LABEL], set(facts.classes), {}
    for cells in set(labels) if known else ():
        items = getattr(cells[0], "items", [] if cells[0] in ("", "-1") else [nfc(cells[0])])
        if not all(isinstance(item, str) and item in known for item in items):
            faults[cells] = Fault(f"its label {cells[0]:.40} is not one of the {len(known)} classes")
    has_lists = list in set(map(type, values))
    return [
        None if value is None and (has_lists or (len(cells) > 1 and not any(cells))) else faults.get(cells, cells)
        for cells, value in zip(labels, values, strict=True)
    ]


def _gives_splits(reading: Reading, values: Sequence[Any]) -> bool:
    """Say whether a column has a usual split, and tells several apart if the names of the files do."""
    splits = set(map(split_name, set(map(to_cell, values))))
    is_finer = len(splits) > 1 or not reading.table.giving(SPLIT)
    return is_finer and "" not in splits and not splits.isdisjoint(SPLIT_NAMES)


def _check_parts(reading: Reading, parts: Sequence[Records], name: str, *, is_label: bool) -> None:
    """Stop if a file lacks a column. Only a held-out file may, and only that of the labels."""
    for part, end in zip(parts, accumulate(part.count for part in parts), strict=True):
        if name not in part.values and not (is_label and reading.table.samples[end - 1].split != "train"):
            advice = "Replace it, or leave it out."
            raise DataError(f"{part.name} lacks the column '{name}', which the others have. {advice}")


def _review_column(reading: Reading, name: str, values: Sequence[Any], *, has_classes: bool) -> None:
    inventory = reading.inventory
    if has_classes or str in set(map(type, values)):
        inventory.columns[name] = "text"
    lacking = [sample.id for sample, value in zip(reading.table.samples, values, strict=True) if value is None]
    if lacking and (inventory.columns.get(name) == "text" or len(lacking) == len(values)):
        message = f"{counted(len(lacking), 'sample')} of {len(values):,} got an empty '{name}'"
        inventory.warn("blank_column", lacking, f"{message}, for want of any text: {some(lacking)}.")
