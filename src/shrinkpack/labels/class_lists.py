"""This module reads the list of class names for --classes."""

import re
from collections.abc import Sequence
from typing import Any

from shrinkpack.errors import DataError, Problem, some
from shrinkpack.findings import report
from shrinkpack.labels.cells import Line, column_key, line_of, repeated, tidy
from shrinkpack.labels.columns import CLASS_INDEX_COLUMNS, CLASS_NAME_COLUMNS, count_usual
from shrinkpack.labels.delimited import SEPARATORS, find_separator, split_lines
from shrinkpack.labels.formats import table_text, xlsx_lines
from shrinkpack.labels.json_tables import is_json, json_lines, parse_json
from shrinkpack.labels.tables import Table

_WRAPPERS = (*CLASS_NAME_COLUMNS, "id2label", "label2id", "classtoidx", "idxtoclass")
_PAIRS = (r"(?P<index>\d+)(?:[.)]\s|[\s,;:=|])+(?P<name>.+)", r"(?P<name>.*?[^\s,;:=|])[\s,;:=|]+(?P<index>\d+)")


class ClassList(list[str]):
    """The names of the classes are in the order of their indices."""

    first: int | None = None  # The file gives its first class this number, if it numbers them.


def read_list(data: bytes, name: str, encoding: str | None = None) -> ClassList:
    """Read one name a line, `index name` pairs, a table, a workbook, or a JSON list or map."""
    text = table_text(data, name, encoding)
    if text is None:
        names = _from_lines(xlsx_lines(data, name, _rate), name)
    else:
        names = _from_json(text, name) if is_json(text) else _from_text(text, name)
    if not names or not all(names):
        raise DataError(f"{name}: {'a class has no name' if names else 'the list is empty'}. Give one name a line.")
    if twice := repeated(names):
        raise DataError(f"{name}: some classes are listed more than once ({some(twice)}). List each once.")
    return names if isinstance(names, ClassList) else ClassList(names)


def _rate(cells: Sequence[str]) -> int:
    is_header = count_usual(cells, CLASS_NAME_COLUMNS) and not any(map(str.isdecimal, cells))
    return count_usual(cells, CLASS_NAME_COLUMNS, CLASS_INDEX_COLUMNS) if is_header else 0


def _from_text(text: str, name: str) -> list[str]:
    text = re.sub(r"(?m)^[^\S\n]*#+(?: .*)?$", "", text)
    separator = find_separator(text) or " "
    rows = list(split_lines(text, name, separator)) if text.count('"') % 2 == 0 else []
    table = Table(name, rows.__iter__, _rate)
    # Between spaces one usual word proves nothing, since "class A" is a name.
    if len(table.header) > 1 and _rate(table.header) > (separator == " "):
        return _from_table(table)
    # Otherwise a line is one name, commas and all: "tench, Tinca tinca".
    lines = [line_of(number, [_bare(line)], is_exact=True) for number, line in enumerate(text.split("\n"), 1)]
    if len(lines := [line for line in lines if line.cells]) == 1:
        lines = list(split_lines(text, name, next((each for each in SEPARATORS if each in text), ",")))
    return _from_lines(lines, name)


def _bare(line: str) -> str:
    line = tidy(tidy(line).strip(",;|\t "))
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"|\'([^\']*)\'', line)
    return (quoted[2] or (quoted[1] or "").replace('""', '"')) if quoted else line


def _from_lines(lines: Sequence[Line], name: str) -> list[str]:
    if _rate((table := Table(name, lines.__iter__, _rate)).header):
        return _from_table(table)
    rows = [[cell for cell in line.cells if cell] for line in lines]
    if len(rows) == 1:
        return rows[0]
    return _from_pairs(["\t".join(row) for row in rows], name) or [row[0] for row in rows]


def _from_table(table: Table) -> list[str]:
    named = table.usual(CLASS_NAME_COLUMNS)
    lines, cells = table.cells([*table.usual(CLASS_INDEX_COLUMNS), *named])
    for at in table.usual(CLASS_INDEX_COLUMNS):
        cells[at] = column = [cell.removesuffix(".0") for cell in cells[at]]
        odd = [line for line, cell in zip(lines, column, strict=True) if not cell.isdecimal()]
        # To go by the lines then would overrule the numbers that are there.
        if odd and any(cell.isdecimal() and int(cell) != row for row, cell in enumerate(column)):
            raise DataError(f"{table.name}, line {odd[0]}: its {table.header[at]} is no whole number. Correct it.")
    numbered = [at for at, column in cells.items() if all(map(str.isdecimal, column))]
    place = next((at for at in named if at not in numbered), named[0])
    if indices := [cells[at] for at in numbered if at != place]:
        return _by_index(list(zip(map(int, indices[0]), cells[place], strict=True)), table.name)
    return _from_pairs(cells[place], table.name) or cells[place]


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
        return _from_lines(list(json_lines(text, name)()), name)
    # A map may give an index several words, such as a code and a name, which are read as one line would be.
    entries = [item if isinstance(item, list) and isinstance(value, dict) else [item] for item in items]
    if all(isinstance(word, str) for entry in entries for word in entry):
        lines = [tidy(" ".join(entry)) for entry in entries]
        if isinstance(value, list):
            return lines
        for indices, names in ((lines, list(value)), (list(value), lines)):
            if all(map(str.isdecimal, indices)):
                return _by_index(list(zip(map(int, indices), map(tidy, names), strict=True)), name)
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
