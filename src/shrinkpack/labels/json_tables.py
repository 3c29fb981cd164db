"""This module reads tables in JSON or JSON Lines, in the shapes that scripts and pandas write."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shrinkpack.errors import DataError, some
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.labels.cells import JsonNumber, Line, column_key, line_of, to_cell
from shrinkpack.labels.columns import USUAL_COLUMNS
from shrinkpack.options.values import SPLIT_NAMES


class _Object(dict[str, Any]):
    """This JSON object remembers repeated keys, so that a file with two labels is not silently given the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeats = pairs if len(pairs) > len(self) else None


_DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: None, object_pairs_hook=_Object
)
_GAP = re.compile(r"\s*")


def is_json(text: str) -> bool:
    return re.match(r'\s*(\{\s*["}\']|\[\s*([\[{"\'\]]|-?[\d.]+\s*(,|\]\s*\Z)))', text) is not None


def parse_json(text: str, name: str) -> list[tuple[int, Any]]:
    """Return each top-level value with the number of its line. JSON has one, and JSON Lines has many."""
    values = []
    position, counted, number = 0, 0, 1
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        number += text.count("\n", counted, position)
        counted = position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise DataError(f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}). Correct it.") from None
        except RecursionError:
            raise DataError(f"{name}, line {number}: this JSON is nested too deeply. Give a flat table.") from None
        values.append((number, value))
    return values


def json_lines(text: str, name: str) -> Callable[[], Iterator[Line]]:
    """Return a function that gives a header, if the records have names, and then the records, numbered from 1."""
    numbered = parse_json(text, name)
    if len(numbered) == 1:
        numbered = list(enumerate(_records(numbered[0][1], name), 1))
    return partial(_lines, numbered, name)


def _lines(numbered: list[tuple[int, Any]], name: str) -> Iterator[Line]:
    columns = list(dict.fromkeys(key for _, record in numbered if isinstance(record, dict) for key in record))
    if columns:
        yield line_of(0, columns)
    for number, record in numbered:
        if isinstance(record, dict):
            values = [record.get(column) for column in columns]
        elif columns and record is not None:
            raise DataError(f"{name}, record {number}: this is not an object like the other records. Correct it.")
        else:
            values = record if isinstance(record, list) else [record]
        if (line := line_of(number, [to_cell(value) for value in values], is_exact=True)).cells:
            yield line


def _records(value: Any, name: str) -> list[Any]:
    """Return the records of a JSON document, whichever way round it holds them."""
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    pairs = getattr(value, "repeats", None) or list(value.items())
    if any(map(is_image_name, value)):
        return _by_file(pairs)
    tables = [key for key, item in pairs if _holds(item, dict)]
    if {"images", "annotations"} <= set(tables):
        return _coco_records(value, name)
    if "images" in tables and set(tables) <= {"images", "licenses", "categories"}:  # COCO's test sets are so.
        return value["images"]
    tables = tables or [key for key, item in pairs if len(pairs) == 1 and _holds(item, list)]
    if len(tables) == 1:
        return value[tables[0]]
    if tables and all(column_key(key) in SPLIT_NAMES for key in tables):
        return [{"split": key, **record} for key in tables for record in value[key] if isinstance(record, dict)]
    if tables:
        raise DataError(
            f"{name}: this JSON holds several tables ({some(tables)}). Write one list of records, each with a file "
            "and its label."
        )
    if any(column_key(key) in USUAL_COLUMNS for key in value):
        return _by_column(value, name)
    if all(isinstance(item, list) and column_key(key) in SPLIT_NAMES for key, item in pairs):
        rows = ((split, row) for split, rows in pairs for row in rows)
        return [[*row, split] if isinstance(row, list) else {"file": row, "split": split} for split, row in rows]
    if all(
        isinstance(item, list) and all(is_image_name(to_cell(x)) or "/" in to_cell(x) for x in item)
        for _, item in pairs
    ):
        return [{"file": file, "label": label} for label, files in pairs for file in files]
    return _by_file(pairs)


def _holds(item: Any, kind: type) -> bool:
    return isinstance(item, list) and bool(item) and isinstance(item[0], kind)


def _by_file(pairs: list[tuple[str, Any]]) -> list[Any]:
    return [{"file": key, **item} if isinstance(item, dict) else {"file": key, "label": item} for key, item in pairs]


def _by_column(value: dict[str, Any], name: str) -> list[Any]:
    columns = list(value.values())
    if len(columns) == 1 and isinstance(columns[0], dict) and any(map(is_image_name, columns[0])):
        return _records(columns[0], name)
    if all(isinstance(column, dict) for column in columns):
        rows = dict.fromkeys(row for column in columns for row in column)
        return [{key: column.get(row) for key, column in value.items()} for row in rows]
    if not all(isinstance(column, list) for column in columns):
        return [value]  # This is JSON Lines with a single line.
    if len(set(map(len, columns))) > 1:
        lengths = some(f"{key}: {len(column):,}" for key, column in value.items())
        raise DataError(f"{name}: the columns differ in length ({lengths}). Give each one value for every file.")
    return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]


def _coco_records(document: dict[str, Any], name: str) -> list[Any]:
    """Return each image with lists of what its annotations say.

    One annotation each, as in iNaturalist, makes no list.
    """
    try:
        classes = {entry["id"]: entry["name"] for entry in document.get("categories") or () if "name" in entry}
        by_image: dict[str, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
        for annotation in document["annotations"]:
            named = {"category": classes[at]} if (at := annotation.get("category_id")) in classes else {}
            by_image.get(annotation["image_id"], []).append(named | annotation)
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{name}: this looks like a COCO file, but an entry lacks {error}. Correct it.") from None
    keys = dict.fromkeys(key for found in by_image.values() for each in found for key in each)
    is_one_each = "caption" not in keys and all(len(found) <= 1 for found in by_image.values())

    def said(found: list[dict[str, Any]], key: str) -> Any:
        values = [annotation.get(key) for annotation in found]
        return next(iter(values), None) if is_one_each else values

    keys.pop("image_id", None)
    return [{key: said(by_image[image["id"]], key) for key in keys} | image for image in document["images"]]
