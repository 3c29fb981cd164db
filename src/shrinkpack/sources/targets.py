"""From the cells of a label to a class, several classes or numbers, and the order of the classes."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shrinkpack.errors import DataError, Skip, UsageError, some
from shrinkpack.options import Options
from shrinkpack.sources.model import Inventory, Label, nfc

_WHOLE = re.compile(r"(0|[1-9]\d{0,17})(\.0+)?", re.ASCII)  # spreadsheets and pandas write 1 as 1.0
_SIGNED = re.compile(r"-?\d{1,18}", re.ASCII)
_YES, _NO = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no")
_FLOAT32_MAX = 3.4028234e38


def read_targets(inventory: Inventory, options: Options) -> None:
    """Turn each sample's cells into a label of the kind that --target names, and list the classes."""
    columns = list(options.label_column)
    if options.target != "class" and len(columns) <= 1:
        columns = _unfold_lists(inventory, options)
    cells: list[Any] = [sample.label for sample in inventory.samples]
    inventory.target = options.target
    inventory.classes = []
    if options.target == "numeric":
        _convert(inventory, lambda row: tuple(map(_number, row)))
    elif options.target == "multilabel" and len(columns) > 1:
        _convert(inventory, lambda row: tuple(name for name, cell in zip(columns, row, strict=True) if _is_set(cell)))
        inventory.classes, inventory.classes_are_fixed = columns, True
    elif options.target == "multilabel":
        separator = options.label_separator or next((s for s in "|;," if any(s in row[0] for row in cells)), None)
        if separator is None and any("\n" in row[0] for row in cells):
            separator = "\n"  # one row for each label
        _convert(inventory, lambda row: _names(row[0], separator))
        _order(inventory, {name for sample in inventory.samples for name in sample.label})  # type: ignore[misc, union-attr]
    elif len(columns) > 1:
        raise UsageError("Several --label-column need --target multilabel or --target numeric.")
    else:
        whole = all(_WHOLE.fullmatch(row[0]) or not row[0] for row in cells)
        _convert(inventory, lambda row: _class(row[0].partition(".")[0] if whole else row[0]))
        _order(inventory, {str(sample.label) for sample in inventory.samples})
        if odd := [name for name in inventory.classes if "|" in name or re.fullmatch(r"-?\d+\.\d+", name)]:
            advice = "If they are several labels or numbers, pass --target multilabel or --target numeric."
            inventory.warn("odd_labels", (), f"Labels such as {some(odd, 3)} are each taken as one class. {advice}")


def impose_classes(inventory: Inventory, names: Sequence[str], origin: str) -> None:
    """Use a given list of classes. Labels that are whole numbers and not in the list are indices into it."""
    classes = [nfc(str(name)) for name in names]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise DataError(f"{origin}: {some(twice)} is listed twice. List each class once.")
    if inventory.target in ("class", "multilabel"):
        known = {name: name for name in classes}
        if not any(map(_WHOLE.fullmatch, classes)) and all(map(_WHOLE.fullmatch, inventory.classes)):
            known = {str(index): name for index, name in enumerate(classes)}

        def find(name: str) -> str:
            if name not in known:
                raise ValueError(f"its class '{name}' is not in {origin}")
            return known[name]

        _convert(inventory, lambda label: find(label) if isinstance(label, str) else tuple(map(find, label)))
        inventory.warnings = [warning for warning in inventory.warnings if warning.kind != "class_order"]
    if inventory.target != "numeric":  # with no labels, the list names the ids of the masks
        inventory.classes, inventory.classes_are_fixed = classes, True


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
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(f"'{name}'")
    for names in spellings.values():
        if len(names) > 1:
            message = (
                f"The classes {' and '.join(names)} differ only in letter case. If they are one, spell them alike."
            )
            inventory.warn("label_case", (), message)
    labels = {sample.label for sample in inventory.samples}
    used = labels if inventory.target == "class" else {name for label in labels for name in label or ()}
    if empty := [name for name in classes if name not in used]:
        inventory.warn("empty_class", empty, f"These classes have no image, and keep their indices: {some(empty)}.")


def _unfold_lists(inventory: Inventory, options: Options) -> list[str]:
    """Read cells that hold lists, as JSON and pandas write them. Vectors become columns, whose names are returned."""

    def unbracket(row: tuple[str]) -> tuple[str]:
        if not (row[0].startswith("[") and row[0].endswith("]")):
            return row
        quoted = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""", row[0][1:-1])
        return ("\n".join(map("".join, quoted)),)

    _convert(inventory, unbracket)
    vectors = {row: tuple(re.split(r"[|\n]", row[0])) for row in {sample.label for sample in inventory.samples} if row}  # type: ignore[arg-type]
    widths = Counter(map(len, vectors.values()))
    width = max(widths, key=widths.__getitem__, default=1)
    is_multi_hot = len(widths) == 1 and all(cell in _YES + _NO for vector in vectors.values() for cell in vector)
    if width == 1 or not (is_multi_hot or options.target == "numeric"):
        return []

    def unfold(row: tuple[str]) -> tuple[str, ...]:
        if len(vectors[row]) != width:
            raise ValueError(f"its label has {len(vectors[row])} numbers, and most have {width}")
        return vectors[row]

    _convert(inventory, unfold)
    return [str(index) for index in range(width)]


def _order(inventory: Inventory, names: set[str]) -> None:
    if not names or not all(_SIGNED.fullmatch(name) and name == str(int(name)) for name in names):
        inventory.classes = sorted(names)
        return
    values = sorted(map(int, names))
    # Indices keep their values even where a subset lacks some. Years and product numbers are not indices.
    is_dense = values[-1] < 100_000 if inventory.keeps_order else values[0] == 0 and values[-1] < 4 * len(values)
    are_indices = is_dense and values[0] >= 0
    inventory.classes = [str(value) for value in (range(values[-1] + 1) if are_indices else values)]
    inventory.classes_are_fixed = are_indices


def _convert(inventory: Inventory, convert: Callable[[Any], Label]) -> None:
    """Replace each label. A ValueError skips the sample, with its text as the reason."""
    converted: dict[Any, Label] = {}  # also makes equal labels one object
    kept = []
    for sample in inventory.samples:
        try:
            if sample.label not in converted:
                converted[sample.label] = convert(sample.label)
            sample.label = converted[sample.label]
            kept.append(sample)
        except ValueError as error:
            inventory.skipped.append(Skip(sample.id, str(error)))
    inventory.samples = kept


def _class(cell: str) -> str:
    if not cell:
        raise ValueError("its label is blank")
    return nfc(cell)


def _names(cell: str, separator: str | None) -> tuple[str, ...]:
    parts: Iterable[str] = (part.strip() for line in cell.split("\n") for part in line.split(separator))
    return tuple(sorted({nfc(part) for part in parts if part}))


def _is_set(cell: str) -> bool:
    if cell.lower() not in _YES + _NO:
        raise ValueError(f"its label '{cell}' is neither 0 nor 1 (--target numeric keeps other numbers)")
    return cell.lower() in _YES


def _number(cell: str) -> float:
    try:
        value = float(_class(cell).replace("−", "-"))
    except ValueError:
        raise ValueError(f"its label '{cell}' is not a number written like 1234.5") from None
    if not math.isfinite(value) or abs(value) > _FLOAT32_MAX:
        raise ValueError(f"its label '{cell}' is not a finite float32")
    return value
