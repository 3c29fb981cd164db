"""This module finds the Parquet files or tars that a SRC stands for."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shrinkpack.imaging.decoders import is_image_name
from shrinkpack.inventory import base_name
from shrinkpack.options import Options
from shrinkpack.options.paths import table_paths
from shrinkpack.sources.context import Context
from shrinkpack.sources.listing import FILE_ENDING, PARQUET, TAR, is_hidden, is_litter, is_our_output
from shrinkpack.sources.records.hub import NUMBERED
from shrinkpack.store.locations import is_url, redact

_STRAY_IMAGES = 20  # A README may have this many pictures. With more, the folder is a tree of images.
_FIRST_PAGE = 1000  # This many keys at a URL are enough to tell.


class Contents(NamedTuple):
    """A folder of records has Parquet files or else tars, and perhaps a few pictures beside them."""

    files: list[str]
    pictures: list[str]


def contents_of(location: str, options: Options, context: Context) -> Contents:
    """Return the contents of a folder. A tree of images has none, which is found out quickly."""
    return context.once(("contents", location), lambda: _list_contents(location, options))


def _list_contents(location: str, options: Options) -> Contents:
    pictures, files = [], []
    for path in _paths(location, options, is_whole=False):
        if is_image_name(path):
            pictures.append(path)
        elif PARQUET.search(path) or TAR.search(path):
            files.append(path)
        if len(pictures) > _STRAY_IMAGES:
            return Contents([], [])
    if files and is_url(location):
        files = [path for path in _paths(location, options, is_whole=True) if PARQUET.search(path) or TAR.search(path)]
    # Spark and Delta keep unfinished work and their logs in such folders.
    files = [path for path in files if not re.search(r"(^|/)(__\w*|_temporary|_\w+_(log|metadata))/", path)]
    # img2dataset writes a table beside each tar.
    tars = {without_ending(path): path for path in files if TAR.search(path)}
    tables = (*map(os.path.basename, table_paths(options.labels)), "metadata.parquet")
    parquet = [path for path in files if without_ending(path) not in tars and base_name(path) not in tables]
    return Contents(sorted(parquet or tars.values()), sorted(pictures))


def _paths(location: str, options: Options, *, is_whole: bool) -> Iterator[str]:
    if is_url(location):
        from shrinkpack.store.remote import RemoteStorage

        found = RemoteStorage(location, options.storage_options or {}).find(None if is_whole else _FIRST_PAGE)
        yield from (path for path in found if not is_hidden(path))
        return
    stack, seen = [""], set()
    while stack:
        with suppress(OSError), os.scandir(folder := os.path.join(location, prefix := stack.pop())) as entries:
            if (identity := os.stat(folder)[1:3]) not in seen and not (prefix and is_our_output(_Inside(folder))):
                seen.add(identity)
                for entry in (entry for entry in entries if not is_litter(entry.name)):
                    if entry.is_dir():
                        stack.append(f"{prefix}{entry.name}/")
                    else:
                        yield prefix + entry.name


class _Inside(NamedTuple):
    folder: str

    def __contains__(self, name: object) -> bool:
        return os.path.lexists(f"{self.folder}/{name}")


def is_file(location: str) -> bool:
    """Say whether a location is named as a Parquet file or an archive is."""
    return bool(FILE_ENDING.search(redact(location))) and not os.path.isdir(location)


def first_file(ending: re.Pattern[str], location: object, options: Options, context: Context) -> str | None:
    """Return the location of a SRC's first file, if its files have this ending."""
    if not isinstance(location, str):
        return None
    if is_file(location):
        return location if ending.search(redact(location)) else None
    files = contents_of(location, options, context).files
    return f"{location.rstrip('/')}/{files[0]}" if files and ending.search(files[0]) else None


def has_pictures(location: str, options: Options, context: Context) -> bool:
    """Say whether a SRC could also be a small tree of images, with a table or an archive in it."""
    if is_file(location):
        return False
    files, pictures = contents_of(location, options, context)
    return bool(pictures) and not any(map(NUMBERED.search, files))


def without_ending(path: str) -> str:
    return TAR.sub("", PARQUET.sub("", path))
