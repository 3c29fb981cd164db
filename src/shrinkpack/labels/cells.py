"""What every table format is turned into, numbered lines of text cells, and the usual names of their columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

# The limit on a table, and on what a compressed one expands to. The labels of ImageNet-21k take half of it.
MAX_TABLE_BYTES = 1 << 30

# How far down a header may be.
HEAD_LINES = 100


_SPACE = " \t\n\r\f\v\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000"


# The usual names as column keys, the likeliest first.
FILE_COLUMNS = (
    "filepath", "path", "imagepath", "imgpath", "relativepath", "relpath", "filename", "file", "fname", "imagefile",
    "imagefilename", "imagename", "imgname", "image", "img", "imageid", "imgid", "imageindex", "fileid", "filenames",
    "files", "paths", "images", "photo", "picture", "idcode", "id", "ids", "name",
)  # fmt: skip
LABEL_COLUMNS = (
    "label", "labels", "class", "classname", "labelname", "category", "categoryname", "target", "classlabel",
    "classid", "labelid", "categoryid", "classindex", "classidx", "classes", "categories", "targets", "findinglabels",
    "tags", "diagnosis", "species", "breed",
)  # fmt: skip
SPLIT_COLUMNS = ("split", "subset", "set", "partition")
USUAL_COLUMNS = frozenset(FILE_COLUMNS + LABEL_COLUMNS + SPLIT_COLUMNS)

MISSING = ("", "nan", "na", "n/a")  # in lower case

# What a cell of a multi-hot column may hold, in lower case.
YES, NO, MINUS = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no"), ("-1", "-1.0")


class ListCell(str):
    """A cell that holds a list. As a label it is its text, and as a column it is `items`, which are plain JSON."""

    items: list[Any]

    def __new__(cls, text: str, items: list[Any]) -> "ListCell":
        cell = super().__new__(cls, text)
        cell.items = items
        return cell

    def __reduce__(self) -> tuple[Any, ...]:
        return ListCell, (str(self), self.items)


class Line(NamedTuple):
    number: int
    cells: list[str]
    is_exact: bool = False  # from JSON, where no cell can have been cut wrongly


def tidy(cell: str) -> str:
    """A cell without the spaces round it, or the ="..." that stops a spreadsheet from dropping leading zeros."""
    cell = cell.strip(_SPACE)
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def line_of(number: int, cells: list[str], *, is_exact: bool = False) -> Line:
    """A line of tidy cells. Empty ones at the end are dropped, so an empty row has none."""
    cells = [cell if isinstance(cell, ListCell) else tidy(cell) for cell in cells]
    while cells and not cells[-1] and not isinstance(cells[-1], ListCell):
        cells.pop()
    return Line(number, cells, is_exact)


def column_key(name: str) -> str:
    """A column's name, whatever its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None
