"""Labels, splits, groups and columns that come with the samples, as in Parquet files, tars and Datasets."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shrinkpack.errors import DataError, UsageError, counted, some, suggest
from shrinkpack.inventory import Inventory, Sample, nfc
from shrinkpack.labels.cells import LABEL_COLUMNS, SPLIT_COLUMNS, ListCell, column_key
from shrinkpack.labels.joining import split_name
from shrinkpack.labels.json import plain_json
from shrinkpack.labels.targets import Targets, read_targets
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES

_USUAL_LABELS = ("cls", *LABEL_COLUMNS)
_BLANK = (None, "")


@dataclass
class Records:
    """The columns of some samples, such as those of one file."""

    name: str  # for messages
    samples: Sequence[Sample]
    values: Mapping[str, Sequence[Any]]  # of each column that `is_wanted`, for each sample
    columns: Sequence[str]  # all that there are
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the columns that hold class indices

    def cells(self, column: str) -> list[str]:
        names = self.class_names.get(column, ())

        def named(value: Any) -> Any:
            if isinstance(value, list) and names:
                return list(map(named, value))
            return names[value] if isinstance(value, int) and 0 <= value < len(names) else value

        return [as_text(named(value)) for value in self.values[column]]


def asked_columns(options: Options) -> list[str]:
    """With --labels, the options name that table's columns, but --column may name either's."""
    named = [*options.label_column, options.split_column, options.group_by] if options.labels is None else []
    return [*filter(None, named), *(options.column or ())]


def is_usual_label(column: str) -> bool:
    return column_key(column) in _USUAL_LABELS


def is_wanted(column: str, options: Options) -> bool:
    return column in asked_columns(options) or is_usual_label(column) or column_key(column) in SPLIT_COLUMNS


def class_names_of(feature: Any) -> list[str] | None:
    """Those of a ClassLabel of the `datasets` library, or of a list of them, as its JSON describes them."""
    if isinstance(feature, list) and len(feature) == 1:
        return class_names_of(feature[0])
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return class_names_of(feature.get("feature")) if isinstance(feature, dict) else None
    return distinct_names(feature.get("names") or ()) or None


def distinct_names(given: Iterable[object]) -> list[str]:
    names = [nfc(str(name)) for name in given]
    uses = Counter(names)  # ImageNet has two cranes
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, list | dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
        return ListCell(text, plain_json(value)) if isinstance(value, list) else text
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def take_records(inventory: Inventory, parts: Sequence[Records], options: Options, *, labels: bool = True) -> Targets:
    """Give the samples what their records say. Returns what their cells then mean."""
    known = list(dict.fromkeys(column for part in parts for column in part.columns))
    kept = [name for name in options.column or () if options.labels is None or name in known]
    for name in kept:
        lacking = []
        for part, values in _column(parts, name, "--column"):
            lacking += [sample.id for sample, value in zip(part.samples, values, strict=True) if value is None]
            if name in part.class_names or any(isinstance(value, str) for value in values):
                inventory.columns[name] = "text"
            for sample, cell in zip(part.samples, part.cells(name), strict=True):
                sample.columns = {**sample.columns, name: cell}
        if lacking and (inventory.columns.get(name) == "text" or len(lacking) == len(inventory.samples)):
            message = f"{counted(len(lacking), 'sample')} of {len(inventory.samples):,} got an empty '{name}'"
            inventory.warn("blank_column", lacking, f"{message}, for want of any text: {some(lacking)}.")
    if options.labels is not None:
        options = replace(options, label_column=(), split_column=None, group_by=None)
    blank = {}
    split_column = options.split_column or _split_column(parts, known, options)
    facts = ("split", split_column, "--split-column"), ("group", options.group_by, "--group-by")
    for fact, column, flag in facts:
        for part, _ in _column(parts, column, flag) if column else ():
            for sample, cell in zip(part.samples, part.cells(str(column)), strict=True):
                setattr(sample, fact, split_name(cell) if fact == "split" else cell)
                if not cell:
                    blank[sample.id] = f"its {fact} is blank"
    inventory.skip(blank)
    inventory.beyond_folders |= {"split", "group"} if options.group_by or options.group_from else {"split"}
    is_needed = labels and options.target != "none" and not options.label_from
    columns = (options.label_column or _label_column(parts, known, options)) if is_needed else ()
    own = _take_labels(inventory, parts, columns, options) if columns else Targets()
    if own.target != "none" or options.label_from or options.labels is not None:
        inventory.beyond_folders.add("label")
    elif is_needed and not columns and not kept and known:
        advice = "Name them with --label-column, keep text with --column, or pass --target none."
        inventory.warn("no_labels", (), f"No labels were found among the columns {some(known, 12)}. {advice}")
    return own


def _column(
    parts: Sequence[Records], name: str, flag: str, *, held_out_may_lack: bool = False
) -> Iterable[tuple[Records, Sequence[Any]]]:
    for part in (part for part in parts if part.samples):
        if name in part.values:
            yield part, part.values[name]
        elif not any(name in other.values for other in parts):
            listing = f"Its columns are {some(map(repr, part.columns), 40) or 'only images'}."
            raise UsageError(f"{part.name} has no column '{name}' for {flag}. {listing}{suggest(name, part.columns)}")
        elif held_out_may_lack and part.samples[0].split != "train":
            yield part, [None] * len(part.samples)
        else:
            raise DataError(
                f"{part.name} lacks the column '{name}', which the others have. Replace it, or leave it out."
            )


def _split_column(parts: Sequence[Records], known: Sequence[str], options: Options) -> str | None:
    """One with a usual name that tells several splits apart. It says more than the files' names do."""
    for name in (name for name in known if column_key(name) in SPLIT_COLUMNS and name not in options.label_column):
        if all(name in part.values for part in parts if part.samples):
            splits = {split_name(cell) for part in parts if part.samples for cell in set(part.cells(name))}
            if len(splits) > 1 and "" not in splits and not splits.isdisjoint(SPLIT_NAMES):
                return name
    return None


