"""This module reads tables that are plain text: CSV with any usual separator, and lists whose cells have spaces between
them.
"""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from operator import not_
from statistics import median_high
from typing import NamedTuple

from shrinkpack.errors import DataError
from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS, is_image_name
from shrinkpack.labels.cells import HEAD_LINES, MAX_TABLE_BYTES, Line, column_key, is_number, line_of, tidy
from shrinkpack.labels.columns import FILE_COLUMNS
from shrinkpack.options.values import SPLIT_NAMES

SEPARATORS = ("\t", ";", ",", "|")  # Of two that fit equally well, the earlier one is taken.
_END = "\0"  # Decoded text never holds this.
_SAMPLE_CHARACTERS = 1 << 15
_ID = re.compile(r"[\w/.-]*\d[\w/.-]*|.*\.[A-Za-z]{3,4}")
_STATED = re.compile(r'(?i)"?sep=(.)"?[^\S\n]*(?=\n)')  # Excel names the separator in this way.
_EXTENSION = "|".join(map(re.escape, IMAGE_EXTENSIONS))
_AFTER_NAME = re.compile(rf'(?i)[^\t;,|"]*?(?:{_EXTENSION}) *([\t;,| ])')


def find_separator(text: str) -> str:
    """Return the separator of a table. It is a space for a list of words, and empty if there is one column."""
    if stated := _STATED.match(text):
        return stated[1]
    head = islice(_physical_lines(text[:_SAMPLE_CHARACTERS]), HEAD_LINES)
    lines = [line for line in head if line.strip() and not line.startswith("# ")]
    # Where every row begins with an image's name, what follows it is the separator, whatever the labels hold.
    marks = list(dropwhile(not_, (match[1] if (match := _AFTER_NAME.match(line)) else "" for line in lines)))
    if len(set(marks)) == 1 and len(marks) >= min(len(lines), 2):
        return marks[0]
    separator = _likeliest_separator("\n".join(lines))
    if separator and median_high(map(len, csv.reader(lines, delimiter=separator))) > 1:
        return separator
    return " " if _is_list(lines) else ""


def _likeliest_separator(sample: str) -> str:
    """Ask CleverCSV, which is slow to import, wherever there is a choice.

    Its `detect` would also search for other quoting than the csv module's, and then misreads short tables.
    """
    present = [separator for separator in SEPARATORS if separator in sample]
    if len(present) < 2:
        return "".join(present)
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(separator, '"', "") for separator in present]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _is_list(lines: list[str]) -> bool:
    """Say whether most lines start with an id and go on. Spaces alone prove nothing, since labels have them too."""
    rows = [_words(line.strip()) for line in lines if not line.startswith("#")]
    listed = sum(1 for row in rows if len(row) > 1 and (re.search(r"[\d/\\.]", row[0]) or is_image_name(row[1])))
    return listed > 0 and 2 * listed >= len(rows) - 1


def split_lines(text: str, name: str, separator: str) -> Iterator[Line]:
    """Yield the rows that are not empty."""
    if stated := _STATED.match(text):
        text = text[stated.end() :]
    separator = separator or "\x1f"
    if separator == " ":
        lines = _list_lines(text)
    elif '"' not in text or (separator == "\t" and _has_plain_quotes(text)):
        lines = (line_of(number, line.split(separator)) for number, line in enumerate(_physical_lines(text), 1))
    else:
        lines = (_checked(record, name, separator) for record in _records(text, name, separator))
    return (line for line in lines if line.cells)


def _physical_lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"(?m)^.*", text))


class _Record(NamedTuple):
    number: int
    cells: list[str]
    written: str


def _records(text: str, name: str, separator: str) -> Iterator[_Record]:
    # The limit holds for the whole process, so it is only ever raised. A column of encoded masks passes the default.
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


def _has_plain_quotes(text: str) -> bool:
    """Say whether a TSV file quotes nothing, as most programs write it. Its quotation marks are then plain text."""
    if len({line.count("\t") for line in _physical_lines(text) if "\t" in line}) > 1:
        return False
    try:
        records = _records(text, "", "\t")
        return any(_swallows_rows(each, "\t", _ID.fullmatch) or _has_stray_quote(each, "\t") for each in records)
    except DataError:
        return True


