"""Facts from the columns that come with the samples, as in Parquet files, tars and Datasets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from shrinkpack.errors import DataError, counted, some
from shrinkpack.inventory import nfc
from shrinkpack.labels.cells import HEAD_LINES, to_cell
from shrinkpack.labels.columns import Asked, Head, find_box_columns, find_columns
from shrinkpack.labels.facts import BOXES, LABEL, SPLIT, Facts, Fault, Rank
from shrinkpack.labels.split_names import split_name
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.readers.reading import Reading, Records
from shrinkpack.sources.readers.tables import column_facts


def read_records(reading: Reading) -> Iterator[Facts]:
    parts, asked = [part for part in reading.records if part.count], reading.still_asked
    if not parts:
        reading.answered |= set(asked.flags) if reading.records else set()
        return
    yield (facts := record_facts(reading, parts, asked, Rank.DECLARED))
    known = reading.heads[-1].header
    if asked.wants_labels and LABEL not in facts.values and known and not (asked.kept or asked.labels):
        advice = "Name them with --label-column, keep text with --column, or pass --target none."
        reading.inventory.warn("no_labels", (), f"No labels were found among the columns {some(known, 12)}. {advice}")


def record_facts(reading: Reading, parts: Sequence[Records], asked: Asked, rank: Rank) -> Facts:
    """The parts are read as one table. What an earlier table has given is not asked of it."""
    asked = replace(asked, kept=tuple(name for name in asked.kept if name not in reading.answered))
    header = list(dict.fromkeys(column for part in parts for column in part.values))
    first_cells = [list(islice(_cells(parts, name), HEAD_LINES)) for name in header]
    typed = {name for part in parts for name in part.class_names}
    columns = find_columns(Head(parts[0].name, header, first_cells), asked, has_files=False, with_classes=typed)
    reading.heads.append(Head(parts[0].name, list(dict.fromkeys(c for part in parts for c in part.columns)), []))
    reading.answered |= columns.named
    if not asked.split and columns.split is not None and not _gives_splits(reading, parts, header[columns.split]):
        columns = columns._replace(split=None)
    for at in columns.places:
        _check_parts(reading, parts, header[at], is_label=at in columns.labels)
    facts = Facts("the records", rank, label_names=tuple(header[at] for at in columns.labels))
    is_named = len(columns.labels) == 1 and reading.options.target != "numeric"
    as_numbers = {at for at in columns.labels if not is_named and at not in columns.kept.values()}
    places = [*columns.places, *columns.suspects.values()]
    cells = {at: list(_cells(parts, header[at], as_names=at not in as_numbers)) for at in places}
    facts.values = column_facts(facts, cells, columns)
    if columns.labels:
        name = facts.label_names[0]
        facts.classes = list(dict.fromkeys(c for p in parts for c in p.class_names.get(name, ()))) if is_named else ()
        facts.values[LABEL] = list(_checked_labels(parts, facts))
    if columns.boxes is not None:
        from shrinkpack.labels.boxes.objects import boxes_of_rows  # which brings numpy

        names = [header[columns.boxes], *filter(None, [find_box_columns(tuple(header), *asked.labels[:1]).label])]
        facts.classes = _classes_of_boxes(parts, names, asked)
        rows = {name: list(_values(parts, name)) for name in names}
        facts.values[BOXES] = boxes_of_rows(facts, rows, asked, reading.options.box_format)
    for name, at in columns.kept.items():
        _review_column(reading, parts, name, header[at])
    return facts


def _classes_of_boxes(parts: Sequence[Records], columns: Sequence[str], asked: Asked) -> list[str]:
    """Return those that the source declares inside the column of objects, or else for the column beside it."""
    typed = [key for column in columns for part in parts for key in part.class_names if key.partition(".")[0] == column]
    by_ending = {key.rpartition(".")[2]: key for key in reversed(typed)}
    key = by_ending.get(find_box_columns(tuple(by_ending), *asked.labels[:1]).label or "", "")
    return list(dict.fromkeys(name for part in parts for name in part.class_names.get(key, ())))


def _values(parts: Sequence[Records], name: str) -> Iterator[Any]:
    return chain.from_iterable(part.values.get(name) or [None] * part.count for part in parts)


def _cells(parts: Sequence[Records], name: str, *, as_names: bool = True) -> Iterator[str]:
    for part in parts:
        values = part.values.get(name) or [None] * part.count
        names = part.class_names.get(name) if as_names else None
        yield from map(to_cell, (_named(value, names) for value in values) if names else values)


def _named(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value


def _checked_labels(parts: Sequence[Records], facts: Facts) -> Iterator[Any]:
    """A null is no label, and a value that is none of the declared classes is a fault."""
    labels, known = facts.values[LABEL], set(facts.classes)
    values = list(_values(parts, facts.label_names[0]))
    has_lists = list in set(map(type, values))
    faults = {}
    for cells in set(labels) if known else ():
        items = getattr(cells[0], "items", [] if cells[0] in ("", "-1") else [nfc(cells[0])])
        if not all(isinstance(item, str) and item in known for item in items):
            faults[cells] = Fault(f"its label {cells[0]:.40} is not one of the {len(known)} classes")
    for cells, value in zip(labels, values, strict=True):
        yield None if value is None and (has_lists or (len(cells) > 1 and not any(cells))) else faults.get(cells, cells)


def _gives_splits(reading: Reading, parts: Sequence[Records], name: str) -> bool:
    """A column with a usual name must have a usual split, and must tell several apart if the files' names do."""
    splits = set(map(split_name, set(_cells(parts, name))))
    is_finer = len(splits) > 1 or not reading.table.giving(SPLIT)
    return is_finer and "" not in splits and not splits.isdisjoint(SPLIT_NAMES)


