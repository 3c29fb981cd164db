"""Tables as text: CSV with any usual separator, and lists separated by spaces."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from shrinkpack.errors import DataError, ShrinkpackWarning
from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.labels.cells import HEAD_LINES, MAX_TABLE_BYTES, Line, is_number, line_of, tidy
from shrinkpack.options.values import SPLIT_NAMES

# Where several fit, the one that is least likely to be part of a cell wins.
SEPARATORS = ("\t", ";", ",", "|", " ")

_END = "\0"  # decoded text never holds it


def text_lines(text: str, name: str, rate_header: Callable[[Sequence[str]], int]) -> Iterator[Line]:
    """The rows that are not empty. `rate_header` says how many of the wanted columns a row names."""
    if stated := re.match(r'"?sep=(.)"?[^\S\n]*(?=\n)', text, re.IGNORECASE):
        return split_lines(text[stated.end() :], name, stated[1])
    head = "\n".join(islice(_physical_lines(text), 3 * HEAD_LINES))
    fits = {separator: _fit(head, separator, rate_header) for separator in SEPARATORS}
    if any(fit.is_table for fit in fits.values()):
        del fits[" "]  # prose in a cell can hold words that look like a header, or like a file's name
    return split_lines(text, name, max(fits, key=fits.__getitem__))


def split_lines(text: str, name: str, separator: str) -> Iterator[Line]:
    lines = _spaced(text) if separator == " " else _delimited(text, name, separator)
    return (line for line in lines if line.cells)


class _Fit(NamedTuple):
    """Best is the separator that shows a header, then one that sets file names apart, then the most regular one."""

    header: float
    file_names: float = -1
    regularity: float = 0
    is_table: bool = False  # beyond doubt


def _fit(head: str, separator: str, rate_header: Callable[[Sequence[str]], int]) -> _Fit:
    rows: list[list[str]] = []
    try:
        for line in split_lines(head, "", separator):
            rows.append(line.cells)
    except DataError:
        pass  # the head may end within quotes
    if not rows:
        return _Fit(0)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    regular = max(widths.values(), default=0) / len(rows)
    named = sum(len(row) > 1 and any(map(is_image_name, row)) for row in rows) / len(rows)
    rating = max(map(rate_header, rows))
    if separator == " ":
        # Titles and labels hold spaces too, so nearly every row must start with something like an id.
        listed = sum(len(row) > 1 and re.search(r"[\d/\\.]", row[0]) is not None for row in rows)
        plausible = listed > 0.8 * (len(rows) - (len(rows) > 1)) or named >= 0.5
        return _Fit(max(rating - 0.5, 0) if plausible or rating > 1 else -1, (named >= 0.5) - 0.5, regular - 0.4)
    if not widths:
        return _Fit(rating, -0.5, 0.4)
    # In a list with spaces, the first cell would hold an id and the start of its label.
    is_table = regular > 0.9 and sum(" " in row[0] and not is_image_name(row[0]) for row in rows) < len(rows) / 2
    # Rows may end in blank cells, but none is wider than a header.
    is_table |= len(rows[0]) > 2 and rate_header(rows[0]) > 0 and max(widths) == len(rows[0])
    return _Fit(rating, round(named) - 0.5 * (named <= 0.5), regular, is_table)


def _physical_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"(?m)^.*", text))


def _delimited(text: str, name: str, separator: str) -> Iterator[Line]:
    """Most programs that write tabs quote nothing, and then a quotation mark is a character like any other."""
    if separator == "\t" and '"' in text and _is_unquoted(text):
        return (line_of(number, line.split("\t")) for number, line in enumerate(_physical_lines(text), 1))
    return (_mended(record, name, separator) for record in _records(text, name, separator))


class _Record(NamedTuple):
    number: int
    cells: list[str]
    text: str  # as it was written


def _records(text: str, name: str, separator: str) -> Iterator[_Record]:
    # The limit is process-wide and is only ever raised: a column of encoded masks passes the default.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 2, MAX_TABLE_BYTES)))
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in _physical_lines(text):
            taken.append(line)
            yield line + "\n"
        yield _END

    number = 1
    for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
        if cells == [_END]:
            return
        if cells and cells[-1].endswith(_END):
            raise DataError(f"{name}, line {number}: a quotation mark is never closed. Close it or remove it.")
        yield _Record(number, cells, "\n".join(taken))
        number += len(taken)
        taken.clear()


def _is_unquoted(text: str) -> bool:
    """Whether every line has the same tabs, and quoting makes no sense of them."""
    lines = [line for line in _physical_lines(text) if "\t" in line]
    if len({line.count("\t") for line in lines}) > 1:
        return False
    try:
        return any(
            _swallows_rows(record, "\t") or not _is_well_quoted(record, "\t") for record in _records(text, "", "\t")
        )
    except DataError:
        return True


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """A cell that is wholly in quotation marks, or else all up to the separator."""
    mark = re.escape(separator)
    return re.compile(rf'(?:^|{mark})(?:[^\S{mark}]*+"((?:[^"]++|"")*+)"[^\S{mark}]*+(?={mark}|\Z)|([^{mark}]*+))')


def _is_well_quoted(record: _Record, separator: str) -> bool:
    cells = _cell_pattern(separator).finditer(record.text) if '"' in record.text else ()
    return not any(cell[2] and cell[2].lstrip(" ").startswith('"') for cell in cells)


def _swallows_rows(record: _Record, separator: str) -> bool:
    """Whether a line within a cell is a row of its own."""
    first, *others = (line.split(separator) for line in record.text.split("\n"))
    places = [at for at, cell in enumerate(first) if is_image_name(tidy(cell).strip('"'))] if others else []
    if separator == "\t" and others and all(len(cells) == len(first) > 1 for cells in others):
        return True
    return any(len(cells) > max(at, 1) and is_image_name(cells[at].strip('" ')) for cells in others for at in places)


def _mended(record: _Record, name: str, separator: str) -> Line:
    """The csv module drops the quotation marks of a cell that only begins with some."""
    if '"' not in record.text:
        return line_of(record.number, record.cells)
    if _swallows_rows(record, separator):
        raise DataError(
            f"{name}, line {record.number}: a cell runs over several lines, and takes in other rows. "
            "Look for a stray quotation mark."
        )
    if _is_well_quoted(record, separator):
        return line_of(record.number, record.cells)
    found = _cell_pattern(separator).finditer(record.text)
    cells = [cell[2] if cell[1] is None else cell[1].replace('""', '"') for cell in found]
    if len(cells) == len(record.cells):
        return line_of(record.number, cells)
    if name:  # and not while the separator is still being tried
        advice = "Within quotation marks, write each further one twice."
        message = f"{name} has a stray quotation mark on line {record.number}, so that row may be misread. {advice}"
        warnings.warn(message, ShrinkpackWarning, stacklevel=2)
    return line_of(record.number, record.cells)


def _spaced(text: str) -> Iterator[Line]:
    rows = [line_of(number, _words(tidy(line))) for number, line in enumerate(_physical_lines(text), 1)]
    filled = [row.cells for row in rows if row.cells]
    start = next((at for at, cells in enumerate(filled) if is_image_name(cells[0])), None)
    numbered = [at for at, cells in enumerate(filled) if len(cells) > 1 and cells[0].isdecimal()]
    if (
        start is None
        and len({len(filled[at]) for at in numbered}) > 1
        and not any(is_image_name(c) for c in filled[-1])
    ):
        start = numbered[0]  # ids with no extension, before labels of one word or several
    if start is not None:
        # What follows a file name is one label, such as "golden retriever", unless it makes regular columns.
        widths = {len(cells) for cells in filled[start:]}
        headed = start > 0 and len(filled[start - 1]) == max(widths)
        numbers = len(widths) == 1 and all(is_number(cells[-1]) for cells in filled[start:])
        splits = all(cells[-1].lower() in SPLIT_NAMES for cells in filled[start:])
        if not (headed or numbers or splits):
            for cells in filled[start:]:
                if len(cells) > 2:
                    cells[1:] = [" ".join(cells[1:])]
    return iter(rows)


def _words(line: str) -> list[str]:
    """Words, except that quotation marks hold some together, and a leading file name runs up to its extension."""
    if '"' in line:
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]
    words = list(re.finditer(r"\S+", line))
    last = next((index for index, word in enumerate(words) if is_image_name(word[0])), 0)
    if last == 1 and is_number(words[0][0]):
        last = 0  # a label or a row number comes first
    return [line[: words[last].end()], *(word[0] for word in words[last + 1 :])] if words else []
