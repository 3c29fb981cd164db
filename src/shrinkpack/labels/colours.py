"""This module reads the table of --mask-colours, which gives each colour of a mask its id."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import dropwhile

from shrinkpack.errors import DataError, Problem, some
from shrinkpack.findings import report
from shrinkpack.labels.cells import Line, line_of
from shrinkpack.labels.columns import CLASS_INDEX_COLUMNS, COLOUR_COLUMNS, count_usual
from shrinkpack.labels.delimited import find_separator
from shrinkpack.labels.formats import table_lines, table_text
from shrinkpack.labels.json_tables import is_json
from shrinkpack.labels.tables import Table

Colour = tuple[int, int, int]
_Row = tuple[int, Sequence[str]]  # The number of a line comes with its red, green and blue, and perhaps a further cell.

_IDS = (*CLASS_INDEX_COLUMNS, "class", "label", "value")
_WHOLE = re.compile(r"-?[0-9]{1,9}")
_MARKS = r"""\t,;:|()\[\]"'"""  # These stand between cells, as spaces may too.
_NUMBER = re.compile(rf"(?<![^\s{_MARKS}]){_WHOLE.pattern}(?![^\s{_MARKS}])")
_NAME = re.compile(rf"(?<![^\s{_MARKS}])[^\W\d][^{_MARKS}]*")


def read_colours(data: bytes, name: str, encoding: str | None = None) -> tuple[tuple[Colour, int], ...]:
    """Read a table with columns for red, green and blue, or lines of `red green blue` or `#rrggbb`, with any names.

    The id is a further number, which comes first in such a line. Without one, the colours count from 0.
    """
    text = table_text(data, name, encoding) or ""
    readings: list[Callable[[], Iterator[Line]]] = [partial(_words, text)]
    if is_json(text) or find_separator(text) != " ":
        readings.insert(0, table_lines(data, name, _rate, encoding))
    tables = (Table(name, lines, _rate) for lines in readings)
    table = next((table for table in tables if _rate(table.header)), None)
    rows, further = _by_columns(table) if table else (_by_numbers(text), "")
    if not rows:
        raise DataError(f"{name}: it lists no colour. Write one line of red, green and blue for each id.")
    for line, cells in rows:
        if len(cells) not in (3, 4) or not all(map(_WHOLE.fullmatch, cells)):
            raise _bad_line(name, line)
    has_ids = _are_ids([int(cells[3]) if cells[3:] else None for _, cells in rows], further, name)
    ids: dict[Colour, int] = {}
    for line, cells in rows:
        red, green, blue, *number = map(int, cells)
        id = number[0] if has_ids and number else len(ids)
        if not all(0 <= part <= 255 for part in (red, green, blue)) or ids.setdefault((red, green, blue), id) != id:
            raise _bad_line(name, line)
    return tuple(ids.items())


def _rate(cells: Sequence[str]) -> int:
    return 3 if count_usual(cells, *COLOUR_COLUMNS) == 3 else 0


def _words(text: str) -> Iterator[Line]:
    """Yield the lines of a table that has spaces or brackets between its cells. A name may have several words."""
    for number, line in enumerate(text.split("\n"), 1):
        line = re.sub(rf"[\s{_MARKS}]+", " ", line.partition("#")[0]).strip()
        cells = line.split() if _rate(line.split()) else re.findall(r"-?\d+(?!\S)|\S+(?: (?!-?\d+(?!\S))\S+)*", line)
        if cells:
            yield line_of(number, cells)


def _by_columns(table: Table) -> tuple[list[_Row], str]:
    """Return the rows of a table with a header, and the key of the column that may hold their ids."""
    parts = [table.usual(names)[0] for names in COLOUR_COLUMNS]
    lines, cells = table.cells([*parts, *table.others([*parts, *table.usual(("a", "alpha"))])])
    cells = {at: [re.sub(r"[()\[\]]|\.0*$", "", cell) for cell in column] for at, column in cells.items()}
    counts = {at: sum(_WHOLE.fullmatch(cell) is not None for cell in cells[at]) for at in cells if at not in parts}
    numbers = [at for at, count in counts.items() if 2 * count > len(lines)]
    further = [at for at in table.usual(_IDS) if at in numbers][:1] or numbers
    if len(further) > 1:
        names = some(repr(table.header[at]) for at in further)
        raise DataError(f"{table.name}: the ids could be in {names}. Call their column id.")
    rows = zip(*(cells[at] for at in (*parts, *further)), strict=True)
    return list(zip(lines, rows, strict=True)), table.keys[further[0]] if further else ""


def _by_numbers(text: str) -> list[_Row]:
    """Return the rows of a list with no header. A number in a name, as in "class 1", is an id if every line has one."""
    lines = [(number, *_numbers(line)) for number, line in enumerate(text.split("\n"), 1) if _without_comment(line)]
    lines = list(dropwhile(lambda line: len(line[1]) < 3, lines))
    if all(len(own) == 3 and len(in_name) == 1 for _, own, in_name in lines):
        return [(number, own + in_name) for number, own, in_name in lines]
    firsts = {int(own[0]) for _, own, _ in lines if own}
    is_rgba = all(own[3:] == ["255"] for _, own, _ in lines) and len(firsts) > 1 and max(firsts) > len(lines)
    return [(number, own[:3] if is_rgba else own[-3:] + own[:-3]) for number, own, _ in lines]


def _numbers(line: str) -> tuple[list[str], list[str]]:
    """Return the numbers of a line that stand by themselves, and those that go on from a name."""
    line = _without_comment(line)
    own, in_name = (_NUMBER.findall(part) for part in (_NAME.sub("", line), " ".join(_NAME.findall(line))))
    return (own, in_name) if len(own) >= 3 else (_NUMBER.findall(line), [])


def _without_comment(line: str) -> str:
    """Return a line up to its comment. A colour in hexadecimal becomes three numbers at the end."""
    before, _, after = line.partition("#")
    if colour := re.match(r"([0-9a-fA-F]{6})\b([^#]*)", after):
        return ",".join([before + colour[2], *map(str, bytes.fromhex(colour[1]))])
    return before.strip(" \t,;|")


def _are_ids(numbers: Sequence[int | None], column: str, name: str) -> bool:
    """Say whether the fourth numbers are ids, and not flags. Colours share an id only where that is plainly meant."""
    distinct = set(numbers)
    is_named_so = not column or column in _IDS or column.endswith(("id", "idx", "index"))
    if None in distinct or len(distinct) == len(numbers) or (is_named_so and len(distinct) > 1):
        return True
    message = f"{name}: its fourth numbers repeat, so they are not taken for ids, and the lines count from 0."
    kind = "colour_flags" if len(distinct) == 1 or distinct == {0, 1} else "colour_ids"
    report(Problem(kind, (), f"{message} If they are ids, call their column id."))
    return False


def _bad_line(name: str, line: int) -> DataError:
    return DataError(
        f"{name}, line {line}: expected a new colour as red, green and blue from 0 to 255, perhaps after "
        "its id. Correct the line."
    )
