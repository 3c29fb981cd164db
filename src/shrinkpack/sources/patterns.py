"""This module expands the globs and braces in SRC, and names each of several sources for its ids."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError, UsageError
from shrinkpack.inventory import with_parents
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.context import Context
from shrinkpack.sources.listing import FILE_ENDING
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact

_MOST = 1 << 20
_UNCHECKED = 1000  # After this many names of a range, one is looked for before the rest are spelled out.


def with_each_source(options: Options) -> tuple[Options, Context]:
    """Return the options with one entry in `src` for each source, and the names of those."""
    if len(options.src) == 1 and isinstance(splits := options.src[0], Mapping):
        names = tuple(SPLIT_NAMES.get(str(name).lower(), str(name)) for name in splits)
        if len(set(names)) < len(names) or not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise UsageError(f"The keys of a dict as SRC must name different splits, and these are {list(splits)}.")
        given = tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in splits.values())
        return replace(options, src=given), Context(names, are_splits=True)
    sources = tuple(each for source in options.src for each in _expand(source, options))
    is_lone = len(sources) == 1 and (not isinstance(sources[0], str) or sources == options.src)
    return (options, Context()) if is_lone else (replace(options, src=sources), Context(_names(sources)))


def _expand(source: Any, options: Options) -> list[Any]:
    if not isinstance(source, str) or os.path.lexists(source):
        return [source]
    found: list[str] = []
    for pattern in _without_braces(source):
        if "*" in redact(pattern) if is_url(pattern) else glob.has_magic(pattern) and not os.path.lexists(pattern):
            found += _matches(pattern, options)
        elif len(found) == _UNCHECKED and not _exists(pattern, options):
            raise DataError(f"{redact(pattern)}: there is no such file. Check the range in {redact(source)}.")
        else:
            found.append(pattern)
        if len(found) > _MOST:
            raise _too_many(source)
    return found


def _too_many(source: str) -> UsageError:
    return UsageError(f"{redact(source)} stands for over {_MOST:,} sources, which is the limit. Check it.")


def _exists(location: str, options: Options) -> bool:
    if not is_url(location):
        return os.path.lexists(location)
    storage, name = open_parent(location, options.storage_options)
    return not FILE_ENDING.search(redact(location)) or storage.stat(name) is not None


def _without_braces(source: str) -> Iterable[str]:
    from braceexpand import braceexpand

    # The library spells out a whole range before it gives the first name.
    if any(abs(int(last) - int(first)) > _MOST for first, last in re.findall(r"\{(-?\d+)\.\.(-?\d+)", source)):
        raise _too_many(source)
    try:
        return braceexpand(source, escape=False)
    except ValueError:  # The braces do not pair up, so they are part of the name.
        return [source]


def _matches(pattern: str, options: Options) -> list[str]:
    if is_url(pattern):
        from shrinkpack.store.remote import RemoteStorage

        root = pattern[: pattern.rfind("/", 0, pattern.index("*"))]
        keys = RemoteStorage(root, options.storage_options or {}).find()
        paths = keys if "**" in pattern else with_parents(key.rstrip("/") for key in keys)
        found = [f"{root}/{path}" for path in filter(compile_glob(pattern[len(root) + 1 :].rstrip("/")).match, paths)]
    else:
        out = options.out and os.path.realpath(options.out)
        found = [path for path in glob.glob(pattern, recursive=True) if os.path.realpath(path) != out]
    if not found:
        raise DataError(f"{redact(pattern)}: nothing matches this. Check the path, and that its disk is mounted.")
    return sorted(found)


def compile_glob(pattern: str) -> re.Pattern[str]:
    """Return the expression for a glob, as fsspec and so the `datasets` library read it."""
    from fsspec.utils import glob_translate

    try:
        return re.compile(glob_translate(pattern))
    except ValueError:
        raise UsageError(f"{pattern}: ** must stand alone between slashes, as in **/*.tar.") from None


def _names(sources: Sequence[Any]) -> tuple[str, ...]:
    """Return the last part of each path, or as many parts as it takes to tell them apart."""
    paths = [
        (redact(each) if is_url(each) else os.path.abspath(each)).replace(os.sep, "/")
        if isinstance(each, str)
        else str(at)
        for at, each in enumerate(sources)
    ]
    bare = [FILE_ENDING.sub("", path.rstrip("/")) for path in paths]
    parts = [list(filter(None, path.split("/"))) for path in (bare if len(set(bare)) == len(set(paths)) else paths)]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(each[-depth:]) for each in parts]
        if len(set(names)) == len(set(map(tuple, parts))):
            break
    return tuple(names)
