"""The note that `export` leaves in its output: the options that read it back, and which files are its own."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.options import OPTIONS, Options
from shrinkpack.options.recipe import from_recipe
from shrinkpack.sources.tree.output_index import LABELLING
from shrinkpack.store import open_storage
from shrinkpack.store.locations import is_url
from shrinkpack.store.storage import PRIVATE, Storage

NOTE = f"{PRIVATE}export"
TABLE = "metadata.jsonl"  # not CSV, where a spreadsheet would take a label for a number, a date or a formula

_OF_LABELS = (*LABELLING, "column", "target", "boxes")
_OF_PIXELS = ("exclude", "mask", "pair", "ignore_index", "dtype", "channels", "encode")


def write_note(storage: Storage, options: Mapping[str, Any] | None, files: Mapping[str, str]) -> None:
    """`files` has the digest of each. While the export is under way it has no options, and some have no digest."""
    storage.write(NOTE, [f"{json.dumps(options)}\n{json.dumps(files)}\n".encode()])


def read_note(storage: Storage, line: int) -> Any:
    """Line 0 has the options, and line 1 the files. Raises FileNotFoundError if there is no note."""
    try:
        with storage.open(NOTE) as file:
            value = json.loads([file.readline() for _ in range(line + 1)][-1])
        if isinstance(value, dict) or (value is None and not line):
            return value
    except ValueError:
        pass
    raise _damaged(storage)


def _damaged(storage: Storage) -> DataError:
    return DataError(f"{storage.label}/{NOTE} is damaged. Export again, to an empty folder.")


def with_exported_options(options: Options) -> Options:
    """If SRC was written by `export`, fill in the options that give the same pack again."""
    source = options.src[0]
    if len(options.src) > 1 or not isinstance(source, str) or not (os.path.isdir(source) or _may_be_folder(source)):
        return options
    storage = open_storage(source, options.storage_options)
    try:
        if not storage.stat(NOTE):
            return options
    except PermissionError:
        return options
    if (noted := read_note(storage, 0)) is None:
        raise DataError(f"{storage.label}: this export is unfinished. Run it again, and then this command.")
    has_own_labels = options.label_from or os.path.basename(str(options.labels or TABLE)) != TABLE
    names = [*(() if has_own_labels else _OF_LABELS), *_OF_PIXELS[: -1 if options.size else None]]
    names = [name for name in names if name not in options.given and options.command in OPTIONS[name].commands]
    if _leads_outside(noted):
        raise _damaged(storage)
    values = from_recipe(noted, "")
    # The labels and the masks' ids are the export's to say. For the rest, what a pack remembers comes first.
    given = options.given | {name for name in names if name in (*_OF_LABELS, "ignore_index")}
    return replace(options, given=given, **{name: values.get(name, getattr(Options, name)) for name in names})


def _may_be_folder(source: str) -> bool:
    """A URL that is no pattern, and does not end as a file's does."""
    return is_url(source) and not re.search(r"[*{?]|//.*/.*\.\w+$", source)


def _leads_outside(noted: Mapping[str, Any]) -> bool:
    """An export may come from anyone, so its options may name only what lies in it."""
    paths = noted.get("labels"), noted.get("mask"), noted.get("boxes"), *dict(noted.get("pair") or {}).values()
    if not all(re.fullmatch(r"\w+/\*", str(glob)) for glob in noted.get("exclude") or ()):
        return True
    return isinstance(noted.get("classes"), str) or any(
        path and not re.fullmatch(r"\w[\w.]*", str(path)) for path in paths
    )