def _check_parts(reading: Reading, parts: Sequence[Records], name: str, *, is_label: bool) -> None:
    """Only a held-out file may lack a column, and only that of the labels."""
    start = 0
    for part in parts:
        if name not in part.values and not (is_label and reading.table.samples[start].split != "train"):
            raise DataError(
                f"{part.name} lacks the column '{name}', which the others have. Replace it, or leave it out."
            )
        start += part.count


def _review_column(reading: Reading, parts: Sequence[Records], kept: str, name: str) -> None:
    inventory, values = reading.inventory, list(_values(parts, name))
    if str in set(map(type, values)) or any(name in part.class_names for part in parts):
        inventory.columns[kept] = "text"
    lacking = [sample.id for sample, value in zip(reading.table.samples, values, strict=True) if value is None]
    if lacking and (inventory.columns.get(kept) == "text" or len(lacking) == len(values)):
        message = f"{counted(len(lacking), 'sample')} of {len(values):,} got an empty '{kept}'"
        inventory.warn("blank_column", lacking, f"{message}, for want of any text: {some(lacking)}.")


def class_names_in(features: dict[str, Any]) -> dict[str, list[str]]:
    """Return the names of each ClassLabel of the `datasets` library. One inside a column has a key such as a.b."""
    found = {}
    for column, feature in features.items():
        while isinstance(feature, list | dict) and (isinstance(feature, list) or "_type" in feature):
            if isinstance(feature, dict) and feature["_type"] == "ClassLabel":
                found[column] = distinct_names(feature.get("names") or ())
            feature = next(iter(feature), None) if isinstance(feature, list) else feature.get("feature")
        if isinstance(feature, dict):
            found |= {f"{column}.{key}": names for key, names in class_names_in(feature).items()}
    return {column: names for column, names in found.items() if names}


def distinct_names(given: Iterable[object]) -> list[str]:
    names = [nfc(str(name)) for name in given]
    uses = Counter(names)  # ImageNet has two cranes
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
