"""This module reads the list of class names for --classes."""

import re
from collections.abc import Sequence
from typing import Any

from shrinkpack.errors import DataError, Problem, some
from shrinkpack.findings import report
from shrinkpack.labels.cells import HEAD_LINES, Line, column_key, line_of, repeated, tidy
from shrinkpack.labels.delimited import SEPARATORS, find_separator, split_lines
from shrinkpack.labels.formats import table_text, xlsx_lines
from shrinkpack.labels.json_tables import is_json, json_lines, parse_json

_NAMES = (
    "classname", "labelname", "categoryname", "name", "class", "label", "category", "classnames", "names", "classes",
    "labels", "categories",
)  # fmt: skip
_INDICES = ("index", "idx", "classindex", "classidx", "labelindex", "classid", "labelid", "categoryid", "id")
_WRAPPERS = (*_NAMES, "id2label", "label2id", "classtoidx", "idxtoclass")
_PAIRS = (r"(?P<index>\d+)(?:[.)]\s|[\s,;:=|])+(?P<name>.+)", r"(?P<name>.*?[^\s,;:=|])[\s,;:=|]+(?P<index>\d+)")


class ClassList(list[str]):
    """The names of the classes are in the order of their indices."""

    first: int | None = None  # The file gives its first class this number, if it numbers them.


def read_list(data: bytes, name: str, encoding: str | None = None) -> ClassList:
    """Read one name a line, `index name` pairs, a table, a workbook, or a JSON list or map."""
    text = table_text(data, name, encoding)
    if text is None:
        names = _from_table(xlsx_lines(data, name, _rate), name)
    else:
        names = _from_json(text, name) if is_json(text) else _from_text(text, name)
    if not names or not all(names):
        raise DataError(f"{name}: {'a class has no name' if names else 'the list is empty'}. Give one name a line.")
    if twice := repeated(names):
        raise DataError(f"{name}: some classes are listed more than once ({some(twice)}). List each once.")
    return names if isinstance(names, ClassList) else ClassList(names)


def _rate(cells: Sequence[str]) -> int:
    keys = set(map(column_key, cells))
    return 0 if keys.isdisjoint(_NAMES) else 1 + (not keys.isdisjoint(_INDICES))


def _header_at(lines: Sequence[Line]) -> int | None:
    """Return the place of the header. A usual name further down is a class, unless a title is set apart above it."""
    for at, line in enumerate(lines[:HEAD_LINES]):
        rating = _rate(line.cells)
        titled = at <= 3 and (line.number > at + 1 or len(line.cells) > len(lines[0].cells))
        if rating > 1 or (rating and (at == 0 or titled)):
            return at
    return None


def _from_text(text: str, name: str) -> list[str]:
    text = re.sub(r"(?m)^[^\S\n]*#+(?: .*)?$", "", text)
    table = list(split_lines(text, name, find_separator(text) or " ")) if text.count('"') % 2 == 0 else []
    at = _header_at(table)
    if at is not None and len(table[at].cells) > 1 and (_rate(table[at].cells) > 1 or not _spaced(text, table[at])):
        return _from_table(table, name)
    # Otherwise a line is one name, commas and all: "tench, Tinca tinca".
    lines = [line_of(number, [_bare(line)]) for number, line in enumerate(text.split("\n"), 1)]
    lines = [line for line in lines if line.cells]
    if len(lines) == 1:
        separator = next((separator for separator in SEPARATORS if separator in text), ",")
        return [cell for line in split_lines(text, name, separator) for cell in line.cells if cell]
    return _from_table(lines, name)


def _spaced(text: str, header: Line) -> bool:
    """Say whether a line was cut at its spaces, as the names "class A" and "class name" would be."""
    return text.split("\n")[header.number - 1].split() == header.cells and "\t" not in text


def _bare(line: str) -> str:
    line = tidy(tidy(line).strip(",;|\t "))
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"|\'([^\']*)\'', line)
    return (quoted[2] or (quoted[1] or "").replace('""', '"')) if quoted else line


