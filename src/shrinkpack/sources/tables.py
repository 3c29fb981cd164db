"""Label tables: from a file in any usual form to rows of text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.sources.table_cells import HEAD_LINES, Line, is_number, names_image
from shrinkpack.sources.table_columns import Columns, Wanted, find_columns
from shrinkpack.sources.table_formats import table_lines


class Row(NamedTuple):
    """One row of a table. `split` and `group` are None when the table has no such column."""

    line: int
    file: str
    labels: tuple[str, ...]
    split: str | None
    group: str | None


def read_labels(
    data: bytes,
    name: str,
    *,
    file_column: str | None = None,
    label_columns: Sequence[str] = (),
    split_column: str | None = None,
    group_column: str | None = None,
    need_file: bool = True,
    need_label: bool = True,
) -> list[Row]:
    """Read CSV, TSV, JSON, JSON Lines, xlsx or a `path label` list. Every cell stays text.

    A column is given by its name, or by its number counted from 1. Those not given are found by their usual names.
    """
    wanted = Wanted(file_column, tuple(label_columns), split_column, group_column, need_file, need_label)
    lines = (line for line in table_lines(data, name, wanted.rate) if not _is_comment(line, wanted))
    header, head = _find_header(list(islice(lines, HEAD_LINES)), wanted)
    if not head:
        raise DataError(f"{name}: the table has no rows. Give one row for each image.")
    if header and len(head) > 1 and all(_has_row_name(line, header) for line in head):
        header = ["", *header]
    columns = find_columns(header, [line.cells for line in head], wanted, name)
    width = len(header) if header else _usual_width(head)
    rows = list(_rows(chain(head, lines), header, width, columns, name))
    return rows[:-1] if rows and rows[-1].file.lower() in ("total", "sum", "grand total") else rows


def _is_comment(line: Line, wanted: Wanted) -> bool:
    first = line.cells[0]
    if not first.startswith("#"):
        return False
    # numpy writes its header as a comment, and a column of row numbers is often called "#".
    return (first.startswith("# ") or len(line.cells) == 1 or not first.strip("#")) and wanted.rate(line.cells) < 2


def _usual_width(lines: Sequence[Line]) -> int:
    widths = Counter(len(line.cells) for line in lines)
    return max(widths, key=lambda width: (widths[width], width))


def _find_header(head: list[Line], wanted: Wanted) -> tuple[list[str] | None, list[Line]]:
    """The header, if there is one, and the rows below it. Titles above it are dropped."""
    if not head:
        return None, head
    width = _usual_width(head)
    pictured = next((at for at, line in enumerate(head) if any(map(names_image, line.cells))), None)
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


def _has_row_name(line: Line, header: Sequence[str]) -> bool:
    """R writes a number before each row, and gives that column no name."""
    return len(line.cells) == len(header) + 1 and line.cells[0].isdecimal() and names_image(line.cells[1])


def _rows(lines: Iterable[Line], header: list[str] | None, width: int, columns: Columns, name: str) -> Iterator[Row]:
    used = [at for at in (columns.file, *columns.labels, columns.split, columns.group) if at is not None]
    width = max(width, max(used, default=0) + 1)
    for number, cells in lines:
        if cells == header:  # tables that were joined together repeat it
            continue
        if len(cells) > width:
            raise DataError(
                f"{name}, line {number}: the row has {len(cells)} cells, and the table has {width} columns. "
                "Put quotation marks round a cell that holds the separator."
            )
        cells += [""] * (width - len(cells))
        if any("\n" in cells[at] for at in used):
            raise DataError(
                f"{name}, line {number}: a cell runs over several lines. Look for a stray quotation mark or line break."
            )
        yield Row(
            number,
            "" if columns.file is None else cells[columns.file],
            tuple(cells[at] for at in columns.labels),
            None if columns.split is None else cells[columns.split],
            None if columns.group is None else cells[columns.group],
        )
