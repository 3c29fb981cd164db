"""A folder that `export` wrote is read with the options in its index, so that it gives the same pack again."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError
from shrinkpack.options import OPTIONS, Options
from shrinkpack.options.recipe import from_recipe
from shrinkpack.sources.listing import EXPORT_INDEX
from shrinkpack.sources.tree.output_index import LABELLING, TABLE, damaged_index, load_index
from shrinkpack.store.storage import Storage

_OF_LABELS = (*LABELLING, "column", "target", "boxes")
_OF_PIXELS = ("exclude", "mask", "pair", "ignore_index", "dtype", "channels")


def with_exported_options(options: Options, storage: Storage) -> Options:
    """Fill in the options that give the same pack again, from the export in this storage."""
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


def _leads_outside(noted: Mapping[str, Any]) -> bool:
    """Say whether the options name anything outside the export, which may come from anyone."""
    paths = noted.get("labels"), noted.get("mask"), noted.get("boxes"), *dict(noted.get("pair") or {}).values()
    if not all(re.fullmatch(r"\w+/\*", str(glob)) for glob in noted.get("exclude") or ()):
        return True
    return isinstance(noted.get("classes"), str) or any(
        path and not re.fullmatch(r"\w[\w.]*", str(path)) for path in paths
    )
