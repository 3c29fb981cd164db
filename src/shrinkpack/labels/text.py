"""Tables as text: CSV with any usual separator, and lists separated by spaces."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from shrinkpack.errors import DataError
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
        plausible = listed > 0.8 * (len(rows) - (len(rows) > 1)) or named > 0.5
        return _Fit(max(rating - 0.5, 0) if plausible or rating > 1 else -1, round(named) - 0.5, regular - 0.4)
    if not widths:
        return _Fit(rating, -0.5, 0.4)
    # In a list with spaces, the first cell would hold an id and the start of its label.
    is_table = regular > 0.9 and sum(" " in row[0] and not is_image_name(row[0]) for row in rows) < len(rows) / 2
    return _Fit(rating, round(named) - 0.5 * (named <= 0.5), regular, is_table)


def _physical_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"(?m)^.*", text))


def _delimited(text: str, name: str, separator: str) -> Iterator[Line]:
    # The limit is process-wide and is only ever raised: a column of encoded masks passes the default.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 2, MAX_TABLE_BYTES)))
    lines = chain((line + "\n" for line in _physical_lines(text)), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    for cells in reader:
        if cells == [_END]:
            return
        if cells and cells[-1].endswith(_END):
            raise DataError(f"{name}, line {number}: a quotation mark is never closed. Close it or remove it.")
        yield line_of(number, cells)
        number = reader.line_num + 1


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
