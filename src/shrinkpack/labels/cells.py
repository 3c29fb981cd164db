"""This module turns any value into the text of a table's cell, and escapes the cells that we write."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shrinkpack.text import printable

# This limits a table, and what a compressed one expands to. The labels of ImageNet-21k take half of it.
MAX_TABLE_BYTES = 1 << 30
# A header must be among this many lines, and the columns are recognised by as many rows.
HEAD_LINES = 100
_SPACE = " \t\n\r\f\v\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000"
_FORMULA = re.compile(r"'*\s*[-=+@]")  # Apostrophes in front keep a spreadsheet from running it.

# Cells are compared with these in lower case.
MISSING = ("", "nan", "na", "n/a")
YES, NO, MINUS = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no"), ("-1", "-1.0")

RateHeader = Callable[[Sequence[str]], int]  # This counts the wanted columns that a row names.


class ListCell(str):
    """This cell holds a list, and its text is the JSON of `items`."""

    items: list[Any]

    def __new__(cls, items: list[Any]) -> "ListCell":
        cell = super().__new__(cls, json.dumps(items, ensure_ascii=False))
        cell.items = items
        return cell

    def __reduce__(self) -> tuple[Any, ...]:
        return ListCell, (self.items,)


class FloatCell(str):
    """The source stores this cell as a number with a fraction, so it is no class."""

    __slots__ = ()


class JsonNumber(str):
    """A number of a JSON file stays as it was written, since an id may look like one."""

    __slots__ = ()


def to_cell(value: Any) -> str:
    """Return the cell for a value of JSON, Parquet, a tar, a Dataset or a DataFrame. Whatever is missing is blank."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int):
        return str(int(value))  # True becomes 1.
    if isinstance(value, float):
        return "" if math.isnan(value) else FloatCell(value) if math.isfinite(value) and value % 1 else str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, list | tuple):
        return ListCell(plain_json(value))
    if isinstance(value, dict):
        is_image = isinstance(value.get("path"), str) and value.keys() <= {
            "path",
            "bytes",
        }  # `datasets` stores images so.
        return value["path"] if is_image else json.dumps(plain_json(value), ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_cell(value.tolist()) if hasattr(value, "tolist") else str(value)


def plain_json(value: Any) -> Any:
    """Return the value with only the types that JSON has."""
    if isinstance(value, JsonNumber):
        return plain_json(json.loads(value)) if len(value) < 400 else str(value)
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain_json(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain_json(value.tolist())
    return value if isinstance(value, str | int | None) else str(value)


def escape(value: Any) -> str:
    """Write a value so that a spreadsheet finds no formula in it, and a terminal nothing to act on.

    The items of a label are joined by bars. `unescape` gives the text back.
    """
    if not isinstance(value, str | list | tuple):
        return "" if value is None else repr(value)
    text = value if isinstance(value, str) else "|".join(map(str, value))
    are_numbers = not isinstance(value, str) and not any(isinstance(item, str) for item in value)
    if _FORMULA.match(text) and not (are_numbers or is_number(text)):
        text = f"'{text}"
    return json.dumps(text) if printable(text) != text or text.startswith('"') or tidy(text) != text else text


def unescape(cell: str) -> str:
    if cell.startswith('"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    return without_guard(cell)


def without_guard(cell: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from taking a cell for a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class Line(NamedTuple):
    """A line holds the cells of one row of a table."""

    number: int  # A header that the format itself states has the number 0.
    cells: list[str]
    width: int  # This also counts the blank cells at its end.
    is_exact: bool = False  # It is not from text, so no cell can have been cut wrongly.


def tidy(cell: str) -> str:
    """Drop the spaces round a cell, and the ="..." that stops a spreadsheet from dropping leading zeros."""
    cell = cell.strip(_SPACE)
    return cell[2:-1] if cell[:2] == '="' and cell.endswith('"') else cell


def line_of(number: int, cells: list[str], *, is_exact: bool = False) -> Line:
    """Make a line of tidy cells. Blank ones at the end are dropped, so an empty row has none."""
    width = len(cells)
    cells = [tidy(cell) if type(cell) is str else cell for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return Line(number, cells, width, is_exact)


def column_key(name: str) -> str:
    """Return a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None
