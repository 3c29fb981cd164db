"""This module reads and writes lists with one file on each line, such as those of `find` and `scan --findings`."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from shrinkpack.inventory import nfc
from shrinkpack.text import FORMULA_SIGNS, decode_text, printable

_RAW_BYTE = re.compile("[\udc80-\udcff]")


def as_line(id: str) -> str:
    """Return the line for an id. A name that a line or a terminal cannot hold is written as a JSON string."""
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
    """Return the ids that a list names, in its order, and the lines that name none.

    `known` maps each name in NFC to its id. A path starts in SRC, whose real path is `root`. Failing that, it is
    absolute, or starts in the current folder, the list's own or the one above SRC. The last two keep a remembered list
    working under cron.
    """
    real = cache(os.path.realpath)

    def spellings(line: str) -> Iterator[str]:
        forms = [line, line.strip().replace("\\", "/")]
        with suppress(ValueError):
            forms = [json.loads(line), *forms] if line.startswith('"') else forms
        yield from (form.removeprefix("./") for form in forms)
        if "\t" in line:  # `ls` writes further cells after the id.
            yield from spellings(line.partition("\t")[0])
        for base in ("", os.path.dirname(name), os.path.dirname(root)) if root else ():
            path = os.path.abspath(os.path.join(base, forms[0]))
            for folder in _folders_above(path):
                if real(folder) == root:
                    yield path[len(folder) :].replace(os.sep, "/").lstrip("/")

    if is_null or (data.endswith(b"\0") and b"\0" not in data[:4]):
        lines = list(filter(None, os.fsdecode(data).split("\0")))
    else:
        # Where the source has names that are not UTF-8, `find` has written them byte for byte.
        has_raw_names = any(map(_RAW_BYTE.search, known))
        text = decode_text(data, name, "utf-8" if has_raw_names else encoding, "surrogateescape")
        lines = [line for line in text.split("\n") if line.strip() and not line.startswith("# ")]
    found: dict[str, None] = {}
    unmatched = set()
    for line in lines:
        if (id := next((known[key] for key in map(nfc, spellings(line)) if key in known), None)) is not None:
            found[id] = None
        elif not line.startswith("#"):
            unmatched.add(line)
    return found, unmatched


def _folders_above(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
