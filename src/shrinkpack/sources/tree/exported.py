"""A folder that `export` wrote is read with the options in its index, so that it gives the same pack again."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.options import OPTIONS, Options
from shrinkpack.options.recipe import from_recipe
from shrinkpack.sources.tree.output_index import LABELLING, TABLE, damaged_index, load_index
from shrinkpack.store import open_storage
from shrinkpack.store.locations import is_url
from shrinkpack.store.storage import PRIVATE

EXPORT_INDEX = f"{PRIVATE}export"

_OF_LABELS = (*LABELLING, "column", "target", "boxes")
_OF_PIXELS = ("exclude", "mask", "pair", "ignore_index", "dtype", "channels")


def with_exported_options(options: Options) -> Options:
    """Fill in the options that give the same pack again, if SRC was written by `export`."""
    source = options.src[0]
    if len(options.src) > 1 or not isinstance(source, str) or not (os.path.isdir(source) or _may_be_folder(source)):
        return options
    storage = open_storage(source, options.storage_options)
    try:
        if not storage.stat(EXPORT_INDEX):
            return options
    except PermissionError:
        return options
    if not (index := load_index(storage, EXPORT_INDEX)) or not index.finished:
        raise DataError(f"{storage.label}: this export is unfinished. Run it again, and then this command.")
    if _leads_outside(index.defaults):
        raise damaged_index(storage.label, EXPORT_INDEX)

    names = list(_OF_PIXELS)
    if not options.size:
        names.append("encode")
    if not options.label_from and os.path.basename(str(options.labels or TABLE)) == TABLE:
        names += _OF_LABELS
    names = [name for name in names if name not in options.given and options.command in OPTIONS[name].commands]
    values = from_recipe(index.defaults, "")
    # The labels and the masks' ids are the export's to say. For the rest, what a pack remembers comes first.
    given = options.given | {name for name in names if name in (*_OF_LABELS, "ignore_index")}
    return replace(options, given=given, **{name: values.get(name, OPTIONS[name].default) for name in names})


def _may_be_folder(source: str) -> bool:
    """Say whether this is a URL that is no pattern, and does not end as a file's does."""
    return is_url(source) and not re.search(r"[*{?]|//.*/.*\.\w+$", source)


def _leads_outside(noted: Mapping[str, Any]) -> bool:
    """Say whether the options name anything outside the export, which may come from anyone."""
    paths = noted.get("labels"), noted.get("mask"), noted.get("boxes"), *dict(noted.get("pair") or {}).values()
    if not all(re.fullmatch(r"\w+/\*", str(glob)) for glob in noted.get("exclude") or ()):
        return True
    return isinstance(noted.get("classes"), str) or any(
        path and not re.fullmatch(r"\w[\w.]*", str(path)) for path in paths
    )
