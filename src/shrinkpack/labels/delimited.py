"""Tables as text: CSV with any usual separator, and lists separated by spaces."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import dropwhile, islice
from typing import NamedTuple

from shrinkpack.errors import DataError, Problem
from shrinkpack.findings import report
from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS, is_image_name
from shrinkpack.labels.cells import HEAD_LINES, MAX_TABLE_BYTES, Line, is_number, line_of, tidy
from shrinkpack.options.values import SPLIT_NAMES

SEPARATORS = ("\t", ";", ",", "|")  # the one that is least likely to be part of a cell comes first
_END = "\0"  # decoded text never holds it
_SAMPLE_CHARACTERS = 1 << 15
_ID = re.compile(r"[\w/.-]*\d[\w/.-]*|.*\.[A-Za-z]{3,4}")
_STATED = re.compile(r'(?i)"?sep=(.)"?[^\S\n]*(?=\n)')  # Excel's way to name the separator
_EXTENSION = "|".join(map(re.escape, IMAGE_EXTENSIONS))
_AFTER_LEADING_NAME = re.compile(rf'(?i)(?:"[^"]*(?:{_EXTENSION})"|[^\t;,|"]*?(?:{_EXTENSION})) *([\t;,| ])')


def find_separator(text: str) -> str:
    """Return the separator of a table. It is a space for a list of words, and empty if there is one column."""
    if stated := _STATED.match(text):
        return stated[1]
    head = islice(_physical_lines(text[:_SAMPLE_CHARACTERS]), 3 * HEAD_LINES)
    lines = [line for line in head if line.strip() and not line.startswith("# ")]
    sample = "\n".join(lines)
    grids = {separator: _share_in_grid(text, separator) for separator in SEPARATORS if separator in sample}
    offered, whole = list(grids), [separator for separator, share in grids.items() if share == 1]
    # Where the rows begin with an image's name and have no header, only what follows that name can be the separator.
    marks = [match[1] for match in map(_AFTER_LEADING_NAME.match, lines) if match]
    if marks and len(marks) >= 0.8 * (len(lines) - 1) and (not whole or _AFTER_LEADING_NAME.match(sample)):
        offered = [separator for separator in offered if separator in marks]
    common = [separator for separator in offered if 2 * sum(separator in line for line in lines) >= len(lines)]
    offered = [each for each in offered if each in whole] or [each for each in offered if grids[each]] or common
    if len(offered) > 1:
        from clevercsv import Detector  # slow to import

        dialect = Detector().detect(sample, delimiters=offered)
        return dialect.delimiter if dialect and dialect.delimiter in offered else offered[0]
    return offered[0] if offered else " " if _is_list(lines) else ""


def _share_in_grid(text: str, separator: str) -> float:
    """Return the share of the first rows that lie below a title, or 0 if the csv module cannot have written them so."""
    _allow_long_cells(text)
    rows = csv.reader((line + "\n" for line in _physical_lines(text)), delimiter=separator, strict=True)
    try:
        widths = [len(row) for row in islice(rows, HEAD_LINES) if row]
    except csv.Error:
        return 0
    below_title = list(dropwhile((1).__eq__, widths))
    return len(below_title) / len(widths) if len(set(below_title)) == 1 and 2 * len(below_title) >= len(widths) else 0


def _allow_long_cells(text: str) -> None:
    """The limit is process-wide and is only ever raised. A column of encoded masks passes the default."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 2, MAX_TABLE_BYTES)))


def _is_list(lines: list[str]) -> bool:
    """Titles and labels hold spaces too, so in a list nearly every line starts with an id and goes on."""
    rows = [_words(line.strip()) for line in lines if not line.startswith("#")]
    listed = sum(1 for row in rows if len(row) > 1 and (re.search(r"[\d/\\.]", row[0]) or is_image_name(row[1])))
    return listed > 0 and 2 * listed >= len(rows) - 1


def split_lines(text: str, name: str, separator: str) -> Iterator[Line]:
    """Give the rows that are not empty."""
    if stated := _STATED.match(text):
        text = text[stated.end() :]
    lines = _spaced(text) if separator == " " else _delimited(text, name, separator or "\x1f")
    return (line for line in lines if line.cells)


def _physical_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"(?m)^.*", text))


def _delimited(text: str, name: str, separator: str) -> Iterator[Line]:
    """Most programs that write tabs quote nothing, and then a quotation mark is a character like any other."""
    if '"' not in text or (separator == "\t" and _is_unquoted(text)):
        return (line_of(number, line.split(separator)) for number, line in enumerate(_physical_lines(text), 1))
    return (_mended(record, name, separator) for record in _records(text, name, separator))


class _Record(NamedTuple):
    number: int
    cells: list[str]
    text: str  # as it was written


def _records(text: str, name: str, separator: str) -> Iterator[_Record]:
    _allow_long_cells(text)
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
            _swallows_rows(record, "\t", _ID.fullmatch) or not _is_well_quoted(record, "\t")
            for record in _records(text, "", "\t")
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


def _swallows_rows(record: _Record, separator: str, is_name: Callable[[str], object] = is_image_name) -> bool:
    """Say whether a line within a cell is a row of its own: it has as many cells, and a name in the same place."""
    first, *others = (line.split(separator) for line in record.text.split("\n"))
    alike = [cells for cells in others if len(cells) == len(first) == len(record.cells) > 1]
    places = [at for at, cell in enumerate(first) if is_name(tidy(cell).strip('"'))] if alike else []
    names = ((first[at], cells[at].strip('" ')) for cells in alike for at in places)
    return any(is_name(name) and name.count(" ") <= own.count(" ") for own, name in names)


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
    advice = "Within quotation marks, write each further one twice."
    message = f"{name} has a stray quotation mark on line {record.number}, so that row may be misread. {advice}"
    report(Problem("stray_quote", (), message))
    return line_of(record.number, record.cells)


def _spaced(text: str) -> Iterator[Line]:
    rows = [line_of(number, _words(tidy(line))) for number, line in enumerate(_physical_lines(text), 1)]
    rows = [row for row in rows if row.cells and not _is_remark(row.cells)]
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
    return (row._replace(width=len(row.cells)) for row in rows)


def _is_remark(words: list[str]) -> bool:
    """numpy writes a header behind a lone #, so such a line stays."""
    return words[0].startswith("#") and words[0] != "#" and not is_image_name(words[0])


def _words(line: str) -> list[str]:
    """Words, except that quotation marks hold some together, and a leading file name runs up to its extension."""
    if '"' in line:
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]
    words = list(re.finditer(r"\S+", line))
    last = next((index for index, word in enumerate(words) if is_image_name(word[0])), 0)
    if all(is_number(word[0]) for word in words[:last]):
        last = 0  # labels or a row number come first
    return [line[: words[last].end()], *(word[0] for word in words[last + 1 :])] if words else []
