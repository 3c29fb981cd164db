"""Lists of files, one a line, as `find` and `scan --findings` write them."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from shrinkpack.errors import DataError
from shrinkpack.inventory import nfc
from shrinkpack.text import FORMULA_SIGNS, decode_text, printable


def as_line(id: str) -> str:
    """A name that a line or a terminal cannot hold is written as a JSON string."""
    id = f"./{id}" if id.startswith(("#", *FORMULA_SIGNS)) else id
    return json.dumps(id) if printable(id) != id or id.startswith('"') else id


def listed_ids(
    data: bytes,
    name: str,
    known: Mapping[str, str],
    root: str | None,
    *,
    is_null: bool = False,
    encoding: str | None = None,
) -> tuple[dict[str, None], set[str]]:
    """The ids that a list names, in its order, and the lines that name none. `known` maps each name in NFC to its id.

    A path is from SRC, whose real path is `root`. Failing that it is absolute, or from the current folder, the list's
    own or the one above SRC. The last two keep a remembered list working under cron.
    """
    real = cache(os.path.realpath)

    def spellings(line: str) -> Iterator[str]:
        forms = [line, line.strip().replace("\\", "/")]
        with suppress(ValueError):
            forms = [json.loads(line), *forms] if line.startswith('"') else forms
        yield from (form.removeprefix("./") for form in forms)
        if "\t" in line:  # a line from `ls`
            yield from spellings(line.partition("\t")[0])
        for base in ("", os.path.dirname(name), os.path.dirname(root)) if root else ():
            path = os.path.abspath(os.path.join(base, forms[0].strip("\r")))
            for folder in _folders_above(path):
                if real(folder) == root:
                    yield path[len(folder) :].replace(os.sep, "/").lstrip("/")

    found: dict[str, None] = {}
    readings = []
    for lines in _readings(data, name, is_null, encoding):
        readings.append(strangers := set[str]())
        for line in lines:
            if (id := next((known[key] for key in map(nfc, spellings(line)) if key in known), None)) is not None:
                found[id] = None
            elif line[0] != "#":
                strangers.add(line)
    return found, min(readings, key=len)


def _folders_above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def _readings(data: bytes, name: str, is_null: bool, encoding: str | None) -> list[list[str]]:
    """The list may hold file names that are not UTF-8, byte for byte, or have been saved again by an editor."""
    raw = data.decode("utf-8-sig", "surrogateescape")
    if is_null or (data.endswith(b"\0") and b"\0" not in data[:4]):  # from find -print0
        return [list(filter(None, raw.split("\0")))]
    if "\0" in raw:
        texts = [decode_text(data, name, encoding)]
    else:
        texts = [raw]
        with warnings.catch_warnings(action="ignore"), suppress(DataError):  # a wrong guess names no file
            texts = list(dict.fromkeys([decode_text(data, name, encoding), raw]))
    return [[line.rstrip("\r") for line in text.split("\n") if line.strip() and line[:2] != "# "] for text in texts]
