"""The files beside a source that options name: tables, lists and annotations."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256

from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.inventory import base_name
from shrinkpack.labels.cells import MAX_TABLE_BYTES
from shrinkpack.labels.colours import read_colours
from shrinkpack.labels.formats import check_size
from shrinkpack.labels.joining import Table, read_table
from shrinkpack.labels.lists import read_list
from shrinkpack.labels.tables import Rows
from shrinkpack.labels.targets import Targets, impose_classes
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK, SPLIT_MARK, is_array, table_paths
from shrinkpack.sources.listing import SHRINK_INDEX, Tree
from shrinkpack.sources.split_names import KEYWORDS, split_in
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.pipes import is_pipe, read_pipe


def is_relative(location: str) -> bool:
    """Such a path is looked for inside SRC."""
    return not is_url(location) and not os.path.isabs(location)


class SideFiles:
    """Each is read once, so that a source's state and its inventory cannot see different contents."""

    def __init__(self, options: Options, tree: Tree | None = None) -> None:
        self._options = options
        self.tree = tree
        self._contents: dict[str, bytes] = {}

    def read(self, location: str) -> bytes:
        if location not in self._contents:
            self._contents[location] = self._fetch(location)
        return self._contents[location]

    def digests(self) -> list[str]:
        options = self._options
        named = [*self._table_files, options.classes, options.mask_colours, options.files_from, options.relabel]
        named += [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        files = [location for location in named if isinstance(location, str) and not is_array(location)]
        # A file inside a shrunk tree's own source is not in that tree, and its index stands for it.
        if self.tree and not self.tree.is_archive and SHRINK_INDEX in self.tree.listing.others:
            files = [path for path in files if not is_relative(path) or path in self.tree.listing.others]
        return [sha256(self.read(location)).hexdigest() for location in files]

    @cached_property
    def _table_files(self) -> dict[str, str]:
        """Each table of --labels, with the name that {split} stands for in it."""
        return {file: name for path in table_paths(self._options.labels) for file, name in self.per_split(path).items()}

    def per_split(self, path: str) -> dict[str, str]:
        """The files that a path names, each with the name that {split} stands for in it."""
        if SPLIT_MARK not in path:
            return {path: ""}
        folders = self.tree.listing.folders if self.tree else self._options.src_names
        names = [base_name(folder) for folder in folders if folder.count("/") < 2]
        # Where letter case does not count, Train.csv and train.csv are one file.
        names += [word for word in KEYWORDS if word not in map(str.lower, names)]
        spelled = {path.replace(SPLIT_MARK, name): name for name in names if split_in(name)}
        if not (found := {each: name for each, name in spelled.items() if self.has(each)}):
            raise UsageError(f"{redact(path)}: there is no such file for any split, such as train. Check the path.")
        return found

    def has(self, location: str) -> bool:
        if self.tree and is_relative(location):
            return any(path in self.tree.listing.others for path in self._in_tree(location))
        storage, name = open_parent(location, self._options.storage_options)
        return storage.stat(name) is not None

    def _in_tree(self, location: str) -> list[str]:
        """An archive's wrapping folder may be left out, or not."""
        return [location, location.partition("/")[2]] if self.tree and self.tree.is_archive else [location]

    def _table(self, location: str, split: str, rows: Rows) -> Table:
        """One of several is about the images of its own folder or, if there is none, gives its rows a split."""
        name = redact(location)
        if len(self._table_files) == 1 and not split:
            return Table(os.path.basename(name), "", rows)
        own = split or os.path.basename(os.path.dirname(location))
        images = self.tree.listing.images if self.tree else ()
        inside = (re.match(rf"([^/]+/)?{re.escape(own)}/", file.path) for file in images) if own else ()
        folder = next((match[0] for match in inside if match), "")
        if split and not folder:
            rows[:] = [row._replace(split=row.split or split_in(split)) for row in rows]
        return Table("/".join(name.replace(os.sep, "/").split("/")[-2:]), folder, rows)

    def table(
        self, options: Options, *, need_file: bool = True, has_own_labels: bool, may_lack_labels: bool = False
    ) -> list[Table]:
        """Those of --labels. Beside a source's own labels, they may give only groups or splits."""
        only_adds = has_own_labels and (options.group_by or options.split_column)
        may_lack = options.target == "class" and (only_adds or options.column or may_lack_labels)
        need_label = not (may_lack or options.target == "none" or options.label_from)
        tables = []
        for location, split in self._table_files.items():
            is_held_out = split_in(split) in ("val", "test")  # whose labels may be withheld
            data, needs_labels = self.read(location), need_label and not is_held_out
            rows = read_table(data, redact(location), options, need_file=need_file, need_label=needs_labels)
            tables.append(self._table(location, split, rows))
        return sorted(tables, key=lambda table: not table.rows.label_names)

    def with_classes(self, targets: Targets, given: str | Sequence[str] | None) -> Targets:
        """The targets under the list of --classes, if one is given."""
        if isinstance(given, str):
            names = read_list(self.read(given), redact(given))
            return impose_classes(targets, names, os.path.basename(redact(given)), first=names.first)
        return targets if given is None else impose_classes(targets, given, "the list of classes")

    def mask_spec(self) -> MaskSpec:
        table = self._options.mask_colours
        return MaskSpec(self._options.ignore_index, read_colours(self.read(table), redact(table)) if table else ())

    def _fetch(self, location: str) -> bytes:
        if self.tree and is_relative(location):
            for path in self._in_tree(location):
                if (data := self.tree.read(path)) is not None:
                    return data
        if is_pipe(location):
            if location not in (shared := self._options.found):  # by several sources
                shared[location] = read_pipe(location, MAX_TABLE_BYTES + 1)
            check_size(len(shared[location]), location)
            return shared[location]
        storage, name = open_parent(location, self._options.storage_options)
        try:
            if not (found := storage.stat(name)):
                raise UsageError(f"{redact(location)}: there is no such file. Check the path.")
            check_size(found.size, redact(location))
            return storage.read(name)
        except PermissionError as error:
            raise UsageError(f"{redact(location)}: it cannot be read ({error.strerror}). Check its rights.") from None
