"""This module parses boxes in a table, which has one on each row or, as on the hub, a cell with a list of them."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError, some
from shrinkpack.inventory import Annotation, nfc
from shrinkpack.labels.boxes.corners import is_relative, to_corners
from shrinkpack.labels.cells import MISSING, YES, to_cell
from shrinkpack.labels.columns import Asked, find_box_columns
from shrinkpack.labels.facts import SPLIT, Facts, Fault

UNNAMED = "object"  # Boxes that have no class get this one.
_MOST_LITERAL_CHARACTERS = 1 << 20


class Box(NamedTuple):
    numbers: list[float]
    format: str | None  # The names of its columns may settle this.
    name: str
    is_ignored: bool


def boxes_of_rows(
    facts: Facts, columns: Mapping[str, Sequence[Any]], asked: Asked, format: str | None
) -> list[Annotation | Fault | None]:
    """Return the annotation for each row of these columns. The first row of a file gets the boxes of all its rows."""
    names, first_column = list(columns), next(iter(columns.values()))
    if asked.boxes and not any(map(has_objects, first_column)):
        names[0] = "bbox"  # The column that --boxes names holds plain numbers.
    files = zip(facts.names, facts.values.get(SPLIT, facts.names), strict=True) if facts.names else count()
    firsts: dict[object, int] = {}
    found: dict[int, list[Box] | Fault] = {}
    for row, (file, cells) in enumerate(zip(files, zip(*columns.values(), strict=True), strict=False)):
        boxes = found.setdefault(first := firsts.setdefault(file, row), [])
        try:
            if not isinstance(boxes, Fault):
                boxes += _boxes_in(dict(zip(names, cells, strict=True)), next(iter(asked.labels), None), facts.classes)
        except ValueError as error:
            found[first] = Fault(f"{facts.where(row) if facts.lines else 'its record'} {error}")
    return [_annotation(found[row], facts.origin, format) if row in found else None for row in range(len(first_column))]


def _boxes_in(row: Mapping[str, Any], label_column: str | None, class_names: Sequence[str]) -> Iterator[Box]:
    """Yield those of a row or of an object. An object without a class has that of the one round it.

    Raises ValueError with what is wrong.
    """
    columns = find_box_columns(tuple(row), label_column)
    if not columns.numbers or _objects(row[columns.numbers[0]]):
        column = columns.numbers[0] if columns.numbers else next((n for n in row if has_objects(row[n])), None)
        if column is None and _parsed(first := next(iter(row.values()), None)) not in (None, "", [], {}):
            raise ValueError(f"has no box that is understood in {to_cell(first):.100}")
        outer = {
            name: value for name, value in row.items() if name in (columns.label, columns.ignored) and name != column
        }
        for each in _objects(row[column]) if column is not None else ():
            if not has_objects(each):
                raise ValueError(f"has no box that is understood in {to_cell(each):.100}")
            has_label = find_box_columns(tuple(each), label_column).label
            yield from _boxes_in(each if has_label else each | outer, label_column, class_names)
        return
    numbers = [_parsed(row[name]) for name in columns.numbers]
    if len(numbers) == 1:
        if isinstance(boxes := numbers[0], str):
            boxes = [] if boxes.lower() in MISSING else re.split(r"[\s,;]+", boxes.strip("[]() "))
        is_one = not isinstance(boxes, list) or (bool(boxes) and not isinstance(boxes[0], list))
        boxes = [] if boxes is None else [boxes] if is_one else boxes
    elif isinstance(numbers[0], list):
        boxes = list(zip(*(_each(column, len(numbers[0])) for column in numbers), strict=True))
    else:
        boxes = [] if all(to_cell(number).lower() in MISSING for number in numbers) else [numbers]
    if boxes and label_column and not columns.label:
        raise ValueError(f"has no '{label_column}' beside its box, but only {some(map(repr, row))}")
    names = _each(row[columns.label] if columns.label else UNNAMED, len(boxes))
    flags = _each(row[columns.ignored] if columns.ignored else 0, len(boxes))
    for box, name, flag in zip(boxes, names, flags, strict=True):
        yield Box(_four_numbers(box), columns.format, _class(name, class_names), to_cell(flag).lower() in YES)


def has_objects(cell: Any, depth: int = 2) -> bool:
    """Say whether a cell holds objects with boxes, perhaps one level further down."""
    return depth > 0 and any(
        find_box_columns(tuple(each)).numbers or any(has_objects(value, depth - 1) for value in each.values())
        for each in _objects(cell)
    )


def has_classes(cells: Sequence[Any]) -> bool:
    """Say whether the objects in a column name their classes. In a row with one object, "name" may be its shape's."""
    labels = (find_box_columns(tuple(each)).label for cell in cells for each in _objects(cell))
    return any(isinstance(_parsed(cell), list) for cell in cells) or any(
        label not in (None, "name") for label in labels
    )


def _objects(cell: Any) -> list[dict[str, Any]]:
    values = value if isinstance(value := _parsed(cell), list) else [value]
    return values if all(isinstance(each, dict) for each in values) else []


def _parsed(value: Any) -> Any:
    """Return the list or object that a cell holds as JSON or as Python prints it, or else the cell itself."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if len(value) < _MOST_LITERAL_CHARACTERS:
                return json.loads(json.dumps(ast.literal_eval(value)))
    return value


def _each(value: Any, length: int) -> list[Any]:
    if not isinstance(values := _parsed(value), list):
        return [value] * length
    if len(values) != length:
        raise ValueError(f"has lists of different lengths, {length} and {len(values)}")
    return values


def _four_numbers(box: Any) -> list[float]:
    with suppress(TypeError, ValueError, OverflowError):
        if len(numbers := list(map(float, box))) == 4:
            return numbers
    raise ValueError(f"has the box {box!s:.60}, which is not four numbers written like 1234.5")


def _class(value: Any, class_names: Sequence[str]) -> str:
    if isinstance(attributes := _parsed(value), dict) and len(attributes) < 2:
        value = next(iter(attributes.values()), None)
    if not (name := re.sub(r"^(\d+)\.0+$", r"\1", nfc(to_cell(value).strip()))):
        raise ValueError("has a box with no class")
    if not class_names or not re.fullmatch(r"-?\d{1,9}", name):
        return name
    if not 0 <= int(name) < len(class_names):
        raise ValueError(f"has the class {name}, but the names go from 0 to {len(class_names) - 1}")
    return class_names[int(name)]


def _annotation(boxes: Sequence[Box] | Fault, origin: str, format: str | None) -> Annotation | Fault:
    """Join the boxes of one image. `format` is that of --box-format."""
    if isinstance(boxes, Fault):
        return boxes
    if boxes and not (format := format or boxes[0].format):
        shown = ", ".join(f"{number:g}" for number in boxes[0].numbers)
        raise UsageError(
            f"{origin}: nothing says what the four numbers of a box are, such as {shown}. Pass --box-format xyxy for "
            "two corners, xywh for left, top, width and height, or cxcywh for the centre and the size. Add -relative "
            "if they are shares of the image."
        )
    return Annotation(
        origin,
        to_corners([box.numbers for box in boxes], format or "xyxy"),
        tuple(box.name for box in boxes),
        tuple(box.is_ignored for box in boxes),
        is_relative=is_relative(format or ""),
    )
