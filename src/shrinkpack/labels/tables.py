"""Label tables: finding the header and the columns, and giving each row as text."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from shrinkpack.errors import DataError, ShrinkpackWarning, UsageError, some, suggest
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.labels.cells import (
    FILE_COLUMNS,
    HEAD_LINES,
    LABEL_COLUMNS,
    MINUS,
    NO,
    SPLIT_COLUMNS,
    YES,
    Line,
    column_key,
    is_number,
)
from shrinkpack.labels.formats import table_lines
from shrinkpack.options.values import SPLIT_NAMES


class _Wanted(NamedTuple):
    """The columns that were asked for."""

    file: str | None
    labels: tuple[str, ...]
    split: str | None
    group: str | None
    kept: tuple[str, ...]
    need_file: bool
    need_label: bool
    multi_hot: bool

    def rate(self, cells: Sequence[str]) -> int:
        """How many of the wanted columns a row names."""
        if any(map(is_image_name, cells)):
            return 0
        keys = set(map(column_key, cells))
        named = self.file, *self.labels, self.split, self.group, *self.kept
        asked = [name for name in named if name and not name.isdecimal()]
        usual = (FILE_COLUMNS, LABEL_COLUMNS, SPLIT_COLUMNS)
        return sum(column_key(name) in keys for name in asked) + sum(not keys.isdisjoint(names) for names in usual)


class _Columns(NamedTuple):
    """Positions in a row."""

    file: int | None
    labels: tuple[int, ...]
    split: int | None
    group: int | None
    kept: tuple[int, ...]


def _find_columns(table: "_Head", wanted: _Wanted) -> _Columns:
    file = table.named(wanted.file, "--file-column") if wanted.file else None
    labels = tuple(table.named(label, "--label-column") for label in wanted.labels)
    split = table.named(wanted.split, "--split-column") if wanted.split else None
    group = table.named(wanted.group, "--group-by") if wanted.group else None
    kept = tuple(table.named(name, "--column") for name in wanted.kept)

    if file is None:
        file = table.file_column({*labels, split}, wanted.need_file)
    if split is None:
        split = table.split_column({file, *labels})
    if not labels:
        labels = table.label_column({file, split}, {group, *kept}, wanted)
    return _Columns(file, labels, split, group, kept)


class _Head:
    """The header, if there is one, and the first rows."""

    def __init__(self, header: Sequence[str] | None, rows: Sequence[Sequence[str]], name: str) -> None:
        self.header = header or ()
        self.keys = [column_key(cell) for cell in self.header]
        self.width = len(header) if header else max(map(len, rows))
        self.values = [[row[at] if at < len(row) else "" for row in rows] for at in range(self.width)]
        self.name = name

    def listing(self) -> str:
        if self.header:
            return f"Its columns are {some((repr(cell) for cell in self.header if cell), 40)}."
        starts = (f"{at} ({values[0]!r})" for at, values in enumerate(self.values, 1))
        return f"It has no header, so its columns go by number: {some(starts, 40)}."

    def named(self, column: str, flag: str) -> int:
        found = [at for at, cell in enumerate(self.header) if cell == column]
        found = found or [at for at, key in enumerate(self.keys) if key and key == column_key(column)]
        if found:
            return self.only(found, flag)
        if column.isdecimal() and 1 <= int(column) <= self.width:
            return int(column) - 1
        raise UsageError(
            f"{self.name} has no column '{column}' for {flag}. {self.listing()}{suggest(column, self.header)}"
        )

    def only(self, found: Sequence[int], flag: str) -> int:
        """The first of several columns with one name, if they agree."""
        if any(self.values[at] != self.values[found[0]] for at in found):
            raise UsageError(
                f"{self.name} has several columns called '{self.header[found[0]]}'. Rename one, or pass its number to "
                f"{flag}: {some(at + 1 for at in found)}."
            )
        return found[0]

    def usual(self, names: Sequence[str], taken: set[int | None]) -> list[int]:
        return [at for name in names for at, key in enumerate(self.keys) if key == name and at not in taken]

    def file_column(self, taken: set[int | None], needed: bool) -> int | None:
        usual = self.usual(FILE_COLUMNS, taken)
        pictured = [at for at in range(self.width) if at not in taken and any(map(is_image_name, self.values[at]))]
        # File names beat an "id" column, which is often a mere row number.
        found = [at for at in usual if at in pictured] or (pictured if len(pictured) == 1 else usual)
        if found:
            return self.only([at for at in found if at == found[0] or self.same_name(at, found[0])], "--file-column")
        if not self.header and 0 not in taken and (needed or self.width == 2):
            return 0
        if needed:
            raise UsageError(f"{self.name} has no column of file names. {self.listing()} Name one with --file-column.")
        return None

    def split_column(self, taken: set[int | None]) -> int | None:
        """A column called "set" may be about something else, so its values must speak for it too."""
        for at in self.usual(SPLIT_COLUMNS, taken):
            if self.keys[at] == "split" or any(value.lower() in SPLIT_NAMES for value in self.values[at]):
                return at
        return None

    def same_name(self, first: int, second: int) -> bool:
        return bool(self.keys) and self.keys[first] == self.keys[second]

    def label_column(self, taken: set[int | None], spoken_for: set[int | None], wanted: _Wanted) -> tuple[int, ...]:
        found = self.usual(LABEL_COLUMNS, taken)
        if not found:
            rest = [at for at in range(self.width) if at not in taken | spoken_for]
            if len(rest) == 1 and (not self.header or self.width == 1):
                return tuple(rest)
            are_flags = all(cell.lower() in YES + NO + MINUS for at in rest for cell in self.values[at])
            if len(rest) > 1 and wanted.multi_hot and are_flags:
                return tuple(rest)
            if not wanted.need_label:
                return ()
            raise UsageError(f"{self.name} has no column of labels. {self.listing()} Name one with --label-column.")
        first = self.only([at for at in found if self.same_name(at, found[0])], "--label-column")
        # A name beside its number says the same thing. Any other rival makes the choice a guess.
        if rivals := [self.header[at] for at in found if not _one_to_one(self.values[first], self.values[at])]:
            warnings.warn(
                f"{self.name}: labels are taken from the column '{self.header[first]}', not from "
                f"{some(map(repr, rivals))}. Choose with --label-column.",
                ShrinkpackWarning,
                stacklevel=2,
            )
        return (first,)


def _one_to_one(first: Sequence[str], second: Sequence[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


class Row(NamedTuple):
    """One row of a table. `split` and `group` are None when the table has no such column."""

    line: int
    file: str
    labels: tuple[str, ...]
    split: str | None
    group: str | None
    columns: tuple[str, ...] = ()  # those of --column


class Rows(list[Row]):
    label_names: tuple[str, ...] = ()  # of the columns, or their places among them if they have none
    header: tuple[str, ...] = ()
    listing = ""  # a sentence that names all the columns


def read_labels(
    data: bytes,
    name: str,
    *,
    file_column: str | None = None,
    label_columns: Sequence[str] = (),
    split_column: str | None = None,
    group_column: str | None = None,
    kept_columns: Sequence[str] = (),
    need_file: bool = True,
    need_label: bool = True,
    multi_hot: bool = False,
) -> Rows:
    """Read CSV, TSV, JSON, JSON Lines, Parquet, xlsx or a `path label` list. Every cell stays text.

    A column is given by its name, or by its number counted from 1. Those not given are found by their usual names.
    With `multi_hot`, the labels may also be all the other columns, if those hold only yes and no.
    """
    labels, kept = tuple(label_columns), tuple(kept_columns)
    wanted = _Wanted(file_column, labels, split_column, group_column, kept, need_file, need_label, multi_hot)
    lines = (line for line in table_lines(data, name, wanted.rate) if not _is_comment(line, wanted))
    header, head = _find_header(list(islice(lines, HEAD_LINES)), wanted)
    if not head:
        raise DataError(f"{name}: the table has no rows. Give one row for each image.")
    if header and (
        _lacks_file_column(header, head) or (len(head) > 1 and all(_has_row_name(line, header) for line in head))
    ):
        header = ["", *header]
    table = _Head(header, [line.cells for line in head], name)
    columns = _find_columns(table, wanted)
    width = len(header) if header else _usual_width(head)
    rows = Rows(_rows(chain(head, lines), header, width, columns, name))
    if rows and rows[-1].file.lower() in ("total", "sum", "grand total"):
        rows.pop()
    rows.label_names = tuple(header[at] if header else str(place) for place, at in enumerate(columns.labels))
    rows.listing, rows.header = table.listing(), tuple(table.header)
    return rows


def _is_comment(line: Line, wanted: _Wanted) -> bool:
    first = line.cells[0]
    if line.is_exact or not first.startswith("#"):
        return False
    # numpy writes its header as a comment, and a column of row numbers is often called "#".
    return (first.startswith("# ") or len(line.cells) == 1 or not first.strip("#")) and wanted.rate(line.cells) < 2


def _usual_width(lines: Sequence[Line]) -> int:
    widths = Counter(len(line.cells) for line in lines)
    return max(widths, key=lambda width: (widths[width], width))


def _find_header(head: list[Line], wanted: _Wanted) -> tuple[list[str] | None, list[Line]]:
    """The header, if there is one, and the rows below it. Titles above it are dropped."""
    if not head:
        return None, head
    width = _usual_width(head)
    pictured = next((at for at, line in enumerate(head) if any(map(is_image_name, line.cells))), None)
    above = head if pictured is None else head[:pictured]
    ratings = [wanted.rate(line.cells) if len(line.cells) > 1 or width == 1 else 0 for line in head]
    best = ratings.index(max(ratings))
    # One usual name is weak evidence, since a label may be called "image" or "target" too.
    first = next(at for at, line in enumerate(head) if len(line.cells) >= width)
    if ratings[best] > 1 or (ratings[best] and (best <= first or (pictured and best == pictured - 1))):
        return head[best].cells, head[best + 1 :]
    if pictured is not None:
        if above and len(above[-1].cells) >= max(width, 2) and _looks_like_header(head[pictured - 1 :]):
            return above[-1].cells, head[pictured:]
        if above and _lacks_file_column(above[-1].cells, head[pictured:]):
            return above[-1].cells, head[pictured:]
        return None, head[min(first, pictured) if width > 1 else pictured :]
    if _looks_like_header(head[first:]):
        return head[first].cells, head[first + 1 :]
    return None, head[first:] if _looks_like_header([head[0], *head[first:]]) else head


def _looks_like_header(lines: Sequence[Line]) -> bool:
    """Names differ from the values below them: they do not come again, and they are words above numbers or paths."""
    top, *rest = lines
    columns = [[line.cells[at] for line in rest if at < len(line.cells)] for at in range(len(top.cells))]
    if any(cell and (cell in column or is_number(cell)) for cell, column in zip(top.cells, columns, strict=True)):
        return False
    if len(top.cells) == 1:
        return bool(rest) and all(is_number(line.cells[0]) for line in rest)
    return not any(character.isdigit() or character in "/\\" for character in top.cells[0])


def _lacks_file_column(header: Sequence[str], lines: Sequence[Line]) -> bool:
    """CelebA gives the column of files no name. A row with one cell too many may also have a decimal comma."""
    values = [cell for line in lines for cell in line.cells[1:]]
    return (
        all(len(line.cells) == len(header) + 1 and is_image_name(line.cells[0]) for line in lines)
        and column_key(header[0]) not in FILE_COLUMNS
        and not any(map(is_number, header))
        and (all(map(is_number, values)) if len(header) > 3 else len(header) > 1 and set(values) <= {"-1", "0", "1"})
    )


def _has_row_name(line: Line, header: Sequence[str]) -> bool:
    """R writes a number before each row, and gives that column no name."""
    return len(line.cells) == len(header) + 1 and line.cells[0].isdecimal() and is_image_name(line.cells[1])


def _rows(lines: Iterable[Line], header: list[str] | None, width: int, columns: _Columns, name: str) -> Iterator[Row]:
    used = [at for at in (columns.file, *columns.labels, columns.split, columns.group) if at is not None]
    width = max(width, max((*used, *columns.kept), default=0) + 1)
    for number, cells, is_exact in lines:
        if cells == header:  # tables that were joined together repeat it
            continue
        if len(cells) > width:
            raise DataError(
                f"{name}, line {number}: the row has {len(cells)} cells, and the table has {width} columns. "
                "Put quotation marks round a cell that holds the separator."
            )
        cells += [""] * (width - len(cells))
        if not is_exact and any("\n" in cells[at] for at in used):
            raise DataError(
                f"{name}, line {number}: a cell runs over several lines. Look for a stray quotation mark or line break."
            )
        yield Row(
            number,
            "" if columns.file is None else cells[columns.file],
            tuple(cells[at] for at in columns.labels),
            None if columns.split is None else cells[columns.split],
            None if columns.group is None else cells[columns.group],
            tuple(cells[at] for at in columns.kept),
        )
