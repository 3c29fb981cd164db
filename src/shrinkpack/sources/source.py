"""What every kind of source has to do, and what it gets for it: tables, lists, labels and filters."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

from shrinkpack.errors import UsageError
from shrinkpack.imaging.spec import MaskSpec
from shrinkpack.inventory import Inventory
from shrinkpack.labels.cells import MAX_TABLE_BYTES
from shrinkpack.labels.formats import check_size
from shrinkpack.labels.joining import Table, join_labels, read_table
from shrinkpack.labels.lists import read_colours, read_list
from shrinkpack.labels.targets import Targets, assign_labels, check_count, impose_classes, read_values
from shrinkpack.options import Options
from shrinkpack.options.paths import LIST_MARK, is_array
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import SHRINK_INDEX, Tree
from shrinkpack.store import open_parent
from shrinkpack.store.locations import is_url, redact
from shrinkpack.store.pipes import is_pipe, read_pipe

if TYPE_CHECKING:
    from shrinkpack.sources.array_files import Array

ONLY_TABLES = "labels= must name a table here: only the rows of an array have an order to go by."


class SideFiles:
    """The tables and lists that options name.

    Each is read once, so that a source's state and its inventory cannot see different contents.
    """

    def __init__(self, options: Options, tree: Tree | None = None) -> None:
        self._options = options
        self._tree = tree
        self._contents: dict[str, bytes] = {}

    def read(self, location: str) -> bytes:
        if location not in self._contents:
            self._contents[location] = self._fetch(location)
        return self._contents[location]

    def digests(self) -> list[str]:
        options = self._options
        named = [options.labels, options.classes, options.mask_colours, options.files_from]
        named += [entry[1:] for entry in options.exclude if entry.startswith(LIST_MARK)]
        files = [location for location in named if isinstance(location, str) and not is_array(location)]
        # A file inside a shrunk tree's own source is not in that tree, and its index stands for it.
        is_shrunk = self._tree and not self._tree.is_archive and SHRINK_INDEX in self._tree.listing.others
        if self._tree and is_shrunk:
            files = [path for path in files if is_url(path) or os.path.isabs(path) or path in self._tree.listing.others]
        return [sha256(self.read(location)).hexdigest() for location in files]

    def table(self, options: Options, *, need_file: bool = True, has_own_labels: bool) -> list[Table]:
        """That of --labels. Beside a source's own labels, it may give only groups or splits."""
        only_adds = has_own_labels and options.target == "class" and (options.group_by or options.split_column)
        need_label = not (
            only_adds
            or (options.column and options.target == "class")
            or options.target == "none"
            or options.label_from
        )
        name = redact(options.labels)
        rows = read_table(self.read(options.labels), name, options, need_file=need_file, need_label=need_label)
        return [Table(os.path.basename(name), "", rows)]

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
        if self._tree and not is_url(location) and not os.path.isabs(location):
            unwrapped = [location.partition("/")[2]] if self._tree.is_archive else []
            for path in (location, *unwrapped):
                if (data := self._tree.read(path)) is not None:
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


class Source(ABC):
    """A kind of source is a subclass of this, and a row of SOURCE_KINDS."""

    def __init__(self, options: Options, tree: Tree | None = None) -> None:
        self.options = options
        self.side = SideFiles(options, tree)

    def state(self) -> str | None:
        """A quick digest that changes whenever the inventory or any file may have. With None, every run plans anew."""
        return None

    @abstractmethod
    def inventory(self) -> Inventory:
        """List the samples, and end with `label_and_filter`."""

    def label_and_filter(
        self, inventory: Inventory, own: Targets | None = None, *, has_records: bool = False
    ) -> Inventory:
        """Apply the options for labels, classes and filters. `own` is what the cells of the source itself mean.

        With `has_records`, the source has columns of its own, and has taken those that the options name.
        """
        self.label(inventory, own, has_records=has_records)
        ids = [sample.id for sample in inventory.samples] + [skip.path for skip in inventory.skipped]
        Filters(self.options, self.side.read, lambda: ids).apply_to_rows(inventory)
        return inventory

    def label(self, inventory: Inventory, own: Targets | None, *, has_records: bool) -> Inventory:
        options, tables = self.options, []
        targets = own or Targets()
        if has_records and options.column and inventory.samples:
            options = replace(options, column=tuple(n for n in options.column if n not in inventory.samples[0].columns))
        if options.labels is not None and not is_array(options.labels):
            tables = self.side.table(options, need_file=not inventory.is_numbered, has_own_labels=bool(targets.labels))
        elif options.labels is not None and options.target != "none":
            targets = self._read_label_array(inventory)
        if not tables and (options.column or (options.group_by and own and not has_records)):
            name = "--column" if options.column else "--group-by"
            raise UsageError(f"{name} names a column, but there is no table. Give one with --labels.")
        targets = join_labels(inventory, targets, tables, options)
        assign_labels(inventory, self.side.with_classes(targets, options.classes))
        return inventory

    @cached_property
    def label_array(self) -> "Array | None":
        """That of --labels, if it is one."""
        from shrinkpack.sources.array_files import open_array

        labels = self.options.labels
        is_given = labels is not None and is_array(labels)
        return open_array(labels, "labels=", None, self.options.storage_options) if is_given else None

    def _read_label_array(self, inventory: Inventory) -> Targets:
        array = self.label_array
        if not array or not inventory.is_numbered:
            raise UsageError(ONLY_TABLES)
        values = array.rows(0, array.shape[0])
        if inventory.skipped:
            check_count(len(values), len(inventory.samples) + len(inventory.skipped), array.label)
            values = values[[int(sample.id) for sample in inventory.samples]]
        return read_values(inventory, values, self.options, array.label)
