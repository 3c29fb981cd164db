"""--mask-colours: which id each colour of a colour mask stands for."""

import re

from shrinkpack.errors import DataError
from shrinkpack.sources.text import decode_text

Colour = tuple[int, int, int]


def read_colours(data: bytes, name: str) -> tuple[tuple[Colour, int], ...]:
    """Lines of `red green blue` or `#rrggbb`, with any separator and perhaps a class name.

    The id is a further number: the first, unless a header puts "id" last. Without one, lines count from 0.
    """
    ids: dict[Colour, int] = {}
    id_is_last = False
    for number, line in enumerate(decode_text(data, name).split("\n"), 1):
        line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda m: " ".join(map(str, bytes.fromhex(m[1]))), line)
        cells = [cell for cell in re.split(r"""[\s,;:|()\[\]"']+""", line.partition("#")[0]) if cell]
        values = [int(cell) for cell in cells if re.fullmatch(r"\d{1,9}", cell, re.ASCII)]
        if len(values) < 3 and not (ids and cells):
            words = [cell.lower() for cell in cells]
            red = next((i for i, word in enumerate(words) if word in ("r", "red")), len(words))
            id_is_last = id_is_last or any(word in ("id", "index") for word in words[red:])
            continue
        id = values.pop(-1 if id_is_last else 0) if len(values) == 4 else len(ids)
        if len(values) != 3 or max(values) > 255 or tuple(values) in ids:
            raise DataError(
                f"{name}, line {number}: expected a new colour as red, green and blue from 0 to 255, perhaps after "
                "its id. Correct the line."
            )
        ids[values[0], values[1], values[2]] = id
    if not ids:
        raise DataError(f"{name}: it lists no colour. Write one line of red, green and blue for each id.")
    return tuple(ids.items())