def _label_column(parts: Sequence[Records], known: Sequence[str], options: Options) -> tuple[str, ...]:
    """The one with a usual name, or else the only one with class names."""
    present = [name for name in known if any(name in part.values for part in parts)]
    usual = [name for key in _USUAL_LABELS for name in present if column_key(name) == key]
    typed = [name for name in present if any(name in part.class_names for part in parts)]
    typed = [name for name in typed if name not in asked_columns(options) and column_key(name) not in SPLIT_COLUMNS]
    if not usual and len(typed) > 1 and options.labels is None:
        raise UsageError(
            f"{parts[0].name} has several columns of classes: {some(typed)}. Name one with --label-column."
        )
    return tuple((usual or typed)[:1])


def _take_labels(inventory: Inventory, parts: Sequence[Records], columns: Sequence[str], options: Options) -> Targets:
    rows: dict[str, list[Any]] = defaultdict(list)  # by id
    classes: dict[str, None] = {}
    faults = {}
    for name in columns:
        for part, values in _column(parts, name, "--label-column", held_out_may_lack=True):
            names = part.class_names.get(name) if len(columns) == 1 and options.target != "numeric" else None
            classes |= dict.fromkeys(names or ())
            for sample, value in zip(part.samples, values, strict=True):
                try:
                    rows[sample.id].append(_named(value, names) if names else value)
                except (IndexError, TypeError):
                    faults[sample.id] = f"its label {value!r:.40} is not one of the {len(names or ())} classes"
    inventory.skip(faults)
    has_fractions = any(isinstance(v, float) and math.isfinite(v) and v % 1 for row in rows.values() for v in row)
    are_amounts = options.target == "numeric" or (has_fractions and "target" not in options.given)
    _find_unlabelled(
        inventory, rows, has_names=bool(classes), is_class=options.target == "class", are_amounts=are_amounts
    )
    if any(isinstance(row[0], list) for row in rows.values() if row):  # then no list is not an empty one
        labelled = (sample.id for sample in inventory.samples if sample.split not in inventory.unlabelled)
        inventory.skip({id: "its labels are null" for id in labelled if rows[id][0] is None})
    samples = [sample for sample in inventory.samples if sample.split not in inventory.unlabelled]
    values = [rows[sample.id][0] for sample in samples]
    target, has_lists = options.target, any(isinstance(value, list) for value in values)
    if target == "class" and "target" not in options.given and len(columns) == 1:
        target = "multilabel" if has_lists and classes else "numeric" if has_fractions else target
    if has_lists and target == "class":
        raise UsageError(f"The column '{columns[0]}' holds lists. Pass --target multilabel or --target numeric.")
    if not samples:
        return Targets()
    if not classes:
        for sample in samples:
            sample.cells = tuple(map(as_text, rows[sample.id]))
        return read_targets(inventory, replace(options, target=target, label_column=tuple(columns)))
    for sample, value in zip(samples, values, strict=True):
        sample.cells = tuple(sorted(set(value))) if isinstance(value, list) else (value,) if value else ()
    distinct = {sample.cells for sample in samples}
    if target == "multilabel":
        return Targets(target, list(classes), True, {cells: cells for cells in distinct})
    return Targets(target, list(classes), True, {c: c[0] for c in distinct if c}, {(): "its label is blank"})


def _named(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_named(len(names) if index in (None, -1) else index, names) for index in value]
    if isinstance(value, str) and nfc(value) in names:  # a card may name the classes of a column of text
        return nfc(value)
    return value if value in (None, -1) else names[value if value >= 0 else len(names)]


def _find_unlabelled(
    inventory: Inventory, rows: Mapping[str, Sequence[Any]], *, has_names: bool, is_class: bool, are_amounts: bool
) -> None:
    """-1 stands for no label, unless train has it for a class. A split has labels for all its samples or for none."""
    splits = inventory.by_split()
    minus = {id for id, row in rows.items() if all(value in (-1, "-1") for value in row)}
    if are_amounts or (not has_names and any(sample.id in minus for sample in splits.get("train", ()))):
        minus = set()
    for name, samples in splits.items():
        if (name != "train" or has_names) and all(
            s.id in minus or all(value in _BLANK for value in rows[s.id]) for s in samples
        ):
            inventory.unlabelled.add(name)
        elif (has_names or is_class) and (moved := [sample for sample in samples if sample.id in minus]):
            inventory.unlabelled.add(apart := f"{name}_unlabelled")
            for sample in moved:
                sample.split = apart
            message = f"The label -1 means none, and moves {counted(len(moved), 'sample')} from {name} to {apart}."
            inventory.warn("unlabelled", [sample.id for sample in moved], message)
