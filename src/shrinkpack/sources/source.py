"""This module defines what every kind of source must do, and gives it tables, lists, labels, boxes and filters in
return.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from shrinkpack.errors import UsageError
from shrinkpack.fields import box_fields
from shrinkpack.inventory import Inventory
from shrinkpack.labels.facts import LABEL, Facts, Rank
from shrinkpack.labels.resolve import SampleTable
from shrinkpack.labels.targets import Targets, check_count, read_values
from shrinkpack.options import Options
from shrinkpack.options.paths import is_array
from shrinkpack.sources.context import Context
from shrinkpack.sources.filters import Filters
from shrinkpack.sources.listing import Listing, Tree
from shrinkpack.sources.readers import resolve
from shrinkpack.sources.readers.reading import Reading, Records
from shrinkpack.sources.side_files import SideFiles

if TYPE_CHECKING:
    from shrinkpack.sources.array_files import Array

ONLY_TABLES = "labels= must name a table here: only the rows of an array have an order to go by."


class Source(ABC):
    """A kind of source is a subclass of this, and a row of SOURCE_KINDS."""

    def __init__(self, options: Options, context: Context | None = None, tree: Tree | None = None) -> None:
        self.options = options
        self.context = context or Context()
        self.side = SideFiles(options, self.context, tree)
        self.table: SampleTable | None = None  # `scan --table` shows this even if the reading then stopped.

    def state(self) -> str | None:
        """Return a quick digest that changes whenever the inventory or any file may have, or None to plan every run
        anew.
        """
        return None

    def likely_tasks(self) -> int:
        """Return how many workers would have something to do, if that is known before a slow inventory."""
        return 0

    @abstractmethod
    def inventory(self) -> Inventory:
        """List the samples, and end with `resolve_and_filter`."""

    def tables(self) -> Iterator[tuple[str, SampleTable]]:
        """Yield what has been understood, with what the ids there lack at their start."""
        yield from [("", self.table)] if self.table else []

    def resolve_and_filter(
        self, inventory: Inventory, own: Sequence[Facts] = (), records: Sequence[Records] = ()
    ) -> Inventory:
        """Apply the options for labels, boxes and filters. `own` and `records` are what the source itself knows."""
        self.resolve(inventory, self.options, own, records)
        ids = [sample.id for sample in inventory.samples] + [skip.path for skip in inventory.skipped]
        Filters(self.options, self.side, lambda: ids).apply_to_rows(inventory)
        return inventory

    def resolve(
        self,
        inventory: Inventory,
        options: Options,
        own: Sequence[Facts] = (),
        records: Sequence[Records] = (),
        *,
        listing: Listing | None = None,
        partner_columns: Sequence[str] = (),
    ) -> SampleTable:
        """Run the readers, and give the samples what they say."""
        if options.boxes:
            _check_for_boxes(inventory, options)
        tree = self.side.tree
        table = SampleTable(inventory, options, os.path.basename(tree.root or tree.label) if tree else "")
        self.table = table if options.table else None
        if options.labels is not None and is_array(options.labels) and options.target != "none":
            table.add(own_labels(inventory, self._read_label_array(inventory), "the array of labels", Rank.OPTION))
        resolve(Reading(inventory, options, self.side, table, own, records, listing, partner_columns))
        return table

    @cached_property
    def label_array(self) -> "Array | None":
        """Return the array of --labels, or None if it names none."""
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
        inventory.unlabelled = set()
        return read_values(inventory, values, self.options, array.label)


def own_labels(inventory: Inventory, targets: Targets, origin: str, rank: Rank = Rank.LAYOUT) -> Facts:
    """Return as facts the cells that the samples have, whose meaning is known."""
    cells = [None if sample.split in inventory.unlabelled else sample.cells for sample in inventory.samples]
    return Facts(origin, rank, {} if targets.target == "none" else {LABEL: cells}, targets=targets)


def _check_for_boxes(inventory: Inventory, options: Options) -> None:
    if any(step.size for step in inventory.history):
        raise UsageError("These images have been shrunk, so the boxes would not fit them. Name the originals as SRC.")
    if taken := sorted(box_fields(1).keys() & {*inventory.kinds, *(options.column or ())}):
        raise UsageError(f"With --boxes, a batch already has a part called {taken[0]}. Rename that pair or column.")
