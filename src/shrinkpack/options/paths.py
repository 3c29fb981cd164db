"""A path in an option may be relative to the shell, to a config file, to SRC or to the pack that remembers it."""

import glob
import os
import re
from collections.abc import Callable
from typing import Any

from shrinkpack.imaging.decoders import IMAGE_EXTENSIONS
from shrinkpack.options.values import SPLIT_NAMES, Rows, Tables
from shrinkpack.store.locations import is_url
from shrinkpack.store.pipes import STDIN, is_pipe

LIST_MARK = "@"  # This stands before an entry of --exclude that is a file of names, and not a glob.
SPLIT_MARK = "{split}"
YAML = (".yaml", ".yml")

_SPLIT_WORD = re.compile(rf"(?i)(?<![a-z])({'|'.join(SPLIT_NAMES)}|dev|eval|evaluation|trainval)(?![a-z])")
_ARRAY_EXTENSIONS = (".npy", ".npz", ".pt", ".pth")
_AS_TYPED = ("src", "out", "source", "html", "findings", "table", "ids")  # Messages show these as they were typed.
# If such a path is still relative once it is anchored, it is to be found inside SRC.
_MAYBE_IN_SOURCE = ("labels", "relabel", "classes", "mask", "mask_colours", "boxes", "pair")
_PATHS = (*_AS_TYPED, *_MAYBE_IN_SOURCE, "like", "files_from")


def map_paths(name: str, value: Any, change: Callable[[str], str]) -> Any:
    """Return an option's value with `change` applied to each path or URL in it."""
    if name == "exclude":
        return tuple(LIST_MARK + change(entry[1:]) if entry.startswith(LIST_MARK) else entry for entry in value)
    if name not in _PATHS:
        return value
    if isinstance(value, dict):
        return {key: change(entry) if isinstance(entry, str) else entry for key, entry in value.items()}
    if isinstance(value, Tables):
        return Tables(map(change, value))
    if name in ("src", "source"):
        return tuple(change(entry) if isinstance(entry, str) else entry for entry in value)
    return change(value) if isinstance(value, str) else value


def anchor(name: str, value: Any, folder: str) -> Any:
    """Make an option's paths independent of `folder`, which is "" for the working directory."""

    def join(path: str) -> str:
        if is_url(path) or path == STDIN:
            return path
        joined = os.path.join(folder, os.path.expanduser(path.removeprefix("file://")))
        if name in _AS_TYPED:
            return joined
        if name in _MAYBE_IN_SOURCE and not path.startswith(("./", "../", "~")) and not _exists(joined):
            return path
        return os.path.abspath(joined)

    if name == "exclude":
        entries = (STDIN if entry == "-" else entry for entry in value)
        value = tuple(LIST_MARK + entry if _is_list(os.path.join(folder, entry)) else entry for entry in entries)
    is_stdin = name in ("files_from", "ids") and isinstance(value, str) and value == "-"
    return STDIN if is_stdin else map_paths(name, value, join)


def _exists(path: str) -> bool:
    """Say whether a path exists. One with {split} must exist for some split."""
    pattern = re.compile("(.*)".join(map(re.escape, path.split(SPLIT_MARK))))
    matches = (pattern.fullmatch(each) for each in glob.glob(glob.escape(path).replace(SPLIT_MARK, "*")))
    return any(match and all(map(_SPLIT_WORD.search, match.groups())) for match in matches)


def _is_list(path: str) -> bool:
    return (os.path.isfile(path) or is_pipe(path)) and os.path.splitext(path)[1].lower() not in IMAGE_EXTENSIONS


def is_array(source: Any) -> bool:
    """Say whether this is an array in memory, a Dataset or an array's file, perhaps with a key as in data.npz:x."""
    if not isinstance(source, str):
        return not isinstance(source, Tables | Rows)
    return not os.path.isdir(source) and split_key(source)[0].lower().endswith(_ARRAY_EXTENSIONS)


def table_paths(labels: Any) -> tuple[str, ...]:
    """Return the paths of the tables that --labels names."""
    if isinstance(labels, Tables):
        return labels
    return (labels,) if isinstance(labels, str) and not is_array(labels) else ()


def split_key(location: str) -> tuple[str, str | None]:
    """Take data.npz:x apart into the file's path and the key of the array."""
    path, _, key = location.rpartition(":")
    return (path, key) if path.lower().endswith(_ARRAY_EXTENSIONS) else (location, None)
