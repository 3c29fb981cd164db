"""This module opens a table in any format, finds its header, and reads some of its columns."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice, pairwise

from shrinkpack.errors import DataError
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.labels.cells import HEAD_LINES, Line, RateHeader, column_key, is_number, line_of, to_cell
from shrinkpack.labels.columns import FILE_COLUMNS, Asked, Columns, Head
from shrinkpack.labels.formats import table_lines
from shrinkpack.options.values import Rows

_TITLE_LINES = 3  # A title above a single column has at most this many.


class Table(Head):
    """A table holds only its head as cells. The rest is parsed on reading, and only the wanted columns are kept."""

    def __init__(self, name: str, lines: Callable[[], Iterator[Line]], rate: RateHeader) -> None:
        self._lines = lambda: _without_comments(lines(), rate)
        header, head = _divide(list(islice(self._lines(), HEAD_LINES)), rate)
        self._start = head[0].number if head else None
        width = len(header) if header else _commonest(line.width for line in head)
        first_cells = [[line.cells[at] if at < len(line.cells) else "" for line in head] for at in range(width)]
        super().__init__(name, header, first_cells)

    @property
    def is_empty(self) -> bool:
        return self._start is None

    def read(self, columns: Columns, further: Sequence[int] = ()) -> tuple[Sequence[int], dict[int, list[str]]]:
        """Return the number of each row's line, and by their places the cells of these columns and of any `further`."""
        numbers, found = self.cells((*columns.places, *columns.suspects.values(), *further), columns.short_places)
        if columns.file is not None and numbers and found[columns.file][-1].lower() in ("total", "sum", "grand total"):
            return numbers[:-1], {at: column[:-1] for at, column in found.items()}
        return numbers, found

    def cells(
        self, places: Sequence[int], of_one_line: Sequence[int] = ()
    ) -> tuple[Sequence[int], dict[int, list[str]]]:
        """Read the columns at these places. Those `of_one_line` hold no prose, so a line break in them is an error."""
        start, width = self._start, len(self.first_cells)
        if start is None:
            raise DataError(f"{self.name}: the table has no rows. Check that it is the right file.")
        numbers = array("q")
        found: dict[int, list[str]] = {at: [] for at in places}
        for number, cells, _, is_exact in dropwhile(lambda line: line.number < start, self._lines()):
            if cells == self.header:  # Tables that were joined repeat it.
                continue
            if len(cells) > width:
                raise DataError(
                    f"{self.name}, line {number}: the row has {len(cells)} cells, and the table has {width} columns. "
                    "Put quotation marks round a cell that holds the separator."
                )
            if len(cells) < width:
                cells = cells + [""] * (width - len(cells))
            for at in of_one_line:
                if "\n" in cells[at] and not is_exact:
                    raise DataError(
                        f"{self.name}, line {number}: a cell runs over several lines. Look for a stray quotation mark "
                        "or line break."
                    )
            numbers.append(number)
            for at, column in found.items():
                column.append(cells[at])
        return numbers, found


def open_table(data: bytes | Rows, name: str, asked: Asked, encoding: str | None = None) -> Table:
    """Open CSV, TSV, JSON, JSON Lines, Parquet, xlsx, a list, or rows from Python. Every cell is text."""
    if isinstance(data, Rows):
        return Table(name, partial(_lines_of_rows, data), asked.rate_header)
    return Table(name, table_lines(data, name, asked.rate_header, encoding), asked.rate_header)


def _lines_of_rows(rows: Rows) -> Iterator[Line]:
    yield line_of(0, list(rows.columns))
    for number, values in enumerate(zip(*rows.columns.values(), strict=True), 1):
        if (line := line_of(number, list(map(to_cell, values)), is_exact=True)).cells:
            yield line


def _without_comments(lines: Iterator[Line], rate: RateHeader) -> Iterator[Line]:
    """Drop the comments. Below a header whose first column is not the files', a full row may begin with #."""
    width = 0
    for line in lines:
        if line.width == width or line.cells[0][:1] != "#" or not _is_comment(line, rate):
            yield line
            if not width and line.number < HEAD_LINES and line.width > 1 and rate(line.cells):
                width = -1 if column_key(line.cells[0]) in FILE_COLUMNS else line.width


def _is_comment(line: Line, rate: RateHeader) -> bool:
    first = line.cells[0]
    if line.is_exact or not line.number or any(map(is_image_name, line.cells[1:])):
        return False
    # numpy writes its header as a comment, and a column of row numbers is often called "#".
    is_remark = first.startswith("# ") or len(line.cells) == 1 or not first.strip("#")
    return is_remark and rate(line.cells) < 2


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _divide(head: list[Line], rate: RateHeader) -> tuple[list[str], list[Line]]:
    """Return the header, which is empty if there is none, and the rows below it. Titles above it are dropped."""
    if not head or head[0].number == 0:
        return head[0].cells if head else [], head[1:]
    width = _commonest(len(line.cells) for line in head)
    first_full = next(at for at, line in enumerate(head) if len(line.cells) >= width)
    first_image = next((at for at, line in enumerate(head) if any(map(is_image_name, line.cells))), None)
    place = first_full if first_image is None else first_image - 1  # A header belongs here.
    ratings = [rate(line.cells) if len(line.cells) > 1 or width == 1 else 0 for line in head]
    best = ratings.index(max(ratings))
    gaps = [after.number - line.number > 1 for line, after in pairwise(head)]
    is_below_title = width == 1 and 0 < best <= _TITLE_LINES and gaps[best - 1] and not any(gaps[best:])
    # One usual name proves little further down, since a label may be called "image" or "target" too.
    if ratings[best] > 1 or (ratings[best] and (best <= first_full or best == place or is_below_title)):
        return head[best].cells, head[best + 1 :]
    if place >= 0 and len(head[place].cells) >= width and _looks_like_header(head[place:]):
        return head[place].cells, head[place + 1 :]
    return [], head[first_image if first_image is not None and width == 1 else min(first_full, place + 1) :]


def _looks_like_header(lines: Sequence[Line]) -> bool:
    """Say whether the first line has names: they do not come again, and they are words above numbers or paths."""
    top, *rest = lines
    columns = [[line.cells[at] for line in rest if at < len(line.cells)] for at in range(len(top.cells))]
    if any(cell and (cell in column or is_number(cell)) for cell, column in zip(top.cells, columns, strict=True)):
        return False
    if len(top.cells) == 1:
        return bool(rest) and all(is_number(line.cells[0]) for line in rest)
    return not re.search(r"[\d/\\]", top.cells[0])
