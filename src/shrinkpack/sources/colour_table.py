"""--mask-colours: which id each colour of a colour mask stands for."""

import re

from shrinkpack.errors import DataError
from shrinkpack.text import decode_text

Colour = tuple[int, int, int]

_PARTS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
_IDS = ("id", "index", "class", "label", "class_id", "value")


def read_colours(data: bytes, name: str) -> tuple[tuple[Colour, int], ...]:
    """Lines of `red green blue` or `#rrggbb`, with any separator and perhaps a class name.

    The id is a further number, which comes first unless a header gives another order. Without one, lines count from 0.
    """
    ids: dict[Colour, int] = {}
    order, id_is_last = "rgb", False
    for number, line in enumerate(decode_text(data, name).split("\n"), 1):
        line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda m: " ".join(map(str, bytes.fromhex(m[1]))), line)
        cells = [cell.lower() for cell in re.split(r"""[\s,;:|()\[\]"']+""", line.partition("#")[0]) if cell]
        values = [int(cell) for cell in cells if re.fullmatch(r"-?\d{1,9}", cell, re.ASCII)]
        if len(values) < 3 and not (ids and cells):
            if sorted(parts := [_PARTS[cell] for cell in cells if cell in _PARTS]) == ["b", "g", "r"]:
                first = next(at for at, cell in enumerate(cells) if cell in _PARTS)
                order = "".join(parts)
                id_is_last = "id" in cells[first:] or not any(cell in _IDS for cell in cells[:first])
            continue
        id = values.pop(-1 if id_is_last else 0) if len(values) == 4 else len(ids)
        if len(values) == 3 and 0 <= min(values) <= max(values) <= 255:
            colour = values[order.index("r")], values[order.index("g")], values[order.index("b")]
            if ids.setdefault(colour, id) == id:
                continue
        raise DataError(
            f"{name}, line {number}: expected a new colour as red, green and blue from 0 to 255, perhaps after "
            "its id. Correct the line."
        )
    if not ids:
        raise DataError(f"{name}: it lists no colour. Write one line of red, green and blue for each id.")
    return tuple(ids.items())
