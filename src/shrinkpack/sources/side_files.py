"""This module fetches the files that options name beside a source: tables, lists and annotations."""

import os
import posixpath
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.inventory import base_name
from shrinkpack.labels.cells import MAX_TABLE_BYTES, to_cell
from shrinkpack.labels.class_lists import read_list
from shrinkpack.labels.colours import read_colours
from shrinkpack.labels.columns import Asked
from shrinkpack.labels.formats import check_size
from shrinkpack.labels.split_names import KEYWORDS, TRAIN_OR_VAL, split_of_list, splits_of_files
from shrinkpack.labels.tables import Table, open_table
from shrinkpack.labels.targets import Targets, impose_classes
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK, SPLIT_MARK, is_array, table_paths
from shrinkpack.options.values import Rows
from shrinkpack.sources.context import Context
from shrinkpack.sources.listing import SHRINK_INDEX, Tree, is_metadata
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.pipes import is_pipe, read_pipe

_FROM_PYTHON = "the table from Python"


class SideFile(NamedTuple):
    location: str
    origin: str  # Messages call it so.
    split: str | None = None  # It is named for this split.


class SideTable(NamedTuple):
    table: Table
    origin: str
    split: str | None = None
    folder: str = ""  # Its names start in this folder of SRC, which has its slash.


def is_relative(location: str) -> bool:
    """Say whether a location is a relative path, which is looked for inside SRC."""
    return not is_url(location) and not os.path.isabs(location)