def _from_table(lines: Sequence[Line], name: str) -> list[str]:
    at = _header_at(lines)
    if at is None:
        rows = [[cell for cell in line.cells if cell] for line in lines]
        if len(rows) == 1:
            return rows[0]
        return _from_pairs(["\t".join(row) for row in rows], name) or [row[0] for row in rows]
    header = lines[at].cells
    keys = [column_key(cell) for cell in header]
    rows = [line.cells + [""] * len(keys) for line in lines[at + 1 :] if line.cells != header]
    named = [keys.index(key) for key in _NAMES if key in keys]
    numbered = [column for column in range(len(keys)) if all(row[column].isdecimal() for row in rows)]
    column = next((column for column in named if column not in numbered), named[0])
    names = [row[column] for row in rows]
    for index in (keys.index(key) for key in (*_INDICES, *_NAMES) if key in keys):
        if rows and index in numbered and index != column:
            return _by_index([(int(row[index]), row[column]) for row in rows], name)
    return _from_pairs(names, name) or names


def _from_pairs(lines: Sequence[str], name: str) -> list[str] | None:
    """Return the names of `index name` or `name index` lines, or None if they are names such as "grade 1"."""
    for pattern in _PAIRS:
        matches = [re.fullmatch(pattern, line) for line in lines]
        if not lines or not all(matches):
            continue
        pairs = [(int(match["index"]), _bare(match["name"])) for match in matches if match]
        indices = {index for index, _ in pairs}
        counted = min(indices) <= 1 and max(indices) - min(indices) == len(indices) - 1 > 0
        if (counted and len({item for _, item in pairs}) > 1) or all(re.search("[\t;=]", line) for line in lines):
            return _by_index(pairs, name)
    return None


def _from_json(text: str, name: str) -> list[str]:
    values = parse_json(text, name)
    value: Any = values[0][1] if len(values) == 1 else [value for _, value in values]
    if isinstance(value, dict):
        inner = (item for key, item in value.items() if column_key(key) in _WRAPPERS and isinstance(item, dict | list))
        value = next(inner, value)
    items = list(value.values() if isinstance(value, dict) else value)
    if items and isinstance(value, list) and all(isinstance(item, dict) for item in items):
        return _from_table(list(json_lines(text, name)()), name)
    if isinstance(value, list) and all(isinstance(item, str) for item in items):
        return [tidy(item) for item in items]
    if isinstance(value, dict) and all(isinstance(item, list) and item and isinstance(item[0], str) for item in items):
        value = {key: " ".join(map(str, item)) for key, item in value.items()}  # Keras gives a code and a name.
        items = list(value.values())
    if isinstance(value, dict) and all(isinstance(item, str) for item in items):
        if all(item.isdecimal() for item in items):
            return _by_index([(int(index), tidy(key)) for key, index in value.items()], name)
        if all(key.isdecimal() for key in value):
            return _by_index([(int(index), tidy(item)) for index, item in value.items()], name)
    raise DataError(f'{name}: this JSON is not a class list. Write ["cat", "dog"] or {{"cat": 0, "dog": 1}}.')


def _by_index(pairs: list[tuple[int, str]], name: str) -> list[str]:
    pairs = sorted(pairs)
    indices = [index for index, _ in pairs]
    if indices and indices == list(range(1, len(pairs) + 1)):
        message = f"{name} counts its classes from 1. Indices start at 0, so '{pairs[0][1]}' gets 0."
        report(Problem("classes_from_one", (), message))
    elif indices != list(range(len(pairs))):
        raise DataError(
            f"{name}: the indices ({some(indices)}) do not run from 0 to {len(pairs) - 1} once each. "
            "Renumber them, or list only the names, in order."
        )
    names = ClassList(item for _, item in pairs)
    names.first = min(indices, default=None)
    return names
