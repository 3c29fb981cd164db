"""This module parses the table of --mask-colours, which gives each colour of a mask its id."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from shrinkpack.errors import DataError, Problem
from shrinkpack.findings import report
from shrinkpack.text import decode_text

Colour = tuple[int, int, int]

_PARTS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
_IDS = ("id", "index", "class", "label", "class_id", "value")


class _Layout(NamedTuple):
    order: str = "rgb"
    further_is_last: bool = False  # A fourth number stands after the colour, and not before it.
    further: str = ""  # A header gives the fourth number this name.


class _Entry(NamedTuple):
    line: int
    colour: Colour
    further: int | None


def read_colours(data: bytes, name: str, encoding: str | None = None) -> tuple[tuple[Colour, int], ...]:
    """Read lines of `red green blue` or `#rrggbb`, with any separator and perhaps a class name.

    The id is a further number, which comes first unless a header gives another order. Without one, lines count from 0.
    """
    rows: list[tuple[int, list[int]]] = []
    layout = _Layout()
    for number, line in enumerate(decode_text(data, name, encoding).split("\n"), 1):
        line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda m: " ".join(map(str, bytes.fromhex(m[1]))), line)
        cells = [cell.lower() for cell in re.split(r"""[\s,;:|()\[\]"']+""", line.partition("#")[0]) if cell]
        values = [int(cell) for cell in cells if re.fullmatch(r"-?\d{1,9}", cell, re.ASCII)]
        if len(values) >= 3 or (rows and cells):
            rows.append((number, values))
        elif sorted(_PARTS[cell] for cell in cells if cell in _PARTS) == ["b", "g", "r"]:
            layout = _layout_of(cells)
    if not rows:
        raise DataError(f"{name}: it lists no colour. Write one line of red, green and blue for each id.")
    is_rgba = all(values[3:] == [255] for _, values in rows) and len({values[0] for _, values in rows}) > 1
    if is_rgba and not layout.further and max(values[0] for _, values in rows) > len(rows):
        layout = _Layout(further_is_last=True, further="alpha")
    entries = [_entry(number, values, layout, name) for number, values in rows]
    has_ids = _are_ids([entry.further for entry in entries], layout.further, name)
    ids: dict[Colour, int] = {}
    for line_number, colour, further in entries:
        id = further if has_ids and further is not None else len(ids)
        if ids.setdefault(colour, id) != id:
            raise _bad_line(name, line_number)
    return tuple(ids.items())


def _layout_of(header: Sequence[str]) -> _Layout:
    places = [at for at, cell in enumerate(header) if cell in _PARTS]
    before, after = header[: places[0]], header[places[-1] + 1 :]
    is_last = "id" in after or not any(cell in _IDS for cell in before)
    return _Layout("".join(_PARTS[header[at]] for at in places), is_last, " ".join(after if is_last else before))


def _entry(line: int, values: list[int], layout: _Layout, name: str) -> _Entry:
    further = values.pop(-1 if layout.further_is_last else 0) if len(values) == 4 else None
    if len(values) != 3 or not 0 <= min(values) <= max(values) <= 255:
        raise _bad_line(name, line)
    red, green, blue = (values[layout.order.index(part)] for part in "rgb")
    return _Entry(line, (red, green, blue), further)


def _are_ids(numbers: Sequence[int | None], column: str, name: str) -> bool:
    """Say whether the fourth numbers are ids, and not flags. Colours share an id only where that is plainly meant."""
    distinct = set(numbers)
    if None in distinct or len(distinct) == len(numbers):
        return True
    is_named_so = not column or any(word in _IDS or word.endswith(("id", "idx", "index")) for word in column.split())
    if is_named_so and len(distinct) > 1:
        return True
    if column not in ("a", "alpha"):
        message = f"{name}: its fourth numbers repeat, so they are not taken for ids, and the lines count from 0."
        kind = "colour_flags" if len(distinct) == 1 or distinct == {0, 1} else "colour_ids"
        report(Problem(kind, (), f"{message} If they are ids, call their column id."))
    return False


def _bad_line(name: str, line: int) -> DataError:
    return DataError(
        f"{name}, line {line}: expected a new colour as red, green and blue from 0 to 255, perhaps after "
        "its id. Correct the line."
    )