def _has_stray_quote(record: _Record, separator: str) -> bool:
    """Say whether a cell begins with a quotation and goes on after it, whose marks the csv module would drop."""
    mark = re.escape(separator)
    cell = rf'(?: *+"(?:[^"]++|"")*+"[^\S{mark}]*+| *+(?!")[^{mark}]*+)'
    return '"' in record.written and not re.fullmatch(rf"{cell}(?:{mark}{cell})*+", record.written)


def _swallows_rows(record: _Record, separator: str, is_name: Callable[[str], object] = is_image_name) -> bool:
    """Say whether a line within a cell is a row of its own: it has as many cells, and a name in the same place."""
    first, *others = (line.split(separator) for line in record.written.split("\n"))
    alike = [cells for cells in others if len(cells) == len(first) == len(record.cells) > 1]
    places = [at for at, cell in enumerate(first) if is_name(tidy(cell).strip('"'))] if alike else []
    names = ((first[at], cells[at].strip('" ')) for cells in alike for at in places)
    return any(is_name(name) and name.count(" ") <= own.count(" ") for own, name in names)


def _checked(record: _Record, name: str, separator: str) -> Line:
    """Return a row of a CSV file. A stray quotation mark stays as it is written, provided that it moves no cell."""
    cells, is_sound = record.cells, "\n" not in record.written or not _swallows_rows(record, separator)
    if is_sound and _has_stray_quote(record, separator):
        cells = record.written.split(separator)
        is_sound = len(cells) == len(record.cells) and not any(re.fullmatch(r'\s*"[^"]*"\s*', cell) for cell in cells)
    if not is_sound:
        raise DataError(
            f"{name}, line {record.number}: a stray quotation mark leaves open where the cells end. Remove it, or put "
            "the whole cell in quotation marks and write those within it twice."
        )
    return line_of(record.number, cells)


def _list_lines(text: str) -> Iterator[Line]:
    lines = [line_of(number, _words(tidy(line))) for number, line in enumerate(_physical_lines(text), 1)]
    lines = [line for line in lines if line.cells and not _is_remark(line.cells[0])]
    rows = [line.cells for line in lines]
    if (start := _first_file(rows)) is not None:
        _align(rows[start - 1] if start else [], rows[start:])
    return (line._replace(width=len(line.cells)) for line in lines)


def _is_remark(word: str) -> bool:
    """Say whether a line that begins with this word is a comment. numpy writes its header behind a lone #."""
    return word.startswith("#") and word != "#" and not is_image_name(word)


def _first_file(rows: list[list[str]]) -> int | None:
    """Return the first row that begins with an image's name or, before labels of varying length, with a number."""
    if (start := next((at for at, row in enumerate(rows) if is_image_name(row[0])), None)) is not None:
        return start
    numbered = [at for at, row in enumerate(rows) if len(row) > 1 and row[0].isdecimal()]
    is_ragged = len({len(rows[at]) for at in numbered}) > 1
    return numbered[0] if is_ragged and not any(map(is_image_name, rows[-1])) else None


def _align(above: list[str], rows: list[list[str]]) -> None:
    """Join what follows each file into one label, such as "golden retriever", unless it makes regular columns."""
    widths = {len(row) for row in rows}
    has_numbers = len(widths) == 1 and all(is_number(row[-1]) for row in rows)
    is_one_short = 1 < len(above) == len(rows[0]) - 1 and above[0] != "#"
    if has_numbers and is_one_short and column_key(above[0]) not in FILE_COLUMNS:
        above.insert(0, "")  # The header has no name for the files, as in CelebA.
    if not (has_numbers or len(above) == max(widths) or all(row[-1].lower() in SPLIT_NAMES for row in rows)):
        for row in rows:
            if len(row) > 2:
                row[1:] = [" ".join(row[1:])]


def _words(line: str) -> list[str]:
    """Split a line at its spaces, but not within quotation marks or within a file's name at its start."""
    if '"' in line:
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)]
    words = line.split()
    length = next((count for count, word in enumerate(words, 1) if is_image_name(word)), 1)
    if length == 1 or all(map(is_number, words[: length - 1])):
        return words
    return line.rsplit(None, len(words) - length)