class SideFiles:
    """Each file is read once, so that a source's state and its inventory cannot see different contents."""

    def __init__(self, options: Options, context: Context | None = None, tree: Tree | None = None) -> None:
        self._options = options
        self.context = context or Context()
        self.tree = tree
        self._contents: dict[str, bytes] = {}
        self._tables: dict[tuple[object, ...], Table] = {}

    def read(self, location: str) -> bytes:
        if location not in self._contents:
            self._contents[location] = self._fetch(location)
        return self._contents[location]

    def asked(self, options: Options) -> Asked:
        return Asked.of(options, self.tree.listing.folders if self.tree and options.boxes else ())

    def digests(self) -> list[str]:
        """Return a digest for each file that an option names, but for that of --boxes."""
        options = self._options
        named = [options.classes, options.mask_colours, options.files_from, options.relabel]
        named += [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        return self.digests_of(options.labels) + self._digests([each for each in named if isinstance(each, str)])

    def digests_of(self, tables: Any) -> list[str]:
        """Return a digest for each table of --labels or of --boxes."""
        if not isinstance(tables, Rows):
            return self._digests([file.location for file in self.files(tables)])
        columns = ([name, *map(to_cell, values)] for name, values in tables.columns.items())
        return [sha256(ascii(column).encode()).hexdigest() for column in columns]

    def _digests(self, locations: list[str]) -> list[str]:
        files = [location for location in locations if not is_array(location)]
        # A file inside a shrunk tree's own source is not in that tree, and its index stands for it.
        if self.tree and not self.tree.is_archive and SHRINK_INDEX in self.tree.listing.others:
            files = [path for path in files if not is_relative(path) or path in self.tree.listing.others]
        return [sha256(self.read(location)).hexdigest() for location in files]

    def files(self, tables: Any) -> list[SideFile]:
        """Return the files that --labels or --boxes names. Among several, each may be named for a split."""
        if isinstance(tables, Rows):
            return [SideFile("", _FROM_PYTHON)]
        found = {file: split for path in table_paths(tables) for file, split in self._per_split(path).items()}
        paths = [redact(location).replace(os.sep, "/") for location in found]
        depth = 1 if len(set(map(base_name, paths))) == len(paths) else 2
        return [
            SideFile(location, "/".join(path.split("/")[-depth:]), split or by_name)
            for (location, split), path, by_name in zip(found.items(), paths, splits_of_files(paths), strict=True)
        ]

    def _per_split(self, path: str) -> dict[str, str | None]:
        """Return the files that a path names, each with the split that {split} stands for in it."""
        if SPLIT_MARK not in path:
            return {path: None}
        folders = self.tree.listing.folders if self.tree else self.context.names
        names = [base_name(folder) for folder in folders if folder.count("/") < 2]
        names += [spelling for word in (*KEYWORDS, "trainval") for spelling in (word, word.capitalize())]
        spelled = {path.replace(SPLIT_MARK, name): split for name in names if (split := split_of_list(name))}
        # Where letter case does not count, Train.csv and train.csv are one file.
        there = {each.lower(): each for each in reversed(spelled) if self.has(each)}
        if not (found := {each: spelled[each] for each in reversed(there.values())}):
            raise UsageError(f"{redact(path)}: there is no such file for any split, such as train. Check the path.")
        has_train = "train" in found.values()
        return {each: split for each, split in found.items() if not (has_train and split == TRAIN_OR_VAL)}

    def tables(self, tables: Any, asked: Asked) -> list[SideTable]:
        """Open the tables of --labels or --boxes. One of several that lies among some images is about those."""
        if isinstance(tables, Rows):
            return [SideTable(open_table(tables, _FROM_PYTHON, asked), _FROM_PYTHON)]
        files = self.files(tables)
        homes = [self.inside(posixpath.dirname(file.location)) if len(files) > 1 else None for file in files]
        return [
            SideTable(self._table(file.location, redact(file.location), asked), *file[1:], f"{home}/" if home else "")
            for file, home in zip(files, homes, strict=True)
        ]

    def metadata_tables(self, asked: Asked) -> list[SideTable]:
        """Open the tables that a tree has under their usual names."""
        assert self.tree
        return [
            SideTable(self._table(path, f"{self.tree.label}/{path}", asked), path, None, path[: path.rfind("/") + 1])
            for path in filter(is_metadata, self.tree.listing.others)
        ]

    def _table(self, location: str, name: str, asked: Asked) -> Table:
        if (key := (location, asked.file, *asked.flags)) not in self._tables:
            self._tables[key] = open_table(self.read(location), name, asked, self._options.encoding)
        return self._tables[key]

    def inside(self, location: str) -> str | None:
        """Return the path of a location in SRC, which is empty for SRC itself, or None if it lies outside."""
        if not self.tree:
            return None
        if is_relative(location):
            path = posixpath.normpath(location)
            return "" if path == "." else None if path.partition("/")[0] == ".." else path
        root = f"{self.tree.root or self.tree.label}/"
        # The folder itself may be a link inside SRC that leads elsewhere.
        above, name = os.path.split(os.path.abspath(location))
        paths = [os.path.join(above, name), os.path.realpath(location), os.path.join(os.path.realpath(above), name)]
        found = (f"{path}/".replace(os.sep, "/") for path in ([location.rstrip("/")] if is_url(location) else paths))
        return next((path[len(root) : -1] for path in found if path.startswith(root.replace(os.sep, "/"))), None)

    def has(self, location: str) -> bool:
        if self.tree and is_relative(location):
            return any(path in self.tree.listing.others for path in self._in_tree(location))
        storage, name = open_parent(location, self._options.storage_options)
        return storage.stat(name) is not None

    def _in_tree(self, location: str) -> list[str]:
        """Return the paths that a location may have in the tree. It may begin with an archive's wrapping folder."""
        return [location, location.partition("/")[2]] if self.tree and self.tree.is_archive else [location]

    def class_list(self, given: str | Sequence[str] | None) -> list[str] | None:
        """Return the names of --classes."""
        return None if given is None else list(self.with_classes(Targets(), given).classes)

    def with_classes(self, targets: Targets, given: str | Sequence[str] | None) -> Targets:
        """Return the targets under the list of --classes, if one is given."""
        if isinstance(given, str):
            names = read_list(self.read(given), redact(given), self._options.encoding)
            return impose_classes(targets, names, os.path.basename(redact(given)), first=names.first)
        return targets if given is None else impose_classes(targets, given, "the list of classes")

    def mask_spec(self) -> MaskSpec:
        table = self._options.mask_colours
        colours = read_colours(self.read(table), redact(table), self._options.encoding) if table else ()
        return MaskSpec(self._options.ignore_index, colours)

    def _fetch(self, location: str) -> bytes:
        if self.tree and is_relative(location):
            for path in self._in_tree(location):
                if (data := self.tree.read(path)) is not None:
                    return data
        if is_pipe(location):
            data = self.context.once(("pipe", location), lambda: read_pipe(location, MAX_TABLE_BYTES + 1))
            check_size(len(data), location)
            return data
        storage, name = open_parent(location, self._options.storage_options)
        try:
            if not (found := storage.stat(name)):
                raise UsageError(f"{redact(location)}: there is no such file. Check the path.")
            check_size(found.size, redact(location))
            return storage.read(name)
        except PermissionError as error:
            raise UsageError(f"{redact(location)}: it cannot be read ({error.strerror}). Check its rights.") from None
