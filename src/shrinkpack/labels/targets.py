"""This module turns the cells of a label into a class, several classes or numbers, and puts the classes in order."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

from shrinkpack.errors import DataError, UsageError, WithRemedy, counted, some, with_prefix
from shrinkpack.inventory import Cells, Inventory, Label, Sample, classes_of, nfc
from shrinkpack.labels.cells import MINUS, MISSING, NO, YES, repeated, tidy, to_cell
from shrinkpack.options import Options
from shrinkpack.text import legacy_twins

if TYPE_CHECKING:
    from numpy.typing import NDArray

_WHOLE = re.compile(r"(0|[1-9]\d{0,17})(\.0+)?", re.ASCII)  # Spreadsheets and pandas write 1 as 1.0.
_SIGNED = re.compile(r"-?\d{1,18}", re.ASCII)
_NOT_A_CLASS = re.compile(r".*\|.*|-?\d+\.\d+|\[.*,.*\]|[01]([,; ]+[01]){2,}")
_QUOTED_NAMES = re.compile(r"""(?s)\[\s*(['"].*)?\]|""")  # This fits a list of them, and a blank cell.
_FLOAT32_MAX = 3.4028234e38


@dataclass(frozen=True)
class Targets:
    """Targets say what the cells of a source mean. Each distinct one is worked out once, without touching a sample."""

    target: str = "none"  # It is "class", "multilabel", "numeric" or "none".
    classes: Sequence[str] = ()
    are_fixed: bool = False  # The order is the user's own, and not merely sorted.
    labels: Mapping[Cells, Any] = field(default_factory=dict)
    faults: Mapping[Cells, str] = field(default_factory=dict)  # The other cells give no label, for these reasons.

    def converted(self, convert: Callable[[Any], Label]) -> "Targets":
        """Return the targets with each label converted. A ValueError makes it a fault, with its text as the reason."""
        labels, faults = {}, dict(self.faults)
        for cells, label in self.labels.items():
            try:
                labels[cells] = convert(label)
            except ValueError as error:
                faults[cells] = with_prefix("", error)
        return replace(self, labels=labels, faults=faults)


def assign_labels(inventory: Inventory, targets: Targets) -> None:
    """Give each sample the label that its cells mean, or skip it."""
    inventory.target = targets.target
    inventory.classes, inventory.classes_are_fixed = list(targets.classes), targets.are_fixed
    if targets.faults:
        inventory.skip({s.id: targets.faults[s.cells] for s in _labelled(inventory) if s.cells in targets.faults})
    if targets.target != "none":
        for sample in _labelled(inventory):
            sample.label = targets.labels[sample.cells]


def _labelled(inventory: Inventory) -> Sequence[Sample]:
    if not inventory.unlabelled:
        return inventory.samples
    return [sample for sample in inventory.samples if sample.split not in inventory.unlabelled]


def read_targets(inventory: Inventory, options: Options) -> Targets:
    """Read the samples' cells as labels of the kind that --target names."""
    targets = Targets(options.target, labels={sample.cells: sample.cells for sample in _labelled(inventory)})
    columns = list(options.label_column)
    are_lists = all(_QUOTED_NAMES.fullmatch(cells[0]) for cells in targets.labels)
    if options.target != "class" and len(columns) <= 1:
        targets, columns = _unfold_lists(targets)
    rows = targets.labels.values()
    if options.target == "numeric":
        return _numeric(targets, inventory)
    if options.target == "multilabel" and len(columns) > 1:
        # Where -1 is the only way to say no, it is not uncertain.
        is_signed = all(cell.lower() in YES + MINUS for row in rows for cell in row)
        minus = 0 if is_signed and options.uncertain is None else options.uncertain
        targets = targets.converted(lambda row: tuple(compress(columns, [_is_set(cell, minus) for cell in row])))
        return replace(targets, classes=columns, are_fixed=True)
    if options.target == "multilabel":
        # The line break is for a table with one row for each label.
        found = "\n" if are_lists else next((s for s in "|;,\n" if any(s in row[0] for row in rows)), None)
        separator = options.label_separator or found
        targets = targets.converted(lambda row: _names(row[0], separator))
        return _ordered(targets, {name for names in targets.labels.values() for name in names}, inventory)
    if len(columns) > 1:
        raise UsageError("Several --label-column need --target multilabel or --target numeric.")
    whole = all(_WHOLE.fullmatch(row[0]) or not row[0] for row in rows)
    targets = targets.converted(lambda row: _class(row[0].partition(".")[0] if whole else row[0]))
    targets = _ordered(targets, set(targets.labels.values()), inventory)
    if odd := [name for name in targets.classes if _NOT_A_CLASS.fullmatch(name)]:
        advice = "If they are several labels or numbers, pass --target multilabel or --target numeric."
        target = "multilabel" if any(sign in name for name in odd for sign in "|;,[") else "numeric"
        message = f"Labels such as {some(odd, 3)} would each be one class. {advice}"
        inventory.warn("odd_labels", (), message, target=target)
    elif len(targets.labels) == len(inventory.samples) >= 20 and not inventory.keeps_order:
        message = f"No two images share a label ({some(targets.classes, 3)}). Check that these are not their ids."
        inventory.warn("odd_labels", (), message)
    return targets


def read_values(inventory: Inventory, values: "NDArray[Any]", options: Options, name: str) -> Targets:
    """Take the cells from an array. Whole numbers and texts are classes. Floats and rows of numbers are numeric."""
    check_count(len(values), len(inventory.samples), name)
    table = values.reshape(len(values), -1)
    is_single, is_numbers = table.shape[1] == 1, table.dtype.kind in "biuf"
    is_measure = not is_single or (table.dtype.kind == "f" and "target" not in options.given)
    target = "numeric" if options.target == "class" and is_numbers and is_measure else options.target
    if values.ndim > 2 or (not is_numbers and not is_single):
        raise DataError(f"{name}: labels of shape {values.shape} are not one row a sample. Use --mask or --pair.")
    for sample, row in zip(inventory.samples, table.tolist(), strict=True):
        sample.cells = tuple(map(to_cell, row))
    columns = () if is_single else tuple(map(str, range(table.shape[1])))
    return read_targets(inventory, replace(options, target=target, label_column=columns))


def impose_classes(targets: Targets, names: Sequence[str], origin: str, *, first: int | None = None) -> Targets:
    """Use a given list of classes. Labels that are whole numbers and not in the list are indices into it.

    `first` is the number that the list itself gives its first class.
    """
    classes = [nfc(str(name)) for name in names]
    if twice := repeated(classes):
        raise DataError(f"{origin}: {some(twice)} is listed twice. List each class once.")
    if targets.target in ("class", "multilabel"):
        classes = _without_descriptions(classes, targets.classes)
        known = {tidy(name): name for name in classes} | {name: name for name in classes}  # A table's cells are tidy.
        if not any(map(_WHOLE.fullmatch, classes)) and all(map(_WHOLE.fullmatch, targets.classes)):
            first = _first_label(targets, classes, origin, first)
            known = {str(index): name for index, name in enumerate(classes, first)} | boolean_names(classes)

        def find(name: str) -> str:
            if name not in known:
                raise ValueError(f"its class '{name}' is not in {origin}")
            return known[name]

        targets = targets.converted(lambda label: find(label) if isinstance(label, str) else tuple(map(find, label)))
    # With no labels, the list names the ids of the masks.
    return targets if targets.target == "numeric" else replace(targets, classes=classes, are_fixed=True)


def boolean_names(classes: Sequence[str]) -> dict[str, str]:
    """Return the class for 0 and for 1, where the classes are called false and true. A Boolean is read as 0 or 1."""
    numbers = {"false": "0", "true": "1"}
    are_booleans = all(name.lower() in numbers for name in classes)
    return {numbers[name.lower()]: name for name in classes} if are_booleans else {}


def _without_descriptions(lines: list[str], used: Sequence[str]) -> list[str]:
    """Return the codes or the words of a list that pairs them, as ImageNet's does, whichever the labels use."""
    if set(map(tidy, lines)).isdisjoint(map(tidy, used)) and not all(map(_WHOLE.fullmatch, used)):
        pairs = [re.split(r"[\s,;:]+", line, maxsplit=1) for line in lines]
        for side in ([pair[at].strip('"') for pair in pairs] for at in (0, -1)):
            if len(set(side)) == len(side) and 2 * len(set(side).intersection(used)) > len(used):
                return side
    return lines


def _first_label(targets: Targets, classes: Sequence[str], origin: str, first: int | None) -> int:
    """Return 0 or 1, whichever the labels count from. To skip those that do not fit would give the rest wrong names."""
    used = {name for label in targets.labels.values() for name in classes_of(label)}
    are_columns = targets.target == "multilabel" and targets.are_fixed and len(targets.classes) == len(classes)
    if "0" in used or are_columns:
        return 0
    if first != 1 and str(len(classes)) in used:
        raise DataError(
            f"{origin}: the labels seem to count from 1, as none is 0 and one is {len(classes)}, but this list of "
            f"{len(classes)} classes counts from 0. Number its lines from 1, as in '1 {classes[0]}'."
        )
    return first or 0


def review_classes(inventory: Inventory) -> None:
    """Warn of class lists that are legal but rarely meant."""
    if inventory.target not in ("class", "multilabel"):
        return
    classes = inventory.classes
    if not inventory.classes_are_fixed and all(map(_SIGNED.fullmatch, classes)):
        moved = [f"'{name}' gets {index}" for index, name in enumerate(classes) if int(name) != index]
        if moved:
            advice = "To choose the order, list them in a file for --classes."
            inventory.warn(
                "class_order", (), f"The classes are numbers, but not their indices: {some(moved, 3)}. {advice}"
            )
    review_spellings(inventory)
    labels = {sample.label for sample in inventory.samples}
    used = labels if inventory.target == "class" else {name for label in labels for name in label or ()}
    if empty := [name for name in classes if name not in used]:
        inventory.warn("empty_class", empty, f"These classes have no image, and keep their indices: {some(empty)}.")


def review_spellings(inventory: Inventory) -> None:
    spellings = defaultdict(list)
    for name in inventory.classes:
        spellings[name.casefold()].append(f"'{name}'")
    for names in spellings.values():
        if len(names) > 1:
            message = f"The classes {' and '.join(names)} differ only in letter case."
            inventory.warn("label_case", (), f"{message} If they are one, spell them alike.")
    foreign = {name for name in inventory.classes if not name.isascii()}
    if twins := sorted((name, twin) for name in foreign for twin in foreign.intersection(legacy_twins(name)) - {name}):
        message = f"The classes {' and '.join(map(repr, twins[0]))} are one word in two encodings."
        inventory.warn("label_case", (), f"{message} Save each part of their table as UTF-8.")


def check_count(count: int, expected: int, label: str) -> None:
    if count != expected:
        raise DataError(
            f"{label}: it has {counted(count, 'row')}, but the source has {expected:,}. Give one for each sample."
        )


def _unfold_lists(targets: Targets) -> tuple[Targets, list[str]]:
    """Read cells that hold lists, as JSON and pandas write them. Vectors become columns, whose names are returned."""

    def unbracket(row: Cells) -> Cells:
        if not (row[0].startswith("[") and row[0].endswith("]")):
            return row
        with suppress(ValueError, RecursionError):
            return ("\n".join(map(to_cell, json.loads(row[0]))),)
        quoted = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""", row[0][1:-1])
        return ("\n".join(map("".join, quoted)),)

    targets = targets.converted(unbracket)
    vectors = {row: tuple(re.split(r"[|\n]", row[0])) for row in targets.labels.values()}
    widths = Counter(map(len, vectors.values()))
    is_multi_hot = len(widths) == 1 and all(cell in YES + NO for vector in vectors.values() for cell in vector)
    if flags := _flags(vectors) if targets.target == "multilabel" else None:
        vectors, widths, is_multi_hot = flags, Counter(map(len, flags.values())), True
    width = max(widths, key=widths.__getitem__, default=1)
    if width == 1 or not (is_multi_hot or targets.target == "numeric"):
        return targets, []

    def unfold(row: Cells) -> Cells:
        if len(vectors[row]) != width:
            raise ValueError(f"its label has {len(vectors[row])} numbers, and most have {width}")
        return vectors[row]

    return targets.converted(unfold), [str(index) for index in range(width)]


def _flags(rows: Iterable[Cells]) -> dict[Cells, Cells] | None:
    """Return each cell as a vector of yes and no, if taking those for names would make different cells equal."""
    vectors = {row: tuple(re.findall(r"[^\s|;,]+", row[0])) for row in rows}
    if all(re.fullmatch("[01]{3,}", row[0]) for row in vectors) and len({len(row[0]) for row in vectors}) == 1:
        return {row: tuple(row[0]) for row in vectors} if any(row[0][0] == "0" for row in vectors) else None
    if not all(cell.lower() in YES + NO + MINUS for vector in vectors.values() for cell in vector):
        return None
    has_repeats = any(len(set(vector)) < len(vector) for vector in vectors.values())
    is_pairs = len(set(vectors.values())) > 1 and all(len(vector) == 2 for vector in vectors.values())
    return vectors if has_repeats or is_pairs else None


def _numeric(targets: Targets, inventory: Inventory) -> Targets:
    """Convert the cells to numbers. Among several, one that is missing becomes NaN."""
    targets = targets.converted(
        lambda row: tuple(math.nan if len(row) > 1 and cell.lower() in MISSING else _number(cell) for cell in row)
    )
    gaps = {cells for cells, label in targets.labels.items() if any(map(math.isnan, label))}
    if paths := [sample.id for sample in inventory.samples if sample.cells in gaps] if gaps else []:
        message = f"Blank targets become NaN in {counted(len(paths), 'sample')}: {some(paths, 3)}."
        inventory.warn("blank_targets", paths, f"{message} Mask them in the loss.")
    return targets


def _ordered(targets: Targets, names: set[str], inventory: Inventory) -> Targets:
    if not names or not all(_SIGNED.fullmatch(name) and name == str(int(name)) for name in names):
        return replace(targets, classes=sorted(names))
    values = sorted(map(int, names))
    # Indices keep their values even where a subset lacks some. Years and product numbers are not indices.
    is_dense = values[-1] < 100_000 if inventory.keeps_order else values[0] == 0 and values[-1] < 4 * len(values)
    are_indices = is_dense and values[0] >= 0
    classes = [str(value) for value in (range(values[-1] + 1) if are_indices else values)]
    return replace(targets, classes=classes, are_fixed=are_indices)


def _class(cell: str) -> str:
    if not cell:
        raise ValueError("its label is blank")
    return nfc(cell)


def _names(cell: str, separator: str | None) -> tuple[str, ...]:
    parts: Iterable[str] = (part.strip() for line in cell.split("\n") for part in line.split(separator))
    return tuple(sorted({nfc(part) for part in parts if part}))


def _is_set(cell: str, minus: int | None) -> bool:
    if cell in MINUS and minus is None:
        raise ValueError(
            WithRemedy(
                "it has a label of -1. Pass --uncertain 0 or --uncertain 1 to say what that counts as, "
                "or --target numeric to keep it"
            )
        )
    if cell.lower() not in YES + NO + MINUS:
        raise ValueError(f"its label '{cell}' is neither 0 nor 1 (--target numeric keeps other numbers)")
    return bool(minus) if cell in MINUS else cell.lower() in YES


def _number(cell: str) -> float:
    try:
        value = float(_class(cell).replace("−", "-"))
    except ValueError:
        raise ValueError(f"its label '{cell}' is not a number written like 1234.5") from None
    if not math.isfinite(value) or abs(value) > _FLOAT32_MAX:
        raise ValueError(f"its label '{cell}' is not a finite float32")
    return value
