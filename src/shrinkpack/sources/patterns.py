"""Several SRC: expanding globs and braces, and giving each source a name for its ids to begin with."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shrinkpack.errors import DataError, UsageError
from shrinkpack.options import Options
from shrinkpack.options.values import SPLIT_NAMES
from shrinkpack.sources.listing import FILE_ENDING
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact

_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{},]*(?:,[^{},]*)+))\}")
_MOST = 1 << 20
_UNCHECKED = 1000  # names of a range, after which one is looked for before the rest are spelled out


def with_each_source(options: Options) -> Options:
    """With one entry in `src` for each source. Unless a lone one was given, `src_names` has a name for each."""
    if len(options.src) == 1 and isinstance(splits := options.src[0], Mapping):
        names = tuple(SPLIT_NAMES.get(str(name).lower(), str(name)) for name in splits)
        if len(set(names)) < len(names) or not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise UsageError(f"The keys of a dict as SRC must name different splits, and these are {list(splits)}.")
        given = tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in splits.values())
        return replace(options, src=given, src_names=names, are_splits=True)
    sources = tuple(each for source in options.src for each in _expand(source, options))
    is_lone = len(sources) == 1 and (not isinstance(sources[0], str) or sources == options.src)
    return options if is_lone else replace(options, src=sources, src_names=_names(sources))


def _expand(source: Any, options: Options) -> list[Any]:
    if not isinstance(source, str) or os.path.lexists(source):
        return [source]
    found: list[str] = []
    for pattern in _without_braces(source):
        is_glob = (
            "*" in redact(pattern) if is_url(pattern) else glob.has_magic(pattern) and not os.path.lexists(pattern)
        )
        if is_glob and not (matches := _matches(pattern, options)):
            raise DataError(f"{redact(pattern)}: nothing matches this. Check the path, and that its disk is mounted.")
        if not is_glob and len(found) == _UNCHECKED and not _exists(pattern, options):
            raise DataError(f"{redact(pattern)}: there is no such file. Check the range in {redact(source)}.")
        found += matches if is_glob else [pattern]
        if len(found) > _MOST:
            raise UsageError(f"{redact(source)} stands for over {_MOST:,} sources, which is the limit. Check it.")
    return found


def _exists(location: str, options: Options) -> bool:
    if not is_url(location):
        return os.path.lexists(location)
    storage, name = open_parent(location, options.storage_options)
    return not FILE_ENDING.search(redact(location)) or storage.stat(name) is not None


def _without_braces(text: str) -> Iterator[str]:
    if not (match := _BRACES.search(text)):
        yield text
        return
    first, last, choices = match.groups()
    numbers = range(int(first), int(last) + 1) if first else ()
    if first and not numbers:
        raise UsageError(f"{redact(text)}: the range {match[0]} is empty. Put the lower number first.")
    for part in (str(number).zfill(len(first)) for number in numbers) if first else choices.split(","):
        yield from (text[: match.start()] + part + rest for rest in _without_braces(text[match.end() :]))


def _matches(pattern: str, options: Options) -> list[str]:
    if not is_url(pattern):
        out = options.out and os.path.realpath(options.out)
        return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.realpath(path) != out)
    from shrinkpack.store.remote import RemoteStorage

    root = pattern[: pattern.rfind("/", 0, pattern.index("*"))]
    wanted = pattern[len(root) + 1 :].rstrip("/")
    keys = RemoteStorage(root, options.storage_options or {}).find()
    names = keys if "**" in wanted else {"/".join(key.split("/")[: wanted.count("/") + 1]) for key in keys}
    return sorted(f"{root}/{name}" for name in names if fnmatch.fnmatchcase(name, wanted.replace("**/", "*")))


def _names(sources: Sequence[Any]) -> tuple[str, ...]:
    """The last part of each path, or as many parts as it takes to tell them apart."""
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
