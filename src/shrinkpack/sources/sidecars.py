"""This module reads sidecar files, which are the columns of the image beside them, in folders, archives and tars alike.

Such a file has the image's name, with or without its extension, then a dot and the column: a.txt, a.png.txt or
a.meta.json. Each key of a JSON object is a column too.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.inventory import nfc
from shrinkpack.text import decode_text

MOST_BYTES = 16 << 20  # A larger file is not read as a value.
_INDEX = re.compile(rb"\s*-?(0|[1-9][0-9]{0,99})\s*")


def key_of(path: str) -> tuple[str, str]:
    """Split a path as WebDataset does, at the first dot of its name, into a key and a column."""
    dot = path.find(".", path.rfind("/") + 1)
    return (path, "") if dot < 0 else (path[:dot], path[dot + 1 :].lower())


class Owners:
    """This finds the images that a sidecar is about."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for image in images:
            name = nfc(image)
            self._by_name[name].append(image)
            self._by_name[start := name.rpartition(".")[0]].append(image)
            if "." in start:
                self._by_key[key_of(name)[0]].append(image)

    def of(self, path: str) -> list[tuple[str, str]]:
        """Return each image that a file is about, with its column there. The longest name in common wins."""
        key, column = key_of(path := nfc(path))
        if not column:
            return []
        start = path.rpartition(".")[0]
        while start != key and start not in self._by_name:
            start = start.rpartition(".")[0]
        nearest = self._by_name.get(start) or self._by_key.get(key, [])
        whole = [(image, column) for image in nearest]
        return whole if start == key else [(image, path[len(start) + 1 :].lower()) for image in nearest] + whole


def has_json_name(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".json", ".jsn"))


def read_value(path: str, content: bytes, encoding: str | None = None) -> Any:
    """Return the value in a sidecar. Only text is read, so anything else, such as a pickle, gives None."""
    name = path.lower()
    if name.endswith(".cls") and _INDEX.fullmatch(content):
        return int(content)
    with suppress(ValueError, RecursionError, zlib.error, DataError):
        if name.endswith(".gz"):
            stream = zlib.decompressobj(wbits=31)
            name, content = name.removesuffix(".gz"), stream.decompress(content, MOST_BYTES)
            if not stream.eof:
                return None
        is_prose = name.endswith(("txt", ".caption", ".text"))  # Only programs write the others.
        # The file goes unnamed, so that a guess at the encoding is noted once for all of them.
        text = decode_text(content, "A text file beside an image", encoding if is_prose else "utf-8")
        if has_json_name(name):
            return json.loads(text)
        is_index = "cls" in key_of(name)[1] and _INDEX.fullmatch(text.encode())
        return int(text) if is_index else text.strip()
    return None


def add_columns(
    record: dict[str, Any], seen: dict[str, None], column: str, value: Any, is_wanted: Callable[[str], bool]
) -> None:
    """Add what one file gives to its image's record, and its names to `seen`. A file outranks a key of its name."""
    names = [column, column.removesuffix(".gz")] if column.endswith(".gz") else [column]
    if isinstance(value, dict):
        seen.update(dict.fromkeys([*names, *value]))
        record.update({key: item for key, item in value.items() if is_wanted(key) and key not in record})
    elif column.endswith(".cls") and column[:-4].isalpha():
        names.append("cls")
    for name in names:
        seen[name] = None
        if is_wanted(name):
            record[name] = value


def may_give(column: str, is_wanted: Callable[[str], bool]) -> bool:
    """Say whether a file with this ending could be a wanted column as a whole, whichever image it belongs to."""
    parts = column.split(".")
    endings = (".".join(parts[at:]) for at in range(len(parts)))
    return any(is_wanted(ending) or is_wanted(ending.removesuffix(".gz")) for ending in endings)
