"""What every kind of source has to do, and what it gets for it: tables, lists, labels and filters."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from shrinkpack.errors import UsageError
from shrinkpack.inventory import Inventory
from shrinkpack.labels.joining import join_labels
from shrinkpack.labels.targets import Targets, assign_labels, check_count, read_values
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import Tree
from shrinkpack.sources.side_files import SideFiles

if TYPE_CHECKING:
    from shrinkpack.sources.array_files import Array

ONLY_TABLES = "labels= must name a table here: only the rows of an array have an order to go by."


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
